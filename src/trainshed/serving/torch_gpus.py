"""Finds the GPUs that PyTorch can use, and keeps them in true float32."""

import re

import torch


def find_gpus() -> tuple[list[torch.device], str]:
    """Return the usable GPUs, and why any other is not. Takes no memory on an NVIDIA GPU.

    `device_count` also counts those behind too old a driver, and `is_available` those that are too old.
    """
    try:
        if torch.backends.mps.is_available():
            torch.ones(1, device="mps").item()  # A virtual Mac offers one, and cannot allocate on it.
            return [torch.device("mps")], ""
        if not torch.backends.cuda.is_built():
            return [], ""
        torch.cuda.init()
        capabilities = [torch.cuda.get_device_capability(index) for index in range(torch.cuda.device_count())]
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        return [], str(error).strip().partition("\n")[0]
    usable, cause, built_for = [], "", torch.cuda.get_arch_list()
    for index, (major, minor) in enumerate(capabilities):
        if torch.version.hip or has_kernels((major, minor), built_for):
            usable.append(torch.device("cuda", index))
        else:
            cause = f"GPU {index} is sm_{major}{minor}, and this build has kernels for {', '.join(built_for)}"
    return usable, cause


def has_kernels(capability: tuple[int, int], built_for: list[str]) -> bool:
    """Say whether a build runs on a GPU. Machine code (sm) holds for one generation; PTX for all later."""
    for kind, major, minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(built_for)):
        if (int(major), int(minor)) <= capability and (kind == "compute" or int(major) == capability[0]):
            return True
    return False


def turn_off_tf32() -> None:
    """Make float32 mean float32. By default cuDNN convolves with a 10-bit mantissa on recent GPUs."""
    torch.backends.cudnn.allow_tf32 = False
