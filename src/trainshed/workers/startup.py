"""Starts every child process: sets up the parent watchdog and TensorFlow's import, and then runs a module."""

import atexit
import ctypes
import fcntl
import gc
import os
import runpy
import signal
import sys
import sysconfig
import threading
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType

# Each comes after those that it needs. cuDNN finds its further parts itself.
CUDA_LIBRARIES = (
    *("cudart", "nvJitLink", "nvrtc", "cublasLt", "cublas", "cufft", "curand", "cusparse", "cusolver"),
    *("cudnn", "nccl", "cupti", "nvshmem_host"),
)


def tune_gc() -> None:
    """Collect garbage less often. Our libraries' imports make millions of objects, and hardly any garbage."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)  # Otherwise the collection at exit visits them all once more.


def cuda_folder() -> Path:
    """Return the folder of TensorFlow's CUDA wheels. It is not on `sys.path`, which PyTorch searches."""
    return Path(sysconfig.get_path("platlib")).with_name("tensorflow-cuda")


def load_cuda_libraries(folder: Path) -> None:
    """Load the CUDA libraries by path. TensorFlow asks for each by name, and gets the one already loaded."""
    for name in CUDA_LIBRARIES:
        for file in sorted(folder.glob(f"nvidia/*/lib/lib{name}.so.*"))[:1]:
            with suppress(OSError):  # TensorFlow then finds no GPU, and the run warns of that.
                ctypes.CDLL(str(file))
    if (compiler := folder / "nvidia" / "cuda_nvcc").is_dir():  # The user's own flags come later, and win.
        os.environ["XLA_FLAGS"] = f'--xla_gpu_cuda_data_dir="{compiler}" {os.environ.get("XLA_FLAGS", "")}'


class TensorFlowFinder:
    """An import hook that loads the CUDA libraries just before TensorFlow.

    It goes first on `sys.meta_path`, since a worker does not know which framework its calls will import.
    """

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name) if name == "tensorflow" else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        load_cuda_libraries(cuda_folder())
        if "jax" in sys.modules:
            return super().exec_module(module)
        # TensorFlow Lite imports JAX wherever it is installed. A user's model can still import it later.
        sys.modules["jax"] = None  # type: ignore[assignment]
        try:
            return super().exec_module(module)
        finally:
            del sys.modules["jax"]


def _watch_parent(parent_pipe: int) -> None:
    """Kill this process group when the parent's end of the pipe closes, which it does even on SIGKILL."""
    if sys.platform == "linux":  # The kernel does it, since a library's long call can starve this thread.
        fcntl.fcntl(parent_pipe, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(parent_pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(parent_pipe, fcntl.F_SETFL, os.O_ASYNC)
    os.read(parent_pipe, 1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_watch_parent, args=(os.dup(0),), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # So that code which reads its input does not hang.
    tune_gc()
    sys.meta_path.insert(0, TensorFlowFinder())
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
