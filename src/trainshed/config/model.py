"""The `model` section: the function that builds the model, its options and its framework."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from trainshed.cache.keys import find_module
from trainshed.config.overrides import typed_keys
from trainshed.config.validation import validate
from trainshed.data.settings import DataSettings
from trainshed.errors import InputError
from trainshed.problems.problem import Problem
from trainshed.problems.static_analysis import frameworks_of
from trainshed.settings import Backbone, ModelSettings, Restorable


def fit_target(problem: Problem) -> str:
    """Return the `target` of a model that no function builds, since the problem's `fit` does."""
    return f"{problem.module('fit')}.fit"


def model_settings(
    given: Any, problem: Problem, data: DataSettings, sections: list[str], typed: Sequence[str]
) -> tuple[ModelSettings, list[str]]:
    """Return the validated `model` section, and any warnings."""
    options, folders = dict(given) if isinstance(given, dict) else {}, list(problem.folders)
    target = options.pop("_target_", None if problem.is_packaged else fit_target(problem))
    schema = options.pop("_schema_", None)
    if not isinstance(target, str) or "." not in target or not isinstance(given, dict):
        raise InputError(
            "model._target_ must name the function that builds the model, as in my_module.build."
            if problem.is_packaged or isinstance(given, dict)
            else "model is a group of your own settings, as in model: {depth: 6}."
        )
    _check_purpose(target, problem)
    checked = validate(_load_schema(schema, folders), options, "model") if schema else None
    parts: dict[str, Any] = {"options": checked.model_dump() if checked else options}
    warnings: list[str] = []
    if isinstance(checked, Backbone):
        parts = {"options": {}, "backbone": checked}
    elif isinstance(checked, Restorable):
        checked.check(data)
        parts, warnings = _apply_checkpoint_shapes(checked, typed)
    module, _, function = target.rpartition(".")
    if find_module(module, folders) is None:
        places = " or ".join([*map(str, folders), "the Python path"])
        raise InputError(f"model._target_={target}: there is no module {module} in {places}.")
    imported = frameworks_of(module, function, folders)
    # Where the imports leave it open, the section that is given decides.
    is_open = isinstance(checked, Backbone) and imported != ["torch"]  # Its checkpoint decides later.
    if is_open or len(imported) > 1 or (not imported and target != fit_target(problem)):
        imported = ["torch" if sections == ["parallel"] else "keras"]
    tuning, framework = getattr(checked, "TUNING", {}), next(iter(imported), None)
    return ModelSettings(
        target=target, framework=framework, folders=folders, tuning=tuning, **parts
    ), warnings


def _check_purpose(target: str, problem: Problem) -> None:
    """Refuse a packaged model that is for another packaged problem."""
    if found := re.match(r"trainshed\.problems\.(\w+)\.", target):
        theirs, ours = (each.setting("PURPOSE") for each in (Problem(f"trainshed.{found[1]}"), problem))
        if theirs and ours and theirs != ours:
            raise InputError(
                f"{target} {theirs[0]}, as in {theirs[1]}. This recipe needs a model that {ours[0]}."
            )


def _load_schema(name: str, folders: list[Path]) -> Any:
    before = sys.path, sys.dont_write_bytecode
    sys.path, sys.dont_write_bytecode = [*map(str, folders), *sys.path], True
    try:
        return resolve_name(name)
    except Exception as error:
        raise InputError(
            f"model._schema_={name} cannot be loaded: {type(error).__name__}: {error}"
        ) from error
    finally:
        sys.path, sys.dont_write_bytecode = before


def _apply_checkpoint_shapes(given: Restorable, typed: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    matched, warnings = given.matched_to_checkpoint()
    options = matched.model_dump()
    start = Restorable(**{name: options.pop(name) for name in Restorable.model_fields})
    overruled = [
        f"model.{name} is {value} in model.pretrained, which wins over the override."
        for name, value in options.items()
        if f"model.{name}" in typed_keys(typed) and value != getattr(given, name)
    ]
    return {"options": options, "start": start}, warnings + overruled
