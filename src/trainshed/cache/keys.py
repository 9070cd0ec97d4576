"""Cache keys that can say how they differ from the last one."""

import ast
import functools
import importlib
import importlib.metadata
import importlib.util
import json
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from trainshed.cache.digests import bytes_digest
from trainshed.errors import InputError, list_some
from trainshed.formatting import flatten

# These carry no numbers, so a change to one should not cost a night of training.
PLUMBING = {
    *("filelock", "platformdirs", "psutil", "pydantic", "xxhash"),
    *("trainshed", "trainshed.cores", "trainshed.errors", "trainshed.events"),
    *("trainshed.cache.atomic", "trainshed.cache.home", "trainshed.cache.locks"),
    *("trainshed.cache.dependencies", "trainshed.cache.keys"),
    *("trainshed.engines.torch.progress", "trainshed.workers.network"),
}
_one_at_a_time = threading.Lock()  # Python 3.11's parser fails when two threads are in it.

_distributions = functools.cache(importlib.metadata.packages_distributions)

Parts = dict[str, str]


def fingerprint(modules: Iterable[str], folders: Sequence[Path] = ()) -> dict[str, str]:
    """Digests of `modules` and of all the source that they import, and versions of the libraries.

    `folders` are searched before `sys.path`.
    """
    with _one_at_a_time:
        return _fingerprint(list(modules), folders)


def _fingerprint(waiting: list[str], folders: Sequence[Path]) -> dict[str, str]:
    importlib.invalidate_caches()
    # An installed package is read as source when a root lies in it, and else known by its version.
    read_as_source = {"trainshed", *(name.partition(".")[0] for name in waiting)}
    seen = set(PLUMBING)
    # Most names share a few packages, and each look reads the disk.
    top_of = functools.cache(lambda package: find_module(package, folders))
    versions_of = functools.cache(library_versions)
    parts = {"library python": ".".join(map(str, sys.version_info[:2]))}
    while waiting:
        name = waiting.pop()
        package = name.partition(".")[0]
        if name in seen or (package in PLUMBING | sys.stdlib_module_names and package not in read_as_source):
            continue
        seen.add(name)
        top = top_of(package)
        if top is None:
            continue
        if package not in read_as_source and _is_installed(top):
            parts |= {f"library {library}": version for library, version in versions_of(package).items()}
            continue
        spec = _inside(top, name.split(".")[1:])
        if "." in name:
            waiting.append(name.rpartition(".")[0])
        if spec and spec.origin and spec.has_location:
            source = Path(spec.origin).read_bytes()
            if package == "trainshed" and re.fullmatch(rb'"""[^"]*"""\n', source):  # A package's docstring.
                continue
            parts[f"code {name}"] = bytes_digest(source)
            if spec.origin.endswith(".py"):
                parent = name if spec.submodule_search_locations is not None else name.rpartition(".")[0]
                waiting.extend(_imports_of(source, spec.origin, parent))
    return parts


def find_module(name: str, folders: Sequence[Path] = ()) -> ModuleSpec | None:
    """Like `importlib.util.find_spec`, which would import the module's parents."""
    package, *rest = name.split(".")
    spec = PathFinder.find_spec(package, [*map(str, folders), *sys.path])
    if (spec is None or spec.origin is None) and package != "__main__":
        spec = importlib.util.find_spec(package) or spec  # Editable installs have finders of their own.
    return _inside(spec, rest)


def _inside(spec: ModuleSpec | None, parts: Sequence[str]) -> ModuleSpec | None:
    for part in parts:
        if spec is None or spec.submodule_search_locations is None:
            return None
        spec = PathFinder.find_spec(part, list(spec.submodule_search_locations))
    return spec


def library_versions(package: str) -> dict[str, str]:
    """The distributions behind an import name, such as pillow for PIL."""
    try:
        return {package: importlib.metadata.version(package)}
    except importlib.metadata.PackageNotFoundError:
        return {name: importlib.metadata.version(name) for name in _distributions().get(package, [])}


def _is_installed(spec: ModuleSpec) -> bool:
    location = spec.origin or next(iter(spec.submodule_search_locations or []), "")
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(location).parts)


@functools.lru_cache(4096)
def _imports_of(source: bytes, path: str, parent: str) -> tuple[str, ...]:
    try:
        return tuple(_imports(ast.parse(source, path), parent))
    except SyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.msg}.") from error


def _imports(tree: ast.Module, parent: str) -> Iterator[str]:
    for node in _statements(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = parent.split(".")[: parent.count(".") + 2 - node.level] if node.level else []
            module = ".".join(filter(None, [*base, node.module]))
            if module:
                yield module
                yield from (f"{module}.{alias.name}" for alias in node.names)  # Any of them may be a module.


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the statements that can run. Expressions are nine nodes in ten, and hold no import."""
    children: Iterable[ast.AST] = ast.iter_child_nodes(node)
    if (
        isinstance(node, ast.If)
        and getattr(node.test, "id", getattr(node.test, "attr", "")) == "TYPE_CHECKING"
    ):
        children = node.orelse
    for child in children:
        if not isinstance(child, ast.expr):
            yield child
            yield from _statements(child)


@dataclass(frozen=True)
class Key:
    """Everything that a task's result depends on."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, str] = field(default_factory=dict)  # Content digests, by a name that users know.
    code: Iterable[str] = ()  # Modules. What they import is followed.
    code_folders: Sequence[Path] = ()

    def parts(self) -> Parts:
        return {
            **{f"setting {name}": json.dumps(value) for name, value in flatten(self.settings).items()},
            **{f"input {name}": digest for name, digest in self.inputs.items()},
            **fingerprint(self.code, self.code_folders),
        }


def explain_change(before: Parts, now: Parts) -> str:
    changed = [part for part in before | now if before.get(part) != now.get(part)]
    # Parts that came or went follow from another: a new model brings its own settings and code.
    changed = [part for part in changed if part in before and part in now] or changed
    return list_some(_describe(part, before.get(part), now.get(part)) for part in changed)


def _describe(part: str, before: str | None, now: str | None) -> str:
    kind, _, name = part.partition(" ")
    if kind == "input":
        return f"{name} changed"
    if kind == "code":
        return f"the code of {name} changed"
    return f"{name} changed from {before or 'unset'} to {now or 'unset'}"
