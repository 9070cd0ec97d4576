"""`Problem`, the module or package that `data.problem` names, and the lookup of its hooks.

The lookup reads source and runs none of it, since importing a problem may load a framework.
"""

import ast
import importlib
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from trainshed.cache.dependencies import import_audited, use_folders
from trainshed.cache.keys import find_module
from trainshed.errors import InputError
from trainshed.problems.static_analysis import find_definition
from trainshed.records import Dataset, Framework, Task
from trainshed.settings import Direction, ModelSettings

# In a problem that is a package, the module that holds each hook.
HOOK_MODULES = {
    **dict.fromkeys(("Data", "Train", "Evaluate"), "settings"),
    **dict.fromkeys(("TASK", "MAIN_METRIC", "PURPOSE", "TUNING", "EXAMPLE_SIZE"), "settings"),
    **dict.fromkeys(("read", "features", "prepare"), "data"),
    "embed": "embed",
    **dict.fromkeys(("open_split", "fit", "objective"), "train"),
    "METRICS": "metrics",
    "Scorer": "evaluate",
    **dict.fromkeys(("load", "signature", "read_inputs"), "predictor"),
    "publish": "publish",
    "to_onnx": "export",
}
# The other hooks' names are too common among a notebook's helpers to be given a meaning in a lone module.
MODULE_HOOKS = ("fit", "load", "read", "METRICS", "Scorer")
NOT_A_TABLE = ("Data", "open_split", "Scorer", "signature")
DEFAULTS = "trainshed.problems.defaults"  # Has the hooks that a problem leaves out: those for a table.
SERVING = "trainshed.serving."

STANDARD_METRICS: dict[Task, tuple[str, ...]] = {
    "classification": ("loss", "accuracy", "balanced_accuracy", "macro_f1", "auc"),
    "regression": ("loss", "rmse", "mae", "r2"),
    "multilabel": ("loss", "accuracy", "macro_f1", "auc"),
}
LOWER_IS_BETTER = ("loss", "rmse", "mae")
EXAMPLES = {
    "fit": """\
def fit(train, val, run):
    model = Ridge().fit(train.drop(columns=run.target), train[run.target])
    joblib.dump(model, run.model_dir / "model.joblib")""",
    "load": """\
def load(model_dir):
    return joblib.load(model_dir / "model.joblib").predict""",
    "read": """\
def read(source):
    return pandas.read_csv(source)""",
    "METRICS": 'METRICS = {"max_error": trainshed.Metric(max_error, greater_is_better=False)}',
}
PARAMETERS = {"fit": 3, "load": 1, "read": 1}


