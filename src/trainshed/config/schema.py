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
from trainshed.config.finetune import Finetuning, finetuning, with_ipu_plan
from trainshed.config.folders import ConfigFolders
from trainshed.config.overrides import typed_keys
from trainshed.config.validation import validate
from trainshed.credentials import redact_setting
from trainshed.data.settings import DataSettings
from trainshed.engines.planning import check_batch_splits
from trainshed.engines.settings import EvaluateSettings, FinetuneSettings, TrainSettings
from trainshed.errors import InputError
from trainshed.gate.settings import RegisterSettings
from trainshed.problems.interface import Step, package_of
from trainshed.settings import Backbone, ModelSettings, Restorable, Settings
from trainshed.workers.strategies import ParallelSettings, StrategySettings

UNREAD = ("train.epochs", "train.patience", "train.checkpoint_seconds", "register.name")
# Which of `benchmark.small` gives way to a size that the user has typed.
GIVES_WAY = {"train.batch_size": "batch_size", "benchmark.steps": "steps", "benchmark.held_out": "held_out"}

KINDS = {
    "trainshed.images": ("classifies images", "train/mnist"),
    "trainshed.generation": ("draws images", "train/unet"),
    "trainshed.jets": ("classifies jets", "train/jets"),
    "trainshed.qa": ("answers questions", "finetune/squad"),
}


def benchmark_settings(
    given: Any, strategy: StrategySettings, batch_size: int, overrides: Sequence[str]
) -> BenchmarkSettings:
    settings = validate(BenchmarkSettings, given, "benchmark")
    typed = typed_keys(overrides)
    giving_way = [
        name for key, name in GIVES_WAY.items() if key in typed and f"benchmark.small.{name}" not in typed
    ]
    changes: dict[str, Any] = {"small": settings.small.model_copy(update=dict.fromkeys(giving_way))}
    if typed & {"strategy", "strategy.name"} and "benchmark.strategies" not in typed:
        changes["strategies"] = [strategy.name]
    settings = settings.model_copy(update=changes)
    for point in list_points(strategy, settings):
        global_batch(
            min(batch_size, settings.small.batch_size or batch_size), point.strategy.count or 1, point.batch
        )
    return settings


def benchmark_warnings(model: ModelSettings, overrides: Sequence[str]) -> list[str]:
    frozen = (
        "With a frozen backbone only the last layer is trained, and timed. Set model.frozen=false for all."
    )
    return [frozen] * model.is_frozen + [
        f"A benchmark does not read {key}. Its length is benchmark.steps, and it keeps no model."
        for key in UNREAD
        if key in typed_keys(overrides)
    ]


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
    home = next((name for name in KINDS if target.startswith(f"{package_of(name)}.")), None)
    if home and home != problem and problem in KINDS:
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


@dataclass(frozen=True)
class Config:
    recipe: str
    seed: int
    data: DataSettings
    model: ModelSettings
    strategy: StrategySettings
    train: TrainSettings
    register: RegisterSettings
    evaluate: EvaluateSettings | None = None  # If the kind of problem has any.
    benchmark: BenchmarkSettings | None = None
    finetune: Finetuning | None = None  # Takes the place of `strategy`.
    warnings: Sequence[str] = ()

    @property
    def lineage(self) -> str:
        """The runs among which a task says what has changed: those of one model, whatever their recipe."""
        return self.recipe if self.benchmark else self.register.name

    def redacted(self) -> dict[str, Any]:
        """Every setting under the name that users type, with credentials hidden."""
        return dict(redact_setting("", self._as_typed()))

    def _as_typed(self) -> dict[str, Any]:
        kept = {"evaluate": self.evaluate, "register": self.register}
        own = {"benchmark": self.benchmark} if self.benchmark else kept
        spread = vars(self.finetune) if self.finetune else {"strategy": self.strategy}
        return {
            "seed": self.seed,
            "data": self.data.model_dump(mode="json"),
            "model": self.model.to_config(),
            **{
                name: section.model_dump(mode="json")
                for name, section in {"train": self.train, **spread, **own}.items()
                if section is not None
            },
        }


