"""The cache key: everything that a task's result depends on.

Each file in tasks/ builds a `Key` of settings, inputs and code, which flattens into named parts:

    setting train.lr                    0.001
    input the training data             the digest of its content
    code trainshed.engines.keras.step   the digest of its source, and so for each module that it imports
    library keras                       its version

The digest of the parts names the cache entry, and their names let a miss say what has changed.
"""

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

# Left out of every key. They affect no result, so a change to one should not cost a night of training.
PLUMBING = {
    *("filelock", "platformdirs", "psutil", "pydantic", "xxhash"),
    *("trainshed", "trainshed.cores", "trainshed.errors", "trainshed.events"),
    *("trainshed.cache.atomic", "trainshed.cache.home", "trainshed.cache.locks"),
    *("trainshed.cache.dependencies", "trainshed.cache.keys"),
    *("trainshed.engines.torch.progress", "trainshed.workers.network"),
    *("trainshed.problems.problem", "trainshed.problems.static_analysis", "trainshed.problems.tracebacks"),
}
ONLY_A_DOCSTRING = re.compile(rb'"""[^"]*"""\n')

_parser_lock = threading.Lock()  # Python 3.11's parser fails when two threads use it.
_finder_lock = threading.Lock()  # So does the clearing of the import system's caches.

Parts = dict[str, str]


@dataclass(frozen=True)
class Key:
    """Everything that a task's result depends on."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, str] = field(default_factory=dict)  # Content digests, by a name that users know.
    code: Iterable[str] = ()  # The names of modules. What they import counts too.
    code_folders: Sequence[Path] = ()  # Where a user's modules lie.

    def parts(self) -> Parts:
        """Flatten the key into a value for each "KIND NAME"."""
        return {
            **{f"setting {name}": json.dumps(value) for name, value in flatten(self.settings).items()},
            **{f"input {name}": digest for name, digest in self.inputs.items()},
            **fingerprint(self.code, self.code_folders),
        }


def explain_change(before: Parts, now: Parts) -> str:
    """Say how two keys differ, as in "train.lr changed from 0.001 to 0.01"."""
    changed = [part for part in before | now if before.get(part) != now.get(part)]
    # Parts that came or went follow from another: a new model brings its own settings and code.
    changed = [part for part in changed if part in before and part in now] or changed
    return list_some(_describe_change(part, before.get(part), now.get(part)) for part in changed)


def fingerprint(modules: Iterable[str], folders: Sequence[Path] = ()) -> Parts:
    """Return the digests of `modules` and of all the source that they import, and their libraries' versions.

    Imports are parsed, not run. `folders` are searched before `sys.path`.
    """
    sources, libraries = imported_by(modules, folders)
    parts = {"library python": ".".join(map(str, sys.version_info[:2]))}
    for package in sorted(libraries - PLUMBING):
        parts |= {f"library {library}": version for library, version in library_versions(package).items()}
    for name, file in sources.items():
        source = file.read_bytes()
        if not (name.startswith("trainshed.") and ONLY_A_DOCSTRING.fullmatch(source)):
            parts[f"code {name}"] = bytes_digest(source)
    return parts


def imported_by(
    modules: Iterable[str], folders: Sequence[Path] = (), with_trainshed: bool = True
) -> tuple[dict[str, Path], set[str]]:
    """Return the files of `modules` and of the source that they import, and the libraries' names."""
    with _finder_lock:
        importlib.invalidate_caches()
    pending = list(modules)
    # An installed package counts as a library, unless one of the given modules lies in it.
    read_as_source = {"trainshed", *(name.partition(".")[0] for name in pending)}
    seen = {name for name in PLUMBING if name.startswith("trainshed")}
    # Most names share a few packages, and each lookup reads the disk.
    top_of = functools.cache(lambda package: find_module(package, folders))
    sources, libraries = {}, set()
    while pending:
        name = pending.pop()
        package = name.partition(".")[0]
        is_standard = package in sys.stdlib_module_names and package not in read_as_source
        if name in seen or is_standard or (package == "trainshed" and not with_trainshed):
            continue
        seen.add(name)
        if (top := top_of(package)) is None:
            continue
        if package not in read_as_source and is_installed(top):
            libraries.add(package)
            continue
        spec = _find_submodule(top, name.split(".")[1:])
        if "." in name:
            pending.append(name.rpartition(".")[0])
        if spec and spec.origin and spec.has_location:
            sources[name] = file = Path(spec.origin)
            if file.suffix == ".py":
                parent = name if spec.submodule_search_locations is not None else name.rpartition(".")[0]
                pending.extend(_imports_of(file.read_bytes(), spec.origin, parent))
    return sources, libraries


