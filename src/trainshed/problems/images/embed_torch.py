"""Builds a pretrained PyTorch backbone, and embeds images with it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from trainshed.engines.building import build_model
from trainshed.engines.torch.devices import start
from trainshed.engines.torch.export import on_arrays
from trainshed.problems.images.features import write_features
from trainshed.records import Dataset, Devices
from trainshed.settings import ModelSettings


def embed(dataset: Dataset, devices: Devices, model: ModelSettings, **folders: Any) -> Dataset:
    device = start(devices, 0)
    backbone = build_backbone(model, tuple(dataset.example_shape))
    return write_features(embedder(backbone, device), 1, __name__, dataset, devices, model, **folders)


def build_backbone(model: ModelSettings, shape: tuple[int, ...]) -> nn.Module:
    return build_model(model, nn.Module, input_shape=(shape[2], *shape[:2]), pretrained=model.pretrained)


def embedder(backbone: nn.Module, device: str) -> Callable[[NDArray[np.uint8]], NDArray[np.float32]]:
    """Return a function that embeds one image. In a batch, the last bits could depend on its position."""
    run = on_arrays(backbone, device)
    return lambda image: np.asarray(run(np.ascontiguousarray(image.transpose(2, 0, 1)[None], np.float32))[0])
