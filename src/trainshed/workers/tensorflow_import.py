"""Makes `import tensorflow` load TensorFlow's own CUDA libraries, and no JAX."""

import ctypes
import os
import sys
import sysconfig
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType

# Each comes after those that it needs. cuDNN finds its further parts itself.
CUDA_LIBRARIES = (
    *("cudart", "nvJitLink", "nvrtc", "cublasLt", "cublas", "cufft", "curand", "cusparse", "cusolver"),
    *("cudnn", "nccl", "cupti", "nvshmem_host"),
)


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
