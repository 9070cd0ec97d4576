"""A recipe's typed config. Whatever can be refused before any work is refused here."""

import importlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any

from pydantic import Field

from trainshed.benchmark.points import BenchmarkSettings, global_batch, list_points
from trainshed.cache.keys import find_module
from trainshed.config.finetune import Finetuning, finetune_settings, with_ipu_plan
from trainshed.config.folders import ConfigFolders
from trainshed.config.overrides import typed_keys
from trainshed.config.validation import validate
from trainshed.credentials import redact_setting
from trainshed.data.settings import DataSettings
from trainshed.engines.planning import check_batch_splits
from trainshed.engines.settings import FinetuneSettings, TrainSettings
from trainshed.errors import InputError
from trainshed.gate.settings import RegisterSettings
from trainshed.problems.interface import EvaluateSettings, Step, package_of
from trainshed.settings import Backbone, ModelSettings, Restorable, Settings
from trainshed.workers.strategies import ParallelSettings, StrategySettings

UNREAD_BY_BENCHMARKS = ("train.epochs", "train.patience", "train.checkpoint_seconds", "register.name")
# Typing one of these keys turns off the matching limit in `benchmark.small`.
SMALL = {"train.batch_size": "batch_size", "benchmark.steps": "steps", "benchmark.held_out": "held_out"}

# What each packaged problem's models do, and a recipe that shows it.
KINDS = {
    "trainshed.images": ("classifies images", "train/mnist"),
    "trainshed.generation": ("generates images", "train/unet"),
    "trainshed.jets": ("classifies jets", "train/jets"),
    "trainshed.qa": ("answers questions", "finetune/squad"),
}


@dataclass(frozen=True)
class Config:
    """The validated settings of one run, which is what a flow gets."""

    recipe: str
    seed: int
    data: DataSettings
    model: ModelSettings
    strategy: StrategySettings
    train: TrainSettings
    register: RegisterSettings
    evaluate: EvaluateSettings | None = None  # None if the problem has no such settings.
    benchmark: BenchmarkSettings | None = None
    finetune: Finetuning | None = None  # Takes the place of `strategy`.
    warnings: Sequence[str] = ()

    @property
    def lineage(self) -> str:
        """The runs that a cache miss is explained against: those of one model, whatever the recipe."""
        return self.recipe if self.benchmark else self.register.name

    def redacted(self) -> dict[str, Any]:
        """Return every setting under the name that users type, with credentials hidden."""
        return dict(redact_setting("", self._as_typed()))

    def _as_typed(self) -> dict[str, Any]:
        sections: dict[str, Settings | None] = {"train": self.train}
        sections |= vars(self.finetune) if self.finetune else {"strategy": self.strategy}
        if self.benchmark:
            sections["benchmark"] = self.benchmark
        else:
            sections |= {"evaluate": self.evaluate, "register": self.register}
        return {
            "seed": self.seed,
            "data": self.data.model_dump(mode="json"),
            "model": self.model.to_config(),
            **{name: each.model_dump(mode="json") for name, each in sections.items() if each is not None},
        }


def typed_config(
    recipe: str, composed: dict[str, Any], folders: ConfigFolders, typed: Sequence[str] = ()
) -> Config:
    """Validate a composed config. `typed` holds the user's overrides, which win over some defaults."""
    data = composed.get("data")
    problem = problem_settings(data.get("problem") if isinstance(data, dict) else None)
    flow, _, name = recipe.partition("/")
    _check_engine(flow, problem, composed)
    _check_not_misplaced(flow, problem, composed)
    composed, warnings = with_ipu_plan(composed, typed) if flow == "finetune" else (composed, [])
    sections: dict[str, type[_Sections]] = {"benchmark": _BenchmarkSections, "finetune": _FinetuneSections}
    given = validate(sections.get(flow, _Sections), composed, "")
    register = {"name": name, **given.register_} if isinstance(given.register_, dict) else None
    data = validate(problem.Data, given.data, "data")
    model, model_warnings = _model_settings(given.model, data, folders, typed)
    config = Config(
        recipe=recipe,
        seed=given.seed,
        data=data,
        model=model,
        strategy=validate(StrategySettings, given.strategy, "strategy"),
        train=validate(problem.Train, given.train, "train"),
        register=validate(RegisterSettings, register, "register").for_problem(problem),
        evaluate=_evaluate_settings(problem, given.evaluate, recipe),
    )
    if config.model.backbone and not Step(config.data.problem, "embed").exists():
        raise InputError(f"{config.model.target} is a backbone for images, and {recipe} has none.")
    warnings += model_warnings + config.train.ignored_settings(config.model)
    if isinstance(given, _BenchmarkSections):
        benchmark = _benchmark_settings(given.benchmark, config.strategy, config.train.batch_size, typed)
        return replace(config, benchmark=benchmark, warnings=warnings + _benchmark_warnings(model, typed))
    if flow == "finetune":
        finetune = finetune_settings(composed, data, model, config.train)
        return replace(config, finetune=finetune, warnings=warnings)
    check_batch_splits(config.train.batch_size, config.strategy.count or 1, config.strategy.count_key)
    return replace(config, warnings=warnings)


