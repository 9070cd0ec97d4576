"""Embeds images with a Keras backbone. On CPUs the packaged ResNets run in ONNX Runtime, which is faster."""

from typing import Any

from trainshed.cores import count_cores
from trainshed.engines.keras.devices import start
from trainshed.engines.keras.to_onnx import convert_constant_function
from trainshed.problems.images.backbone import build_backbone, embedder
from trainshed.problems.images.features import write_features
from trainshed.records import Dataset, Devices
from trainshed.serving.onnx_graph import OnnxGraph
from trainshed.settings import ModelSettings


def embed(dataset: Dataset, devices: Devices, model: ModelSettings, **folders: Any) -> Dataset:
    start(devices, 0)
    features_of, threads = embedder(build_backbone(model, tuple(dataset.example_shape))), 1
    if not devices.gpus and model.target.startswith("trainshed."):
        # An image to each core is quicker than all cores on one image.
        features_of = OnnxGraph(convert_constant_function(features_of), threads=1).serve
        threads = count_cores()
    return write_features(features_of, threads, __name__, dataset, devices, model, **folders)
