"""A recipe's typed config. Whatever can be refused before any work is refused here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import Field

from trainshed.benchmark.points import BenchmarkSettings, global_batch, list_points
from trainshed.cache.keys import find_module
from trainshed.config.folders import ConfigFolders
from trainshed.config.model import fit_target, model_settings
from trainshed.config.overrides import typed_keys
from trainshed.config.parallel import parallel_settings, with_ipu_plan
from trainshed.config.validation import validate
from trainshed.credentials import redact_setting
from trainshed.data.settings import DEFAULT_PROBLEM, DataSettings
from trainshed.engines.planning import check_batch_splits
from trainshed.engines.settings import PYTORCH_ONLY, TrainSettings
from trainshed.errors import InputError
from trainshed.gate.settings import RegisterSettings
from trainshed.problems.interface import EvaluateSettings
from trainshed.problems.problem import Problem
from trainshed.problems.static_analysis import frameworks_of, is_defined
from trainshed.records import Framework
from trainshed.settings import HookSettings, ModelSettings, Settings
from trainshed.tracking.hub import HubSettings
from trainshed.workers.strategies import Parallelism, ParallelSettings, StrategySettings
from trainshed.workers.torchrun import current_launch

UNREAD_BY_BENCHMARKS = ("train.epochs", "train.patience", "train.checkpoint_seconds", "register.name")
# Typing one of these keys turns off the matching limit in `benchmark.small`.
SMALL = {"train.batch_size": "batch_size", "benchmark.steps": "steps", "benchmark.held_out": "held_out"}
SECTIONS: dict[Framework | None, str] = {"keras": "strategy", "torch": "parallel"}


@dataclass(frozen=True)
class Config:
    """The validated settings of one run, which is what a flow gets."""

    recipe: str
    seed: int
    problem: Problem
    data: DataSettings
    model: ModelSettings
    strategy: StrategySettings
    parallel: ParallelSettings
    train: TrainSettings
    register: RegisterSettings
    hooks: HookSettings
    evaluate: EvaluateSettings | None = None  # None if the problem has no such settings.
    hub: HubSettings | None = None  # None if the problem cannot publish.
    benchmark: BenchmarkSettings | None = None
    given_sections: Sequence[str] = ()  # Which of `strategy` and `parallel` the recipe or an override has.
    warnings: Sequence[str] = ()

    @property
    def lineage(self) -> str:
        """The runs that a cache miss is explained against: those of one model, whatever the recipe."""
        return self.recipe if self.benchmark else self.register.name

    def parallelism(self, model: ModelSettings | None = None) -> Parallelism | None:
        """Return the section that spreads the model, or None if it has no framework. Refuse the other one.

        A backbone's framework follows from its checkpoint, so a flow passes the resolved `model`.
        """
        model = model or self.model
        framework, name = model.framework, model.pretrained or model.target
        if wrong := [section for section in self.given_sections if section != SECTIONS.get(framework)]:
            causes = {
                "keras": f"parallel is for PyTorch. {name} runs in Keras, which has strategy.devices.",
                "torch": f"strategy is for Keras. {name} runs in PyTorch, which has parallel.replicas.",
                None: f"{wrong[0]} is for Keras or PyTorch, and {model.module} imports neither.",
            }
            raise InputError(causes[framework])
        if framework == "keras" and (only := [key for key in PYTORCH_ONLY if getattr(self.train, key)]):
            raise InputError(f"train.{only[0]} is for PyTorch, and {name} runs in Keras.")
        return {"keras": self.strategy, "torch": self.parallel, None: None}[framework]

    def redacted(self) -> dict[str, Any]:
        """Return every setting under the name that users type, with credentials hidden."""
        return dict(redact_setting("", self._as_typed()))

    def _as_typed(self) -> dict[str, Any]:
        sections: dict[str, Settings | None] = {"train": self.train}
        if section := SECTIONS.get(self.model.framework):
            sections[section] = getattr(self, section)
        if self.benchmark:
            sections["benchmark"] = self.benchmark
        else:
            sections |= {"hub": self.hub, "evaluate": self.evaluate, "register": self.register}
            sections["hooks"] = self.hooks if self.hooks != HookSettings() else None
        model = self.model.to_config()
        if self.model.target == fit_target(self.problem):
            del model["_target_"]
        return {
            "seed": self.seed,
            "data": self.data.model_dump(mode="json"),
            "model": model,
            **{name: each.model_dump(mode="json") for name, each in sections.items() if each is not None},
        }


def typed_config(
    recipe: str, composed: dict[str, Any], folders: ConfigFolders, typed: Sequence[str] = ()
) -> Config:
    """Validate a composed config. `typed` holds the user's overrides, which win over some defaults."""
    data = composed.get("data")
    named = data.get("problem") if isinstance(data, dict) else None
    problem = Problem(str(named or DEFAULT_PROBLEM), folders.module_folders)
    problem.check()
    flow, _, name = recipe.partition("/")
    schemas = {section: problem.setting(section.title()) for section in ("data", "train", "evaluate")}
    _check_not_misplaced(flow, schemas, composed)
    composed, warnings = with_ipu_plan(composed, typed, schemas["train"].model_fields["batch_size"].default)
    given = validate(_BenchmarkSections if flow == "benchmark" else _Sections, composed, "")
    register = {"name": name, **given.register_} if isinstance(given.register_, dict) else None
    data = validate(schemas["data"], given.data, "data")
    sections = [section for section in SECTIONS.values() if section in composed]
    model, model_warnings = model_settings(given.model, problem, data, sections, typed)
    config = Config(
        recipe=recipe,
        seed=given.seed,
        problem=problem,
        data=data,
        model=model,
        strategy=validate(StrategySettings, given.strategy, "strategy"),
        parallel=parallel_settings(composed),
        train=validate(schemas["train"], given.train, "train"),
        register=_register_settings(register, problem, data),
        hooks=_hook_settings(given.hooks, problem),
        evaluate=_optional(
            schemas["evaluate"], given.evaluate, "evaluate", f"{recipe}: its scores need none"
        ),
        hub=_optional(
            problem.has("publish") and HubSettings, given.hub, "hub", f"{recipe}, which publishes nothing"
        ),
        given_sections=sections,
    )
    _check_model_suits_problem(config)
    warnings += model_warnings + config.train.ignored_settings(config.model)
    parallelism = config.parallelism()
    if isinstance(given, _BenchmarkSections):
        if parallelism is None or not problem.has("objective"):
            raise InputError(f"A benchmark times a problem's `objective`, and {problem.name} has none.")
        benchmark = _benchmark_settings(given.benchmark, parallelism, config.train.batch_size, typed)
        return replace(config, benchmark=benchmark, warnings=warnings + _benchmark_warnings(model, typed))
    if isinstance(parallelism, ParallelSettings):
        check_batch_splits(
            config.train.batch_size, parallelism.count, None if current_launch() else "parallel.replicas"
        )
    elif parallelism:
        check_batch_splits(config.train.batch_size, parallelism.count or 1, parallelism.count_key)
    return replace(config, warnings=warnings)


