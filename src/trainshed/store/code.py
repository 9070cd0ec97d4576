"""The source and the libraries that a module runs, found by reading its imports and never by running them."""

import ast
import functools
import importlib
import importlib.metadata
import importlib.util
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from trainshed.errors import InputError
from trainshed.store.digests import bytes_digest

# These carry no numbers, so a change to one should not cost a night of training.
PLUMBING = {
    *("filelock", "platformdirs", "pydantic"),
    *("trainshed", "trainshed.errors", "trainshed.events"),
    *("trainshed.store.auditing", "trainshed.store.dependencies"),
    *("trainshed.store.atomic", "trainshed.store.claims", "trainshed.store.home"),
}
_one_at_a_time = threading.Lock()  # Python 3.11's parser fails when two threads are in it.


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


_distributions = functools.cache(importlib.metadata.packages_distributions)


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
    """Like `ast.walk` without the expressions, which are nine nodes in ten and hold no import."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield child
            yield from _statements(child)