class _Sections(Settings):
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


SECTIONS: dict[str, type[_Sections]] = {"benchmark": _BenchmarkSections, "finetune": _FinetuneSections}


def typed_config(
    recipe: str, composed: dict[str, Any], folders: ConfigFolders, typed: Sequence[str] = ()
) -> Config:
    data = composed.get("data")
    problem = problem_settings(data.get("problem") if isinstance(data, dict) else None)
    flow = recipe.partition("/")[0]
    _check_engine(flow, problem, composed)
    sections = {"data": problem.Data, "train": problem.Train}
    sections |= {"evaluate": problem.Evaluate} if hasattr(problem, "Evaluate") else {}
    sections |= {"parallel": ParallelSettings} if flow == "finetune" else {"strategy": StrategySettings}
    _check_not_misplaced(
        composed, sections | ({"benchmark": BenchmarkSettings} if flow == "benchmark" else {})
    )
    composed, warnings = with_ipu_plan(composed, typed) if flow == "finetune" else (composed, [])
    given = validate(SECTIONS.get(flow, _Sections), composed, "")
    register = (
        {"name": recipe.partition("/")[2], **given.register_} if isinstance(given.register_, dict) else None
    )
    data = validate(problem.Data, given.data, "data")
    model, doubts = model_settings(given.model, data, folders, typed)
    config = Config(
        recipe=recipe,
        seed=given.seed,
        data=data,
        model=model,
        strategy=validate(StrategySettings, given.strategy, "strategy"),
        train=validate(problem.Train, given.train, "train"),
        register=validate(RegisterSettings, register, "register").among(problem),
        evaluate=_evaluate_settings(problem, given.evaluate, recipe),
    )
    if config.model.backbone and not Step(config.data.problem, "embed").exists():
        raise InputError(f"{config.model.target} is a backbone for images, and {recipe} has none.")
    warnings += doubts + config.train.ignored_settings(config.model)
    if isinstance(given, _BenchmarkSections):
        benchmark = benchmark_settings(given.benchmark, config.strategy, config.train.batch_size, typed)
        return replace(
            config, benchmark=benchmark, warnings=warnings + benchmark_warnings(config.model, typed)
        )
    if flow == "finetune":
        return replace(config, finetune=finetuning(composed, data, model, config.train), warnings=warnings)
    check_batch_splits(config.train.batch_size, config.strategy.count or 1, config.strategy.count_key)
    return replace(config, warnings=warnings)


def _evaluate_settings(problem: Any, given: Any, recipe: str) -> EvaluateSettings | None:
    if given and not hasattr(problem, "Evaluate"):
        raise InputError(f"evaluate is not a setting of {recipe}: its scores need none.")
    return validate(problem.Evaluate, given, "evaluate") if hasattr(problem, "Evaluate") else None


def _check_engine(flow: str, problem: Any, composed: dict[str, Any]) -> None:
    is_finetuned = issubclass(problem.Train, FinetuneSettings)
    if is_finetuned != (flow == "finetune"):
        theirs = "finetune" if is_finetuned else "train"
        name = problem.__package__.replace("trainshed.problems.", "trainshed.")
        raise InputError(f"data.problem={name} is for the {theirs} recipes. See `trainshed list`.")
    if is_finetuned and "strategy" in composed:
        raise InputError(
            "strategy is for Keras. A finetune recipe has parallel.replicas and parallel.layers_per_stage."
        )


def _check_not_misplaced(composed: dict[str, Any], sections: dict[str, type[Settings]]) -> None:
    for section, schema in sections.items():
        for name in composed.keys() & schema.model_fields.keys():
            raise InputError(f"{name} is not a setting. Did you mean {section}.{name}?")


def problem_settings(named: str | None) -> Any:
    default = DataSettings.model_fields["problem"].default
    problem = named or default
    if find_module(f"{package_of(problem)}.settings") is None:
        raise InputError(
            f"data.problem={problem} is not a kind of problem, such as {default}. "
            "A package of your own must be installed, or on PYTHONPATH."
        )
    return importlib.import_module(f"{package_of(problem)}.settings")
