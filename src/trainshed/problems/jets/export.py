"""Converts a jet tagger's graph to ONNX."""

from pathlib import Path

from trainshed.engines.keras.to_onnx import convert_saved_model
from trainshed.serving.graph import load_graph
from trainshed.serving.onnx_graph import ONNX_FILE


def to_onnx(model_dir: Path, out: Path) -> None:
    convert_saved_model(load_graph(model_dir), out / ONNX_FILE)
