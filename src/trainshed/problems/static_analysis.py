"""What a module defines and which frameworks it uses, found by reading its source and running none of it."""

import ast
import copy
import functools
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from trainshed.cache.keys import find_module, imported_by, imported_names, is_installed, parse_source
from trainshed.records import Framework

FRAMEWORK_LIBRARIES: dict[Framework, set[str]] = {
    "keras": {"keras", "keras_cv", "keras_hub", "tensorflow"},
    "torch": {
        *("fastai", "lightning", "pytorch_lightning", "sentence_transformers", "skorch", "timm"),
        *("torch", "torchaudio", "torchvision", "transformers"),
    },
}


def is_defined(function: str, folders: Sequence[Path]) -> bool:
    """Return whether the module of "module.function" has such a name."""
    module, _, name = function.rpartition(".")
    return bool(module) and not _bindings(module, folders)[0].keys().isdisjoint([name, "*"])


def frameworks_of(module: str, function: str, folders: Sequence[Path]) -> list[Framework]:
    """Return the frameworks that a module imports. Of two, only those that the function can reach."""

    def among(libraries: set[str]) -> list[Framework]:
        return [name for name, own in FRAMEWORK_LIBRARIES.items() if own & libraries]

    imported = among(imported_by([module], folders, module.startswith("trainshed."))[1])
    if len(imported) < 2:
        return imported
    reached = set(_imports_reached(module, function, folders))
    local = [name for name in reached if _is_source(name, module, folders)]
    libraries = {name.partition(".")[0] for name in reached} | imported_by(local, folders, False)[1]
    return among(libraries) or imported


def _imports_reached(module: str, function: str, folders: Sequence[Path]) -> Iterator[str]:
    """Yield the imports that a function uses, itself or through the other names of its module."""
    names, parent = _bindings(module, folders)
    pending = [function]
    for name in pending:
        for node in names.get(name, ()):
            yield from imported_names(node, parent)
            used = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
            pending.extend(used.difference(pending))


def find_definition(
    module: str, name: str, folders: Sequence[Path], hops: int = 8
) -> tuple[str, ast.stmt] | None:
    """Return the module and the statement that define a name, following imports. A library's is not one."""
    names, parent = _bindings(module, folders)
    for node in reversed([*names.get("*", ()), *names.get(name, ())]):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            return module, node
        origin, original = next(imported_names(node, parent), ""), node.names[0].name.replace("*", name)
        is_followed = hops and isinstance(node, ast.ImportFrom) and _is_source(origin, module, folders)
        if is_followed and (found := find_definition(origin, original, folders, hops - 1)):
            return found
    return None


def _is_source(name: str, importer: str, folders: Sequence[Path]) -> bool:
    package = name.partition(".")[0]
    if package in ("trainshed", importer.partition(".")[0]):
        return True
    spec = None if package in sys.stdlib_module_names else find_module(package, folders)
    return bool(spec and not is_installed(spec))


def _bindings(module: str, folders: Sequence[Path]) -> tuple[dict[str, list[ast.stmt]], str]:
    """Return the statements that bind each of a module's global names, and the package that it is in."""
    spec = find_module(module, folders)
    if not spec or not str(spec.origin).endswith(".py"):
        return {}, ""
    parent = module if spec.submodule_search_locations is not None else module.rpartition(".")[0]
    return _parse_bindings(Path(str(spec.origin)).read_bytes(), str(spec.origin)), parent


@functools.lru_cache(256)
def _parse_bindings(source: bytes, path: str) -> dict[str, list[ast.stmt]]:
    names: dict[str, list[ast.stmt]] = {}
    pending: list[ast.AST] = list(parse_source(source, path).body)
    for node in pending:
        match node:
            case ast.FunctionDef(name) | ast.ClassDef(name):
                names.setdefault(name, []).append(node)
            case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                names.setdefault(name, []).append(node)
            case ast.Import(aliases) | ast.ImportFrom(names=aliases):
                for alias in aliases:
                    alone = copy.copy(node)
                    alone.names = [alias]
                    names.setdefault(alias.asname or alias.name.partition(".")[0], []).append(alone)
            case ast.If() | ast.Try() | ast.ExceptHandler() | ast.With():
                pending.extend(ast.iter_child_nodes(node))
    return names
