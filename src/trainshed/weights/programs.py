"""The weights of a PyTorch model that was exported as a program. This runs on a worker."""

from pathlib import Path

import torch
from safetensors.torch import save_file

from trainshed.errors import InputError


def copy_weights(program: Path, file: Path) -> None:
    """Copy a program's weights into a safetensors file, which the caller reads with no PyTorch."""
    try:
        weights = torch.export.load(program).state_dict
    except Exception as error:  # The archive's readers raise a different kind for each damaged part.
        raise InputError(f"its program is damaged ({type(error).__name__})") from error
    save_file({name: each.detach().clone().contiguous() for name, each in weights.items()}, file)
