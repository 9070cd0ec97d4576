"""Converts a text classifier's encoder to ONNX. Its head is plain arrays already."""

from pathlib import Path

from trainshed.engines.torch.to_onnx import convert_encoder
from trainshed.serving.onnx_graph import ONNX_FILE
from trainshed.serving.text import CHECKPOINT
from trainshed.serving.torch_encoders import MeanPooling


def to_onnx(model_dir: Path, out: Path) -> None:
    convert_encoder(MeanPooling.load(model_dir / "model" / CHECKPOINT), 2, out / "model" / ONNX_FILE)