def problem_settings(named: str | None) -> Any:
    """Import the `settings` module of the named problem, or of the default one."""
    default = DataSettings.model_fields["problem"].default
    problem = named or default
    if find_module(f"{package_of(problem)}.settings") is None:
        raise InputError(
            f"data.problem={problem} is not a kind of problem, such as {default}. "
            "A package of your own must be installed, or on PYTHONPATH."
        )
    return importlib.import_module(f"{package_of(problem)}.settings")


class _Sections(Settings):
    """The top-level keys that a recipe may have. Each section is validated separately."""

    seed: int = Field(0, ge=0, lt=2**32)
    data: Any
    model: Any
    strategy: Any = {}
    train: Any = {}
    evaluate: Any = {}
    register_: Any = Field({}, alias="register")  # pydantic's classes have a `register` of their own.


class _BenchmarkSections(_Sections):
    benchmark: Any = {}


class _FinetuneSections(_Sections):
    parallel: Any = {}
    hub: Any = {}


def _check_engine(flow: str, problem: Any, composed: dict[str, Any]) -> None:
    """Refuse a PyTorch problem outside the finetune flow, and a Keras problem or strategy inside it."""
    is_finetuned = issubclass(problem.Train, FinetuneSettings)
    if is_finetuned != (flow == "finetune"):
        theirs = "finetune" if is_finetuned else "train"
        name = problem.__package__.replace("trainshed.problems.", "trainshed.")
        raise InputError(f"data.problem={name} is for the {theirs} recipes. See `trainshed list`.")
    if is_finetuned and "strategy" in composed:
        raise InputError(
            "strategy is for Keras. A finetune recipe has parallel.replicas and parallel.layers_per_stage."
        )


def _check_not_misplaced(flow: str, problem: Any, composed: dict[str, Any]) -> None:
    """Refuse a setting that lacks its section, such as epochs for train.epochs."""
    sections = {"data": problem.Data, "train": problem.Train}
    if hasattr(problem, "Evaluate"):
        sections["evaluate"] = problem.Evaluate
    sections |= {"parallel": ParallelSettings} if flow == "finetune" else {"strategy": StrategySettings}
    if flow == "benchmark":
        sections["benchmark"] = BenchmarkSettings
    for section, schema in sections.items():
        if name := min(composed.keys() & schema.model_fields.keys(), default=None):
            raise InputError(f"{name} is not a setting. Did you mean {section}.{name}?")


def _model_settings(
    given: Any, data: DataSettings, folders: ConfigFolders, typed: Sequence[str]
) -> tuple[ModelSettings, list[str]]:
    """Return the validated `model` section, and any warnings."""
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
        parts, warnings = _apply_checkpoint_shapes(checked, typed)
    tuning = getattr(checked, "TUNING", {})
    model = ModelSettings(target=target, folders=folders.module_folders, tuning=tuning, **parts)
    if find_module(model.module, model.folders) is None:
        places = " or ".join([*map(str, model.folders), "the Python path"])
        raise InputError(f"model._target_={target}: there is no module {model.module} in {places}.")
    return model, warnings


def _check_kind(target: str, problem: str) -> None:
    """Refuse a model that is for another problem. That is known only of the packaged models."""
    owner = next((name for name in KINDS if target.startswith(f"{package_of(name)}.")), None)
    if owner and owner != problem and problem in KINDS:
        (does, recipe), (wanted, _) = KINDS[owner], KINDS[problem]
        raise InputError(f"{target} {does}, as in {recipe}. This recipe needs a model that {wanted}.")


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


def _evaluate_settings(problem: Any, given: Any, recipe: str) -> EvaluateSettings | None:
    if given and not hasattr(problem, "Evaluate"):
        raise InputError(f"evaluate is not a setting of {recipe}: its scores need none.")
    return validate(problem.Evaluate, given, "evaluate") if hasattr(problem, "Evaluate") else None


def _benchmark_settings(
    given: Any, strategy: StrategySettings, batch_size: int, overrides: Sequence[str]
) -> BenchmarkSettings:
    settings = validate(BenchmarkSettings, given, "benchmark")
    typed = typed_keys(overrides)
    lifted = [name for key, name in SMALL.items() if key in typed and f"benchmark.small.{name}" not in typed]
    changes: dict[str, Any] = {"small": settings.small.model_copy(update=dict.fromkeys(lifted))}
    if typed & {"strategy", "strategy.name"} and "benchmark.strategies" not in typed:
        changes["strategies"] = [strategy.name]
    settings = settings.model_copy(update=changes)
    batch_size = min(batch_size, settings.small.batch_size or batch_size)
    for point in list_points(strategy, settings):
        global_batch(batch_size, point.strategy.count or 1, point.batch)  # Refuses one that does not split.
    return settings


def _benchmark_warnings(model: ModelSettings, overrides: Sequence[str]) -> list[str]:
    warnings = [
        f"A benchmark does not read {key}. Its length is benchmark.steps, and it keeps no model."
        for key in UNREAD_BY_BENCHMARKS
        if key in typed_keys(overrides)
    ]
    frozen = (
        "With a frozen backbone only the last layer is trained, and timed. Set model.frozen=false for all."
    )
    return [frozen, *warnings] if model.is_frozen else warnings
