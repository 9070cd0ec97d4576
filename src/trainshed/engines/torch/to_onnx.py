"""Converts PyTorch models to ONNX."""

import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from trainshed.errors import InputError


def convert_program(program: Path, file: Path) -> None:
    """Convert a program that export.py has saved."""
    _write(lambda: torch.export.load(program), file)


def convert_encoder(encoder: torch.nn.Module, inputs: int, file: Path) -> None:
    """Convert a module of token ids, their mask and perhaps their types, for batches of any shape."""
    # Some of it is padding, or the tracer might leave the mask out.
    example = tuple(torch.ones(3, 8, dtype=torch.int64).tril(5) * (index < 2) for index in range(inputs))
    shapes: Any = torch.export.ShapesCollection()
    for tensor in example:
        shapes[tensor] = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    _write(lambda: torch.export.export(encoder.eval(), example, dynamic_shapes=shapes), file)


def _write(trace: Callable[[], torch.export.ExportedProgram], file: Path) -> None:
    try:
        converted = torch.onnx.export(trace(), verbose=False)
    except Exception as error:  # Each of PyTorch's tracers has its own kinds.
        cause = textwrap.shorten(str(error.__cause__ or error).strip().partition("\n")[0], 300)
        raise InputError(f"The model cannot be converted to ONNX: {cause}") from error
    assert converted
    for node in converted.model.graph.all_nodes():
        node.metadata_props.clear()  # They quote this machine's paths.
    converted.save(file)
