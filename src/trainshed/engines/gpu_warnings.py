"""The warning for GPUs that the driver lists and a framework cannot use: the cause, and the way out."""

import re

from trainshed.engines.hardware import count_chosen_gpus, gpus_in_sight, hardware_in_sight

MIN_DRIVERS = {11: 450, 12: 525, 13: 580}  # By CUDA's major version.
INSTALL = "Run `trainshed install-cuda`."


def describe_unusable_gpus(framework: str, usable: int, cuda: int | None, cause: str) -> str:
    """Return the warning, or "" if the framework can use every GPU in sight.

    `cuda` is the major version that it was built for. `cause` is its own account, with the way out.
    """
    hardware, listed = hardware_in_sight(), gpus_in_sight()
    if (error := hardware["driver error"]) and not usable and count_chosen_gpus() != 0:
        return (
            f"{framework} can use no GPU, because nvidia-smi fails: {error.rstrip('.')}. Restart the machine "
            "if its NVIDIA driver was updated, or else install the driver again."
        )
    if usable >= listed:
        return ""
    driver = re.search(r", (\d+)[\d.]*$", hardware["GPUs"] or "")
    if driver and int(driver[1]) < (needed := MIN_DRIVERS.get(cuda or 0, 0)):
        cause = (
            f"It is built for CUDA {cuda}, which needs driver {needed} or newer, and this one is "
            f"{driver[1]}. Update the driver, and run `trainshed install-cuda`."
        )
    elif not cause:
        cause = "CUDA does not offer it. Check CUDA_VISIBLE_DEVICES, and your access to /dev/nvidia*."
    return f"The NVIDIA driver lists {listed} GPU(s), and {framework} can use {usable or 'none'}. {cause}"
