"""Resolves the names of checkpoints and registered models to exact versions, before tasks are keyed by them.

These are not cached tasks, because what a name stands for may change at any time.
"""

from dataclasses import asdict, dataclass

from trainshed.cache.atomic import read_json, write_json
from trainshed.cache.digests import digest_of
from trainshed.cache.home import cache_folder
from trainshed.config.schema import Config
from trainshed.data.settings import DataSettings
from trainshed.engines.planning import resolve_stages
from trainshed.errors import InputError
from trainshed.gate.records import Champion
from trainshed.problems.interface import EvaluateSettings
from trainshed.problems.static_analysis import frameworks_of
from trainshed.records import Dataset, Pretrained, WarmStart
from trainshed.runtime.task import current_session
from trainshed.settings import ModelSettings
from trainshed.tracking.versions import FITTED_TAG
from trainshed.weights.pretrained import pin_transformer, pin_weights
from trainshed.workers.strategies import Parallelism, ParallelSettings


@dataclass(frozen=True)
class EvaluatorVersion:
    """A registered model that `evaluate` uses, pinned to the version that its name had when the run began."""

    name: str
    version: int
    created: str  # Distinguishes it from the same number in another registry, or under a deleted name.

    def __str__(self) -> str:
        return f"{self.name}/{self.version}"


def resolve_pretrained(
    model: ModelSettings, data: DataSettings, pinned: dict[str, Pretrained] | None = None
) -> ModelSettings:
    """Return the settings with the checkpoint that training starts from, if any, resolved to exact files.

    `pinned` remembers the checkpoints by name, for a caller that resolves several models.
    """
    known = {} if pinned is None else pinned

    def pin(name: str) -> Pretrained:
        if name not in known:
            known[name] = pin_weights(name) if model.start else pin_transformer(name)
        return known[name]

    if data.uses_checkpoint:
        options = dict(model.options)
        pretrained = pin(str(options.pop("pretrained")))
        return model.model_copy(update={"options": options, "pretrained": pretrained})
    if (name := model.named_checkpoint) is None:
        return model
    if not model.backbone:
        return model.model_copy(update={"pretrained": pin(name)})
    pretrained = pin(name)
    target = model.backbone.builder(pretrained, model.target)
    module, _, function = target.rpartition(".")
    framework = next(iter(frameworks_of(module, function, model.folders)), model.framework)
    return model.model_copy(update={"pretrained": pretrained, "target": target, "framework": framework})


def resolve_parallelism(config: Config, model: ModelSettings) -> Parallelism | None:
    """Return the section that spreads the resolved model, with a count of layers for each pipeline stage."""
    parallelism = config.parallelism(model)
    if not isinstance(parallelism, ParallelSettings):
        return parallelism
    if parallelism.stages > 1 and not config.data.uses_checkpoint:
        raise InputError(
            "parallel.layers_per_stage is for question answering. For this model, use parallel.replicas."
        )
    return resolve_stages(parallelism, model.pretrained)


def check_metric(config: Config, dataset: Dataset) -> None:
    """Refuse a `register.metric` of another task, where only the data has shown which the task is."""
    if isinstance(dataset, Dataset):  # Else this is a dry run.
        config.register.among(config.problem.metrics(dataset.task), None)


def current_champion(name: str) -> Champion:
    """Return the name's champion. A dry run does not wait for MLflow, and takes what the last run found."""
    remembered = cache_folder() / "champions" / "v1" / f"{digest_of(name)}.json"
    if (run := current_session().run) is None:
        return Champion(**read_json(remembered))
    registry, champion = run.registry(name), Champion()
    if registry.versions() and (number := registry.champion()):
        version = registry.settled_version(number)
        manifest_digest = version.basis.manifest_digest if version.basis else ""
        tested = registry.version(registry.tested_version(number))
        champion = Champion(
            number,
            version.created.isoformat(),
            manifest_digest,
            tested.tags.get(FITTED_TAG, ""),
            tested.warm_start,
        )
    write_json(remembered, asdict(champion))
    return champion


def resolve_warm_start(config: Config, champion: Champion, rows: Dataset) -> WarmStart | None:
    """Return the version to start from: the champion, or its own start if it was made from today's data.

    Else each promotion would give the next night something to do.
    """
    is_wanted = config.train.warm_start and not config.model.is_frozen
    if not is_wanted or not champion.version or not isinstance(rows, Dataset):
        return None
    if champion.fitted_to == rows.fit_digest:
        return WarmStart(**champion.warm_start) if champion.warm_start else None
    return WarmStart(config.register.name, champion.version, champion.created)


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
