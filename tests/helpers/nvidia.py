"""A stand-in for the NVIDIA driver's `nvidia-smi`. The frameworks are real, and can use none of its GPUs."""

import os

from support import write_files


def stand_in_driver(folder, monkeypatch, gpus=4, version="580.65.06", failure=None, status=18):
    listing = f"echo 'NVIDIA A100, 40960 MiB, {version}'\n" * gpus
    script = f"echo '{failure}'\nexit {status}\n" if failure else listing
    write_files(folder, {"driver/nvidia-smi": f"#!/bin/sh\n{script}"})
    (folder / "driver" / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder / 'driver'}{os.pathsep}{os.environ['PATH']}")
    # Ones that no machine has, so that a real GPU stays out of the test.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(str(90 + index) for index in range(gpus)))
