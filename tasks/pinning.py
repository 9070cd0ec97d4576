"""Settles what the names of checkpoints and registered models stand for, before tasks are keyed by them.

Not tasks: that may change at any time, so it is asked on every run.
"""

from trainshed.engines.settings import EvaluateSettings, ModelSettings
from trainshed.errors import InputError
from trainshed.records import Consulted
from trainshed.sources.pretrained import pin
from trainshed.sources.weights import pin_weights


def pinned(model: ModelSettings) -> ModelSettings:
    options = dict(model.options)
    pretrained = pin(str(options.pop("pretrained")))
    return model.model_copy(update={"options": options, "pretrained": pretrained})


def with_pinned_start(model: ModelSettings) -> ModelSettings:
    if (name := model.named_checkpoint) is None:
        return model
    pretrained = pin(name) if model.backbone else pin_weights(name)
    if model.backbone:
        model.backbone.check(pretrained)
    return model.model_copy(update={"pretrained": pretrained})


def consulted_by(settings: EvaluateSettings | None) -> dict[str, Consulted]:
    """By the setting that names each."""
    named = {key: getattr(settings, key) for key in settings.registered_models} if settings else {}
    return {key: _consulted(key, typed) for key, typed in named.items() if typed}


def _consulted(key: str, typed: str) -> Consulted:
    from trainshed.tracking.lookup import find_registered  # Few dry runs need wait for MLflow's import.

    try:
        registry, number = find_registered(typed)
    except InputError as error:
        raise InputError(f"evaluate.{key}: {error}") from None
    return Consulted(registry.name, number, registry.version(number).created.isoformat())