@dataclass(frozen=True)
class Problem:
    name: str  # The value of `data.problem`, which registered models store.
    folders: Sequence[Path] = ()  # Where a user's module is looked for before sys.path.
    framework: Framework | None = None  # The model's. For PyTorch, train_torch.py comes before train.py.

    @classmethod
    def of(cls, dataset: Dataset, model: ModelSettings) -> "Problem":
        """Return the problem that prepared `dataset`, with the hooks for this model's framework."""
        return cls(dataset.problem, model.folders, model.framework)

    @property
    def package(self) -> str:
        return re.sub(r"^trainshed\.(?=\w+$)", "trainshed.problems.", self.name)

    @property
    def is_packaged(self) -> bool:
        return self.name.startswith("trainshed.")

    def has(self, hook: str) -> bool:
        """Return whether the problem has this hook itself, and not from the defaults."""
        return self._own_module(hook) is not None

    def module(self, hook: str) -> str:
        """Return the module from which the hook is imported."""
        return self._own_module(hook) or f"{DEFAULTS}.{HOOK_MODULES[hook]}"

    def load(self, hook: str) -> Any:
        use_folders(self.folders)
        return import_audited(f"{self.module(hook)}:{hook}")

    def setting(self, name: str) -> Any:
        """Return a name from the `settings` module. That one is imported, so it must load no framework."""
        use_folders(self.folders if self.has(name) else ())
        return getattr(importlib.import_module(self.module(name)), name)

    @property
    def serving_module(self) -> str | None:
        """The module of trainshed.serving that defines `load`. None if a user's code does."""
        found = find_definition(self.module("load"), "load", self.folders)
        return found[0] if found and found[0].startswith(SERVING) else None

    def own_metrics(self) -> dict[str, Direction]:
        """Return the names in `METRICS`, each with the direction in which it is better."""
        module = self._own_module("METRICS")
        if not module or not (found := find_definition(module, "METRICS", self.folders)):
            return {}
        directions: dict[str, Direction] = {}
        table = getattr(found[1], "value", None)
        pairs = zip(table.keys, table.values, strict=True) if isinstance(table, ast.Dict) else [(None, None)]
        for key, value in pairs:
            if isinstance(value, ast.Name) and (named := find_definition(found[0], value.id, self.folders)):
                value = getattr(named[1], "value", None)
            options = {each.arg: each.value for each in getattr(value, "keywords", ())}
            name, is_greater = (
                getattr(each, "value", None) for each in (key, options.get("greater_is_better"))
            )
            if not (isinstance(name, str) and re.fullmatch(r"\w+", name) and isinstance(is_greater, bool)):
                raise InputError(
                    f"{module}.METRICS should spell out each metric's name, in letters, digits and _, "
                    f"and whether a greater value is better:\n\n{EXAMPLES['METRICS']}"
                )
            directions[name] = "maximize" if is_greater else "minimize"
        return directions

    def metrics(self, task: Task | None) -> dict[str, Direction]:
        """Return every metric that can rank models. With no `task`, a table has those of each task."""
        task = self.setting("TASK") or task
        tasks = [task] if task else [] if self.has("prepare") else list(STANDARD_METRICS)
        standard: dict[str, Direction] = {
            name: "minimize" if name in LOWER_IS_BETTER else "maximize"
            for each in tasks
            for name in STANDARD_METRICS[each]
        }
        return standard | self.own_metrics()

    @property
    def main_metric(self) -> str | None:
        """The metric that decides by default, or None if that follows from the data."""
        return self.setting("MAIN_METRIC") or next(iter(self.own_metrics()), None)

    def check(self) -> None:
        """Refuse a problem that does not exist, or lacks a function that it needs."""
        if self.name.partition(".")[0] in sys.stdlib_module_names:
            raise InputError(
                f"data.problem={self.name} is the name of one of Python's modules. Rename yours."
            )
        is_name = all(map(str.isidentifier, self.name.split("."))) and not self.name.endswith(".py")
        spec = find_module(self.package, self.folders) if is_name else None
        if not spec or not spec.origin:
            places = " or ".join(map(str, self.folders)) or "the folder of --config-dir, or beside it"
            raise InputError(
                f"data.problem={self.name} is not a packaged problem, and there is no such module. "
                f"For a file churn.py in {places}, write data.problem=churn."
            )
        for hook, count in PARAMETERS.items():
            module = self._own_module(hook)
            if not module and hook != "read":
                raise InputError(
                    f"{spec.origin} has no function {hook}. Add one like this:\n\n{EXAMPLES[hook]}"
                )
            found = module and find_definition(module, hook, self.folders)
            if found and isinstance(found[1], ast.FunctionDef) and not _takes(found[1].args, count):
                raise InputError(f"{module}.{hook} should take {count} argument(s):\n\n{EXAMPLES[hook]}")
        if self.has("prepare") and (lacking := [hook for hook in NOT_A_TABLE if not self.has(hook)]):
            raise InputError(
                f"{self.name} has its own `prepare`, so it also needs {lacking[0]}, "
                f"in {HOOK_MODULES[lacking[0]]}.py."
            )

    def _own_module(self, hook: str) -> str | None:
        found = vars(self).setdefault("_modules", {})  # A run asks many times, and each answer reads files.
        if hook not in found:
            found[hook] = self._find(hook)
        return cast(str | None, found[hook])

    def _find(self, hook: str) -> str | None:
        inner = f"{self.package}.{HOOK_MODULES[hook]}"
        is_lone = not find_module(f"{self.package}.train", self.folders) or find_definition(
            self.package, "fit", self.folders
        )
        if is_lone and hook not in MODULE_HOOKS:
            return None
        modules = [self.package] if is_lone else [f"{inner}_{self.framework}", inner]
        return next((module for module in modules if find_definition(module, hook, self.folders)), None)


def _takes(arguments: ast.arguments, count: int) -> bool:
    positional = len(arguments.posonlyargs) + len(arguments.args)
    return positional - len(arguments.defaults) <= count and (count <= positional or bool(arguments.vararg))
