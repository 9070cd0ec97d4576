"""Decides what goes into a registered model: its predictor's code, its signature and its libraries.

It imports no MLflow, since a dry run and `evaluate` need it. tracking/packaging.py writes the model.
"""

import ast
import functools
import importlib
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from trainshed.cache.atomic import write_json
from trainshed.cache.digests import digest_of, file_digest
from trainshed.cache.keys import find_module, imported_by, parse_source, relative_path
from trainshed.data.manifest import MANIFEST, rows_used_in
from trainshed.data.prepared import reader_settings
from trainshed.problems.interface import Signature
from trainshed.problems.problem import HOOK_MODULES, Problem
from trainshed.problems.registered import RegisteredModel
from trainshed.problems.static_analysis import FRAMEWORK_LIBRARIES
from trainshed.records import SERVED, Dataset, Framework, Model

FORMAT = 1  # Of the model.json of a user's problem, or of one on a table.
EVALUATION = "trainshed.problems.evaluation"
ONNX_RUNTIME = "onnxruntime"
CARRIER = "trainshed.serving.carried"
RUNTIMES: dict[Framework | None, set[str]] = {"keras": {"tensorflow"}, "torch": {"torch"}, None: set()}


@dataclass(frozen=True)
class Packaging:
    """A model that is ready for the registry. Loaded from here, it runs the code that will be served."""

    loader: str  # The module of trainshed.serving that loads it. The siblings that it imports go with it.
    data: Path
    weights_digest: str
    framework: Framework | None
    signature: Signature
    libraries: list[str]  # By import name.
    metadata: dict[str, Any]
    serving: dict[str, Any] = field(default_factory=dict)
    device: str = ""  # Where to load a PyTorch model, if not on the device that it would choose.
    label = ""

    @cached_property
    def files(self) -> list[Path]:
        spec = find_module(self.loader)
        assert spec and spec.origin
        return predictor_files(Path(spec.origin))

    @cached_property
    def predictor_digest(self) -> str:
        """A digest of all that is served, but for the weights and the serving settings."""
        columns = self.signature.inputs, self.signature.outputs
        return digest_of([predictor_digest(self.files), self.metadata.get("code"), *columns])

    @property
    def uuid(self) -> str:
        """MLflow's `model_uuid`. It follows from the content, so the gate finds `evaluate`'s outputs."""
        return digest_of([self.weights_digest, self.predictor_digest, self.serving])[:32]

    def load(self) -> Any:
        return self._predictor

    @cached_property
    def _predictor(self) -> Any:
        device = {"device": self.device} if self.device and self.framework == "torch" else {}
        return importlib.import_module(self.loader)._load_pyfunc(self.data, self.serving | device)


def scoring_code(problem: Problem) -> list[str]:
    """Return the modules that a model's scores depend on, besides those that the model carries."""
    hooks = ["Scorer", *(["METRICS"] if problem.has("METRICS") else [])]
    return [EVALUATION, problem.serving_module or CARRIER, *map(problem.module, hooks)]


def package(problem: Problem, model: Model, serving: dict[str, Any] | None = None) -> Packaging:
    served, loader = model.folder / SERVED, problem.serving_module or CARRIER
    signature: Signature = problem.load("signature")(served)
    metadata = {"problem": model.problem, **signature.metadata}
    # A packaged predictor may be able to run either framework's models.
    libraries = imported_by([loader])[1].difference(*RUNTIMES.values(), [ONNX_RUNTIME])
    if loader == CARRIER:
        code = served / "code"
        sources, theirs = imported_by([problem.module("load")], [code], with_trainshed=False)
        metadata["code"] = digest_of({name: predictor_digest([file]) for name, file in sources.items()})
        libraries |= theirs
        for framework, names in FRAMEWORK_LIBRARIES.items():  # Keras and transformers do not require theirs.
            libraries |= RUNTIMES[framework] if names & theirs else set()
    libraries |= RUNTIMES[model.framework]
    pinned = sorted(libraries, key=str.lower)
    return Packaging(
        loader, served, model.digest, model.framework, signature, pinned, metadata, serving or {}
    )


def package_export(model: RegisteredModel, served: Path, name: str) -> Packaging:
    """Package a registered model's ONNX form, with today's predictor: older ones know no ONNX."""
    loader = model.hooks.serving_module
    assert loader
    libraries = imported_by([loader])[1].difference(*FRAMEWORK_LIBRARIES.values())
    metadata = model.metadata | {"exported_from": name}
    signature, pinned = model.hooks.load("signature")(served), sorted(libraries, key=str.lower)
    return Packaging(loader, served, model.uuid, None, signature, pinned, metadata, model.serving)


def carry_code(problem: Problem, served: Path) -> None:
    """Copy the user's problem and the modules that it imports into `served`."""
    # `trainshed predict` and `audit` find a package's other hooks in this copy too.
    modules = {problem.module(hook) for hook in HOOK_MODULES if problem.has(hook)}
    for name, file in imported_by(modules, problem.folders, with_trainshed=False)[0].items():
        (copy := served / "code" / relative_path(name, file)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)


def model_classes(dataset: Dataset) -> list[str]:
    """Return what a model gives probabilities for: the training split's classes, or the target columns."""
    if dataset.task == "multilabel":
        return list(reader_settings(dataset)["target"])
    rows = rows_used_in(dataset.folder / MANIFEST, "train") if dataset.classes else []
    trained_on = {row.target for row in rows}
    return [name for name in dataset.classes if name in trained_on]


def describe_model(problem: Problem, dataset: Dataset, classes: list[str], served: Path) -> None:
    """Write the model.json by which serving/answers.py checks the model's input and answers."""
    task, module = problem.setting("TASK") or dataset.task, problem.module("load")
    description = {"format": FORMAT, "module": module, "task": task, "classes": classes}
    write_json(served / "model.json", description | {"reader": reader_settings(dataset)})


def predictor_files(loader: Path) -> list[Path]:
    """Return the loader module and all that it reaches through relative imports."""
    files = [loader]
    for file in files:
        names = re.findall(r"^ *from \.(\w+) import", _program(file), re.MULTILINE)
        files.extend({loader.with_name(f"{name}.py") for name in names}.difference(files))
    return sorted(files)


def predictor_digest(files: Iterable[Path]) -> str:
    """Digest what the modules do. Comments, docstrings, layout and type hints do not count."""
    programs = {file.name: _program(file) for file in files}
    return digest_of({name: program for name, program in programs.items() if program})


def _program(file: Path) -> str:
    if file.suffix != ".py":  # A user's compiled extension.
        return file_digest(file)
    return _undocumented(file.read_bytes(), str(file))


@functools.lru_cache(256)
def _undocumented(source: bytes, path: str) -> str:
    return ast.unparse(_Undocumented().visit(parse_source(source, path)))


class _Undocumented(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else node

    def visit_arg(self, node: ast.arg) -> ast.AST:
        node.annotation = None
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)
