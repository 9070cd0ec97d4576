"""Exports a PyTorch model as a program, which is served with none of the code that built it."""

import hashlib
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from trainshed.engines.run import Run
from trainshed.engines.warm_start import Weights
from trainshed.errors import InputError, RunError

PROGRAM = "program.pt2"  # As serving/graph.py expects it, which must stay out of the cache key.
MAX_BATCH_SIZE = 1024  # On a GPU, some kernels are chosen by whether a batch could be very large.


def trace(model: nn.Module, probe: NDArray[Any], name: str) -> torch.export.ExportedProgram:
    """Trace the model for batches of any size, of rows like those of `probe`."""
    batch = torch.export.Dim.DYNAMIC(min=2, max=MAX_BATCH_SIZE)
    try:
        return torch.export.export(model.eval(), (torch.from_numpy(probe),), dynamic_shapes=({0: batch},))
    except Exception as error:  # Each of PyTorch's tracers has its own kinds.
        cause = textwrap.shorten(str(error).strip().partition("\n")[0], 300)
        raise InputError(
            f"{name} cannot be exported ({type(error).__name__}: {cause}). In evaluation mode its `forward` "
            "must not branch on a tensor's values, leave PyTorch for NumPy, or call len() on the batch, for "
            "which there is .shape[0]. A problem of your own, with `fit` and `load`, needs no export."
        ) from error


def export_program(run: Run, model: nn.Module, probe: NDArray[Any], preprocessing: dict[str, Any]) -> None:
    """Save the model, which takes batches like `probe`, with its description."""
    program = trace(model, probe, run.model.target)
    with torch.no_grad():
        arrays = [each.numpy() for each in (*model.state_dict().values(), model(torch.from_numpy(probe)))]
    if not all(np.isfinite(array).all() for array in arrays if array.dtype.kind == "f"):
        raise RunError("The trained model holds or returns NaN or infinity. Lower train.lr.")
    program.example_inputs = None  # They would be stored as a pickle.
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It quotes the user's paths and code.
    torch.export.save(program, run.model_dir / PROGRAM)
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(array.tobytes())
    run.describe_export(digest.hexdigest(), sum(each.numel() for each in model.parameters()), preprocessing)


def on_arrays(model: nn.Module, device: str) -> Callable[[NDArray[Any]], NDArray[Any]]:
    """Return a function that runs the model on a batch, in evaluation mode."""
    model.to(device).eval()
    return torch.no_grad()(lambda batch: model(torch.tensor(batch, device=device)).cpu().numpy())


def program_weights(model_dir: Path) -> Weights:
    return {name: each.detach() for name, each in torch.export.load(model_dir / PROGRAM).state_dict.items()}
