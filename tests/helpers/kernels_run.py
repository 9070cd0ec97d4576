"""Reads which of oneDNN's kernels a worker ran."""

import platform
import re

import pytest


def log_kernels(monkeypatch):
    """Have new workers log each kernel, as on a CPU with AVX2 and no AVX-512."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        pytest.skip("needs TensorFlow's oneDNN for x86")
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "1")
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    monkeypatch.setenv("ONEDNN_VERBOSE", "1")


def slow_convolutions(log):
    convolutions = re.findall(r",exec,cpu,convolution,(.*)", log)
    assert convolutions, "oneDNN ran no convolution"
    return [line for line in convolutions if line.startswith("ref")]
