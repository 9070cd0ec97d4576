"""Calls the function that `model._target_` names, which may be a user's."""

import inspect
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pkgutil import resolve_name
from typing import Any, TypeVar

from trainshed.cache.dependencies import audit, tracing_paths, use_folders
from trainshed.errors import InputError, suggest
from trainshed.settings import ModelSettings

Built = TypeVar("Built")


def build_model(settings: ModelSettings, kind: type[Built], **arguments: Any) -> Built:
    """Call the model function with `arguments` and its options, and check that it returns a `kind`."""
    use_folders(settings.folders)
    audit(settings.module)
    with reporting_model_errors(settings):
        module = resolve_name(f"{settings.module}:")
    name = settings.target.rpartition(".")[2]
    if not hasattr(module, name):
        functions = [name for name, _ in inspect.getmembers(module, callable) if not name.startswith("_")]
        raise InputError(f"model._target_: {settings.module} has no {name}. {suggest(name, functions)}")
    function = getattr(module, name)
    try:
        inspect.signature(function).bind(*arguments.values(), **settings.options)
    except TypeError as error:
        expected = ", ".join([*arguments, *settings.options])
        raise InputError(f"{settings.target} should be a function of ({expected}): {error}.") from error
    with reporting_model_errors(settings):
        model = function(*arguments.values(), **settings.options)
    if not isinstance(model, kind):
        wanted = f"{kind.__module__.partition('.')[0]}.{kind.__name__}"
        raise InputError(
            f"{settings.target} should return a {wanted}, not {type(model).__name__}.{_hint(model)}"
        )
    return model


def _hint(model: object) -> str:
    """Say how to choose the framework, for a module whose imports did not show it."""
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if "torch" in packages:
        return " To train it with PyTorch, set parallel.replicas=1."
    return " To train it with Keras, set strategy=one_device." if "keras" in packages else ""


@contextmanager
def reporting_model_errors(settings: ModelSettings) -> Iterator[None]:
    """Turn an exception in the model's code into one message that points at its line."""
    try:
        with tracing_paths():
            yield
    except InputError:
        raise
    except Exception as error:
        own_file = settings.module.replace(".", "/")
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if own_file in frame.filename]
        location = f" at {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
        text = re.sub(r"\x1b\[\d+m", "", str(error))  # Keras sets the cause in bold.
        raise InputError(f"{settings.target} failed{location}: {type(error).__name__}: {text}") from error
