"""Finds a predictor's code and digests it. Imports no MLflow, since a dry run needs it."""

import ast
from collections.abc import Iterable
from pathlib import Path

from trainshed.cache.digests import digest_of


def predictor_files(loader: Path) -> list[Path]:
    """Return the loader module and all that it reaches through relative imports."""
    files = [loader]
    for file in files:
        for node in ast.walk(ast.parse(file.read_bytes(), file)):
            if isinstance(node, ast.ImportFrom) and node.level == 1:
                names = [node.module] if node.module else [alias.name for alias in node.names]
                files.extend({loader.with_name(f"{name}.py") for name in names}.difference(files))
    return sorted(files)


def predictor_digest(files: Iterable[Path]) -> str:
    """Digest what the modules do. Comments, docstrings, layout and type hints do not count."""
    trees = {file.name: ast.parse(file.read_bytes(), file) for file in files}
    programs = {name: ast.unparse(_Undocumented().visit(tree)) for name, tree in trees.items()}
    return digest_of({name: program for name, program in programs.items() if program})


class _Undocumented(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else node

    def visit_arg(self, node: ast.arg) -> ast.AST:
        node.annotation = None
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)
