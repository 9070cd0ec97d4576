"""Resolves the names of checkpoints and registered models to exact versions, before tasks are keyed by them.

These are not cached tasks, because what a name stands for may change at any time.
"""

from dataclasses import asdict, dataclass

from trainshed.cache.atomic import read_json, write_json
from trainshed.cache.digests import digest_of
from trainshed.cache.home import cache_folder
from trainshed.data.settings import DataSettings
from trainshed.errors import InputError
from trainshed.gate.records import Champion
from trainshed.problems.interface import EvaluateSettings
from trainshed.runtime.task import current_session
from trainshed.settings import ModelSettings
from trainshed.weights.pretrained import pin_transformer, pin_weights


@dataclass(frozen=True)
class EvaluatorVersion:
    """A registered model that `evaluate` uses, pinned to the version that its name had when the run began."""

    name: str
    version: int
    created: str  # Distinguishes it from the same number in another registry, or under a deleted name.

    def __str__(self) -> str:
        return f"{self.name}/{self.version}"


def resolve_finetuned(model: ModelSettings) -> ModelSettings:
    """Return a fine-tuning's settings, with `model.pretrained` resolved to exact files."""
    options = dict(model.options)
    pretrained = pin_transformer(str(options.pop("pretrained")))
    return model.model_copy(update={"options": options, "pretrained": pretrained})


def resolve_pretrained(model: ModelSettings) -> ModelSettings:
    """Return the settings with the checkpoint that training starts from, if any, resolved to exact files."""
    if (name := model.named_checkpoint) is None:
        return model
    pretrained = pin_transformer(name) if model.backbone else pin_weights(name)
    if model.backbone:
        model.backbone.check(pretrained)
    return model.model_copy(update={"pretrained": pretrained})


def current_champion(name: str) -> Champion:
    """Return the name's champion. A dry run does not wait for MLflow, and takes what the last run found."""
    remembered = cache_folder() / "champions" / "v1" / f"{digest_of(name)}.json"
    if (run := current_session().run) is None:
        return Champion(**read_json(remembered))
    registry, champion = run.registry(name), Champion()
    if registry.versions() and (number := registry.champion()):
        version = registry.version(number)
        manifest_digest = version.basis.manifest_digest if version.basis else ""
        champion = Champion(number, version.created.isoformat(), manifest_digest)
    write_json(remembered, asdict(champion))
    return champion


def resolve_evaluators(settings: EvaluateSettings | None, data: DataSettings) -> dict[str, EvaluatorVersion]:
    """Return the registered models that `evaluate` uses, by the setting that names each."""
    if settings is None:
        return {}
    return {
        key: _resolve_evaluator(key, settings, data)
        for key in settings.registered_models
        if getattr(settings, key)
    }


def _resolve_evaluator(key: str, settings: EvaluateSettings, data: DataSettings) -> EvaluatorVersion:
    from trainshed.tracking.registry import find_registered  # Few dry runs need wait for MLflow's import.

    typed = getattr(settings, key)
    try:
        registry, number = find_registered(typed)
        settings.check(registry.input_schema(number), data)
    except InputError as error:
        raise InputError(f"evaluate.{key}={typed}: {error}") from None
    return EvaluatorVersion(registry.name, number, registry.version(number).created.isoformat())