def relative_path(module: str, file: Path) -> Path:
    """Return where a module's file goes in a folder from which it is to be imported."""
    packages = module.split(".")
    return Path(*(packages if file.name == "__init__.py" else packages[:-1]), file.name)


def parse_source(source: bytes, path: str) -> ast.Module:
    try:
        with _parser_lock:
            return ast.parse(source, path)
    except SyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.msg}.") from error


def imported_names(tree: ast.AST, parent: str) -> Iterator[str]:
    """Yield what the statements under `tree` import. `parent` is the package that they are in."""
    for node in [tree, *_statements(tree)]:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = parent.split(".")[: parent.count(".") + 2 - node.level] if node.level else []
            module = ".".join(filter(None, [*base, node.module]))
            if module:
                yield module
                yield from (f"{module}.{alias.name}" for alias in node.names)  # Any of them may be a module.


def find_module(name: str, folders: Sequence[Path] = ()) -> ModuleSpec | None:
    """Find a module as `importlib.util.find_spec` does, but without importing its parents."""
    package, *rest = name.split(".")
    spec = PathFinder.find_spec(package, [*map(str, folders), *sys.path])
    if (spec is None or spec.origin is None) and package != "__main__":
        spec = importlib.util.find_spec(package) or spec  # Editable installs have finders of their own.
    return _find_submodule(spec, rest)


def library_versions(package: str) -> dict[str, str]:
    """Return the versions of the distributions behind an import name, such as pillow for PIL."""
    try:
        return {package: importlib.metadata.version(package)}
    except importlib.metadata.PackageNotFoundError:
        return {name: importlib.metadata.version(name) for name in _distributions_of(package)}


@functools.cache
def _distributions_of(package: str) -> list[str]:
    """`packages_distributions` would take a second, since it looks at every installed file."""
    listed = re.compile(rf"\n{re.escape(package)}[/.\n]")
    return [
        each.name
        for each in importlib.metadata.distributions()
        if listed.search(f"\n{each.read_text('top_level.txt') or each.read_text('RECORD')}\n")
    ]


def _find_submodule(spec: ModuleSpec | None, parts: Sequence[str]) -> ModuleSpec | None:
    for part in parts:
        if spec is None or spec.submodule_search_locations is None:
            return None
        spec = PathFinder.find_spec(part, list(spec.submodule_search_locations))
    return spec


def is_installed(spec: ModuleSpec) -> bool:
    location = spec.origin or next(iter(spec.submodule_search_locations or []), "")
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(location).parts)


@functools.lru_cache(4096)
def _imports_of(source: bytes, path: str, parent: str) -> tuple[str, ...]:
    return tuple(imported_names(parse_source(source, path), parent))


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the statements that can run. Expressions are nine nodes in ten, and hold no import."""
    children: Iterable[ast.AST] = ast.iter_child_nodes(node)
    match node:
        case ast.If(test=ast.Name(id="TYPE_CHECKING") | ast.Attribute(attr="TYPE_CHECKING")):
            children = node.orelse
    for child in children:
        if not isinstance(child, ast.expr):
            yield child
            yield from _statements(child)


def _describe_change(part: str, before: str | None, now: str | None) -> str:
    kind, _, name = part.partition(" ")
    if kind == "input":
        return f"{name} changed"
    if kind == "code":
        return f"the code of {name} changed"
    return f"{name} changed from {before or 'unset'} to {now or 'unset'}"
