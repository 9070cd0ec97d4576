"""Makes `import tensorflow` load its own CUDA libraries, and no JAX.

TensorFlow is built for CUDA 12 and PyTorch for CUDA 13, and their wheels of cuDNN, NCCL and NVSHMEM have the
same file names. PyTorch's stay in site-packages, and `trainshed install-cuda` puts TensorFlow's beside it.
"""

import ctypes
import os
import sys
import sysconfig
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType

# Each comes after those that it needs. cuDNN finds its further parts itself.
LIBRARIES = (
    *("cudart", "nvJitLink", "nvrtc", "cublasLt", "cublas", "cufft", "curand", "cusparse", "cusolver"),
    *("cudnn", "nccl", "cupti", "nvshmem_host"),
)


def cuda_folder() -> Path:
    """Return the folder of TensorFlow's CUDA wheels. It is not on `sys.path`, which PyTorch searches."""
    return Path(sysconfig.get_path("platlib")).with_name("tensorflow-cuda")


def load_cuda_libraries(folder: Path) -> None:
    """Load them by path. TensorFlow asks for each by name, and then gets the one that is already loaded."""
    for name in LIBRARIES:
        for file in sorted(folder.glob(f"nvidia/*/lib/lib{name}.so.*"))[:1]:
            with suppress(OSError):  # TensorFlow then finds no GPU, and the run warns of that.
                ctypes.CDLL(str(file))
    if (compiler := folder / "nvidia" / "cuda_nvcc").is_dir():  # The user's own flags come later, and win.
        os.environ["XLA_FLAGS"] = f'--xla_gpu_cuda_data_dir="{compiler}" {os.environ.get("XLA_FLAGS", "")}'


class TensorFlowFinder:
    """Goes first on `sys.meta_path`: a worker does not know which framework its calls will import."""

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
