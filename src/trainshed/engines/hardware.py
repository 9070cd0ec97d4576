"""The hardware in sight, found without loading a framework."""

import os
import platform
import shutil
import subprocess


def hardware_in_sight() -> dict[str, str | None]:
    gpus = None
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
        gpus = subprocess.run(query, capture_output=True, text=True, timeout=60).stdout.strip()
    return {
        "machine": f"{platform.system()} {platform.machine()}",
        "GPUs": gpus,
        "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES"),
    }
