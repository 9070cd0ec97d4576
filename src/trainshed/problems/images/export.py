"""Converts an image classifier's graph or program to ONNX."""

from pathlib import Path

from trainshed.serving.graph import PROGRAM, load_graph
from trainshed.serving.onnx_graph import ONNX_FILE


def to_onnx(model_dir: Path, out: Path) -> None:
    # Only the framework that the model needs is imported.
    if (model_dir / PROGRAM).exists():
        from trainshed.engines.torch.to_onnx import convert_program

        convert_program(model_dir / PROGRAM, out / ONNX_FILE)
    else:
        from trainshed.engines.keras.to_onnx import convert_saved_model

        convert_saved_model(load_graph(model_dir), out / ONNX_FILE)
