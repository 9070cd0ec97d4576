"""The registered model of a user's own problem: their `load`, run from its own copy of their code."""

import importlib
import json
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from .answers import checking_loader


class Code:
    """A model's copy of the user's modules, which are importable only while it runs.

    So two versions of one helper, or a helper and the caller's module of that name, never meet. The
    modules keep their names, which a pickle needs.
    """

    # Shared by all models in the process, though each has its own copy of this file.
    _lock = vars(sys).setdefault("_trainshed_import_lock", threading.RLock())

    def __init__(self, folder: Path) -> None:
        self._folder = str(folder.absolute())
        self._names = {path.name.partition(".")[0] for path in folder.iterdir()}
        self._modules: dict[str, Any] = {}

    @contextmanager
    def importable(self) -> Iterator[None]:
        with self._lock:
            others, wrote_no_bytecode = _take_modules(self._names), sys.dont_write_bytecode
            sys.modules.update(self._modules)
            sys.path.insert(0, self._folder)
            sys.dont_write_bytecode = True
            try:
                with _standing_in_for_trainshed():
                    yield
            finally:
                sys.dont_write_bytecode = wrote_no_bytecode
                sys.path.remove(self._folder)
                self._modules = _take_modules(self._names)
                sys.modules.update(others)


def load(model_dir: Path, device: str = "", **settings: Any) -> Any:
    """Call the user's `load`, and return its function, with their modules importable for each call."""
    module = json.loads((model_dir.parent / "model.json").read_bytes())["module"]
    code = Code(model_dir.parent / "code")
    with code.importable():
        model = importlib.import_module(module).load(model_dir, **settings)

    def predict(model_input: Any) -> Any:
        with code.importable():
            return model(model_input)

    return predict if callable(model) else model


_load_pyfunc = checking_loader(load)  # MLflow's entry point.


class _Unused:
    """Stands for a name of trainshed's, such as Metric, that a module mentions and only training uses."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        pass


class _StandIn:
    """Imports trainshed, or any module of it, as a package of unused names."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name.partition(".")[0] == "trainshed" else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        def unused(name: str) -> Any:
            if name.startswith("_"):
                raise AttributeError(name)
            return _Unused

        module.__getattr__ = unused  # type: ignore[method-assign]


@contextmanager
def _standing_in_for_trainshed() -> Iterator[None]:
    if sys.modules.get("trainshed"):
        yield
        return
    blocked = _take_modules({"trainshed"})
    sys.meta_path.insert(0, finder := _StandIn())
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        _take_modules({"trainshed"})
        sys.modules.update(blocked)


def _take_modules(packages: set[str]) -> dict[str, Any]:
    names = [name for name in list(sys.modules) if name.partition(".")[0] in packages]
    return {name: sys.modules.pop(name) for name in names}
