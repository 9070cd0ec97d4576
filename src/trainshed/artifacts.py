"""Tables that MLflow's and Prefect's UIs show as tables."""

import json
import re
from pathlib import Path
from typing import Any

TABLE_SUFFIX = ".table.json"


def write_table(report: Path, name: str, rows: list[dict[str, Any]]) -> None:
    table = {"columns": list(rows[0]), "data": [list(row.values()) for row in rows]}
    (report / f"{name}{TABLE_SUFFIX}").write_text(json.dumps(table))


def markdown_text(text: str) -> str:
    return re.sub(r"([\\|`*<\[]|(?<!\w)_)", r"\\\1", text)


def markdown_table(rows: list[list[str]]) -> str:
    """The first row holds the headings."""
    headings, *body = (list(map(markdown_text, row)) for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *body))
