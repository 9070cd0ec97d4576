"""Converts a question-answering encoder to ONNX."""

from pathlib import Path

from trainshed.engines.torch.to_onnx import convert_encoder
from trainshed.serving.batches import CHECKPOINT, takes_types
from trainshed.serving.onnx_graph import ONNX_FILE
from trainshed.serving.torch_encoders import SpanLogits


def to_onnx(model_dir: Path, out: Path) -> None:
    network = SpanLogits.load(model_dir / CHECKPOINT)
    convert_encoder(network, 2 + takes_types(network.model), out / ONNX_FILE)
