"""`trainshed install-cuda`, with the real pip and tiny wheels that have the real ones' names and layout."""

import os
import platform
import shutil
import subprocess
import sys
import venv
import zipfile
from contextlib import closing
from pathlib import Path

import packaging
import pytest

import trainshed
from support import REPOSITORY
from trainshed.engines.cuda import tensorflow_requirements
from trainshed.workers.group import Workers

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="CUDA's wheels are for x86-64 Linux"
)
CUDNN = "nvidia/cudnn/lib/libcudnn.so.9"
# Any shared library will do, and this one needs no compiler.
LIBRARY = next(Path(packaging.__file__).parents[1].glob("xxhash/_xxhash*.so"), None)


@pytest.fixture(scope="module")
def framework():
    """None: a fork has TensorFlow imported already, and these tests are about that import."""


def write_wheel(folder, name, version, files, *requirements):
    info = f"{name}-{version}.dist-info"
    headers = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {each}" for each in requirements)]
    files = files | {
        f"{info}/METADATA": "\n".join(["Metadata-Version: 2.1", *headers]),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-any",
    }
    sizes = {file: len(content) for file, content in files.items()} | {f"{info}/RECORD": ""}
    files[f"{info}/RECORD"] = "".join(f"{file},,{size}\n" for file, size in sizes.items())
    with zipfile.ZipFile(path := folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for file, content in files.items():
            wheel.writestr(file, content)
    return path


@pytest.mark.slow
def test_each_framework_ends_with_its_own_libraries(tmp_path):
    root, wheels = tmp_path / "venv", tmp_path / "wheels"
    venv.create(root)
    wheels.mkdir()
    [site] = root.glob("lib/python*/site-packages")
    for package in ("pip", "packaging", "platformdirs", "psutil"):
        (site / package).symlink_to(Path(packaging.__file__).parents[1] / package)
    (site / "trainshed").symlink_to(Path(trainshed.__file__).parent)
    report = "print(*(line for line in open('/proc/self/maps') if 'libcudnn' in line))"
    write_wheel(wheels, "torch", "2.13.0", {}, "nvidia-cudnn-cu13==9.1")
    # As `tensorflow[and-cuda]` leaves it, and with the CPU build of PyTorch besides.
    for wheel in (
        write_wheel(wheels, "torch", "2.13.0+cpu", {}),
        write_wheel(wheels, "nvidia_cudnn_cu13", "9.1", {CUDNN: "for CUDA 13"}),
        write_wheel(wheels, "nvidia_cudnn_cu12", "9.2", {CUDNN: LIBRARY.read_bytes()}),
        write_wheel(
            wheels,
            "tensorflow",
            "2.22",
            {"tensorflow.py": report},
            'nvidia-cudnn-cu12>=9; extra == "and-cuda"',
        ),
    ):
        shutil.unpack_archive(wheel, site, "zip")
    environment = {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels)}

    def python(code):
        done = subprocess.run(
            [root / "bin/python", "-c", code], env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    install = "from trainshed.engines.cuda import *; print(*install_cuda(), sep='\\n')"
    assert [line.split()[0] for line in python(install).splitlines()] == [
        "Replacing",
        "Restoring",
        "Installing",
    ]
    assert python(install).strip() == ""
    own = site.with_name("tensorflow-cuda") / CUDNN
    assert [wheel.name for wheel in site.glob("torch-*")] == ["torch-2.13.0.dist-info"]
    assert ((site / CUDNN).read_text(), own.read_bytes()) == ("for CUDA 13", LIBRARY.read_bytes())
    assert (site.parent / CUDNN).samefile(own)

    hook = "from trainshed.workers.tensorflow_import import *; sys.meta_path.insert(0, TensorFlowFinder())"
    assert str(own) in python(f"{hook}; import tensorflow")
    # transformers asks in this way whether TensorFlow is there.
    assert (
        python(f"{hook}; import importlib.util as util; util.find_spec('tensorflow'); {report}").strip() == ""
    )


def test_the_pins_are_those_that_the_real_tensorflow_asks_for():
    lines = (REPOSITORY / "constraints-cuda.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    wanted = tensorflow_requirements()
    assert "nvidia-cudnn-cu12" in {each.name for each in wanted}
    assert [each for each in wanted if pins.get(each.name, "0") not in each.specifier] == []


@pytest.mark.slow
def test_a_worker_imports_tensorflow_without_jax_and_can_import_jax_later(tmp_path):
    with closing(Workers(tmp_path / "log")) as workers:
        assert workers.any().call("on_gpus:imports_of_tensorflow") == (False, True)