class _Sections(Settings):
    """The top-level keys that a recipe may have. Each section is validated separately."""

    seed: int = Field(0, ge=0, lt=2**32)
    data: Any
    model: Any = {}
    strategy: Any = {}
    parallel: Any = {}
    train: Any = {}
    evaluate: Any = {}
    register_: Any = Field({}, alias="register")  # pydantic's classes have a `register` of their own.
    hooks: Any = {}
    hub: Any = {}


class _BenchmarkSections(_Sections):
    benchmark: Any = {}


def _check_not_misplaced(flow: str, schemas: dict[str, Any], composed: dict[str, Any]) -> None:
    """Refuse a setting that lacks its section, such as epochs for train.epochs."""
    others: dict[str, Any] = {
        "strategy": StrategySettings,
        "parallel": ParallelSettings,
        "hooks": HookSettings,
    }
    others["benchmark"] = BenchmarkSettings if flow == "benchmark" else None
    for section, schema in (schemas | others).items():
        if schema and (name := min(composed.keys() & schema.model_fields.keys(), default=None)):
            raise InputError(f"{name} is not a setting. Did you mean {section}.{name}?")


def _check_model_suits_problem(config: Config) -> None:
    model, problem = config.model, config.problem
    if model.backbone and not problem.has("embed"):
        raise InputError(f"{model.target} is a pretrained backbone, and {config.recipe} has none.")
    if config.data.uses_checkpoint and "pretrained" not in model.options:
        raise InputError(f"{model.target} has no model.pretrained to fine-tune. Use model=encoder.")
    if config.data.test_share == 1 and config.train.epochs:
        raise InputError("data.test_share=1 leaves nothing to train on. Lower it, or set train.epochs=0.")
    if problem.is_packaged:
        fit = replace(problem, framework=model.framework).module("fit")
        offered = frameworks_of(fit, "fit", ())
        if model.framework not in offered and (offered or model.framework):
            kind = offered[0] if offered else "its own"
            raise InputError(
                f"{model.target} uses {model.framework}, and {problem.name} trains only {kind} models."
            )


def _register_settings(given: Any, problem: Problem, data: DataSettings) -> RegisterSettings:
    settings = validate(RegisterSettings, given, "register")
    if settings.refit == "auto":
        settings = settings.model_copy(update={"refit": bool(getattr(data, "time", None))})
    if settings.refit and problem.has("prepare"):
        raise InputError(f"register.refit is for a problem on a table, and {problem.name} is none.")
    return settings.among(problem.metrics(getattr(data, "task", None)), problem.main_metric)


def _hook_settings(given: Any, problem: Problem) -> HookSettings:
    hooks = validate(HookSettings, given, "hooks")
    for name, function in hooks:
        module, _, own = (function or "").rpartition(".")
        if function and not (module and find_module(module, problem.folders)):
            places = " or ".join([*map(str, problem.folders), "the Python path"])
            raise InputError(f"hooks.{name}={function} should be MODULE.FUNCTION, with a module in {places}.")
        if function and not is_defined(function, problem.folders):
            raise InputError(f"hooks.{name}={function}: {module} has no {own}.")
    return hooks


def _optional(schema: Any, given: Any, section: str, why_not: str) -> Any:
    """Validate a section that only some problems have."""
    if given and not schema:
        raise InputError(f"{section} is not a setting of {why_not}.")
    return validate(schema, given, section) if schema else None


def _benchmark_settings(
    given: Any, strategy: Parallelism, batch_size: int, overrides: Sequence[str]
) -> BenchmarkSettings:
    settings = validate(BenchmarkSettings, given, "benchmark")
    typed = typed_keys(overrides)
    lifted = [name for key, name in SMALL.items() if key in typed and f"benchmark.small.{name}" not in typed]
    changes: dict[str, Any] = {"small": settings.small.model_copy(update=dict.fromkeys(lifted))}
    if (
        isinstance(strategy, StrategySettings)
        and typed & {"strategy", "strategy.name"}
        and "benchmark.strategies" not in typed
    ):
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
