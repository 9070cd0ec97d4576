"""Loads a model's graph: TensorFlow's, PyTorch's or ONNX. Only the library that it needs is imported."""

import os
import tempfile
from pathlib import Path
from typing import Any

from .onnx_graph import ONNX_FILE, OnnxGraph

PROGRAM = "program.pt2"


def load_graph(folder: Path, device: str | None = None) -> Any:
    """Return an object whose `serve` runs the graph on arrays. `device` is for a PyTorch program."""
    if (folder / ONNX_FILE).exists():
        return OnnxGraph(folder / ONNX_FILE)
    return TorchProgram(folder / PROGRAM, device) if (folder / PROGRAM).exists() else _saved_model(folder)


class TorchProgram:
    def __init__(self, file: Path, device: str | None) -> None:
        import torch
        from torch.export.passes import move_to_device_pass

        from .torch_gpus import find_gpus, turn_off_tf32

        self.device = torch.device(device or next(iter(find_gpus()[0]), "cpu"))
        turn_off_tf32()
        program = torch.export.load(file)
        self.module = (
            program if self.device.type == "cpu" else move_to_device_pass(program, self.device)
        ).module()

    def serve(self, *arrays: Any) -> Any:
        import torch

        rows = len(arrays[0])
        # The program was traced for batches of two or more.
        inputs = [
            torch.tensor(each.repeat(2, 0) if rows == 1 else each, device=self.device) for each in arrays
        ]
        with torch.inference_mode():
            return self.module(*inputs).cpu().numpy()[:rows]


def _saved_model(folder: Path) -> Any:
    """Load the graph, and set TensorFlow to compute in true float32 and to take GPU memory as it needs it."""
    import tensorflow as tf

    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Unlike the API, never too late to set.
    tf.config.experimental.enable_tensor_float_32_execution(False)
    with tempfile.TemporaryDirectory() as scratch:
        graph = folder.absolute() / "graph"
        if {"[", "\\"} & set(graph.as_posix()):  # TensorFlow would read the path as a pattern.
            (link := Path(scratch) / "graph").symlink_to(graph)
            graph = link
        return tf.saved_model.load(str(graph))
