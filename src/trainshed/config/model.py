"""The `model` section of the config."""

import sys
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any

from trainshed.config.folders import ConfigFolders
from trainshed.config.overrides import typed_keys
from trainshed.config.validation import validate
from trainshed.engines.settings import Backbone, ModelSettings, Restorable
from trainshed.errors import InputError
from trainshed.sources.settings import DataSettings
from trainshed.store.code import find_module

KINDS = {
    "trainshed.images": ("classifies pictures", "train/mnist"),
    "trainshed.generation": ("draws pictures", "train/unet"),
    "trainshed.jets": ("classifies jets", "train/jets"),
    "trainshed.qa": ("answers questions", "finetune/squad"),
}


def model_settings(
    given: Any, data: DataSettings, folders: ConfigFolders, typed: Sequence[str]
) -> tuple[ModelSettings, list[str]]:
    """Also returns warnings."""
    options = dict(given) if isinstance(given, dict) else {}
    target, schema = options.pop("_target_", None), options.pop("_schema_", None)
    if not isinstance(target, str) or "." not in target:
        raise InputError(
            "model._target_ must name the function that builds the model, as in my_module.build."
        )
    _check_kind(target, data.problem)
    checked = validate(_load_schema(schema, folders), options, "model") if schema else None
    parts: dict[str, Any] = {"options": checked.model_dump() if checked else options}
    warnings: list[str] = []
    if isinstance(checked, Backbone):
        parts = {"options": {}, "backbone": checked}
    elif isinstance(checked, Restorable):
        checked.check(data)
        parts, warnings = _fitted_to_its_checkpoint(checked, typed)
    tuning = getattr(checked, "TUNING", {})
    model = ModelSettings(target=target, folders=folders.module_folders, tuning=tuning, **parts)
    if find_module(model.module, model.folders) is None:
        places = ", ".join([*map(str, model.folders), "the Python path"])
        raise InputError(f"model._target_={target}: there is no module {model.module} in {places}.")
    return model, warnings


def _check_kind(target: str, problem: str) -> None:
    """Only of the packaged ones is it known what they are for."""
    home = ".".join(target.split(".")[:2])
    if home != problem and home in KINDS and problem in KINDS:
        (does, recipe), (wanted, _) = KINDS[home], KINDS[problem]
        raise InputError(f"{target} {does}, as in {recipe}. This recipe needs a model that {wanted}.")


def _fitted_to_its_checkpoint(given: Restorable, typed: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    fitted, warnings = given.fitted()
    options = fitted.model_dump()
    start = Restorable(**{name: options.pop(name) for name in Restorable.model_fields})
    overruled = [
        f"model.{name} is {value} in model.pretrained, which wins over the override."
        for name, value in options.items()
        if f"model.{name}" in typed_keys(typed) and value != getattr(given, name)
    ]
    return {"options": options, "start": start}, warnings + overruled


def _load_schema(name: str, folders: ConfigFolders) -> Any:
    before = sys.path, sys.dont_write_bytecode
    sys.path, sys.dont_write_bytecode = [*map(str, folders.module_folders), *sys.path], True
    try:
        return resolve_name(name)
    except Exception as error:
        raise InputError(
            f"model._schema_={name} cannot be loaded: {type(error).__name__}: {error}"
        ) from error
    finally:
        sys.path, sys.dont_write_bytecode = before
