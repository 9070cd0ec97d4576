"""Tells one predictor's code from another's. Imports no MLflow, since a dry run needs it."""

import ast
from pathlib import Path

from trainshed.store.digests import digest_of


def predictor_digest(package: Path) -> str:
    """Digest what the package's modules do. Comments, docstrings, layout and type hints do not count."""
    trees = {file.name: ast.parse(file.read_bytes(), file) for file in package.glob("*.py")}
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
