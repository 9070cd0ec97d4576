"""A recipe's typed config. Whatever can be refused before any work is refused here."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from pydantic import Field

from trainshed.benchmarking.settings import BenchmarkSettings
from trainshed.config.benchmark import benchmark_settings, doubts_about
from trainshed.config.finetune import Finetuning, finetuning, with_ipu_plan
from trainshed.config.folders import ConfigFolders
from trainshed.config.model import model_settings
from trainshed.config.validation import validate
from trainshed.engines.parallel import FinetuneSettings, ParallelSettings
from trainshed.engines.planning import check_batch_splits
from trainshed.engines.settings import EvaluateSettings, ModelSettings, TrainSettings
from trainshed.engines.strategies import StrategySettings
from trainshed.errors import InputError
from trainshed.gate.settings import RegisterSettings
from trainshed.settings import Settings
from trainshed.sources.credentials import redact_setting
from trainshed.sources.settings import DataSettings
from trainshed.store.code import find_module

if TYPE_CHECKING:
    from trainshed.config.search import Search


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
    search: "Search | None" = None  # The other sections are then those of its first point.
    finetune: Finetuning | None = None  # Takes the place of `strategy`.
    warnings: Sequence[str] = ()

    @property
    def lineage(self) -> str:
        """The runs among which a task says what has changed: those of one model, whatever their recipe."""
        return self.recipe if self.benchmark else self.register.name

    def to_show(self) -> dict[str, Any]:
        """Every setting under the name that users type, with credentials hidden."""
        kept = {"evaluate": self.evaluate, "register": self.register}
        own = {"benchmark": self.benchmark} if self.benchmark else kept
        spread = vars(self.finetune) if self.finetune else {"strategy": self.strategy}
        shown = {
            "seed": self.seed,
            "data": self.data.model_dump(mode="json"),
            "model": self.model.as_written(),
            **{
                name: section.model_dump(mode="json")
                for name, section in {"train": self.train, **spread, **own}.items()
                if section is not None
            },
        }
        return dict(redact_setting("", self.search.showing_axes(shown) if self.search else shown))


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
    if config.model.backbone and find_module(f"{config.data.problem}.embed") is None:
        raise InputError(f"{config.model.target} is a backbone for pictures, and {recipe} has none.")
    warnings += doubts + config.train.unread_by(config.model)
    if isinstance(given, _BenchmarkSections):
        benchmark = benchmark_settings(given.benchmark, config.strategy, config.train.batch_size, typed)
        return replace(config, benchmark=benchmark, warnings=warnings + doubts_about(config.model, typed))
    if flow == "finetune":
        return replace(config, finetune=finetuning(composed, config), warnings=warnings)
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
        raise InputError(
            f"data.problem={problem.__package__} is for the {theirs} recipes. See `trainshed list`."
        )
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
    if find_module(f"{problem}.settings") is None:
        raise InputError(
            f"data.problem={problem} is not a kind of problem, such as {default}. "
            "A package of your own must be installed, or on PYTHONPATH."
        )
    return importlib.import_module(f"{problem}.settings")
