"""Tables and text for MLflow's and Prefect's UIs and the terminal, in which users' text stays text."""

import html
import json
import math
import re
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

TABLE_SUFFIX = ".table.json"
# Controls, line separators, overrides of the writing direction, and the bytes of a name that is not UTF-8.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

UNITS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
WORDS = {"second": "s", "minute": "min", "hour": "h", "day": "d", "week": "w"}


def write_table(report: Path, name: str, rows: list[dict[str, Any]]) -> None:
    table = {"columns": list(rows[0]), "data": [list(row.values()) for row in rows]}
    (report / f"{name}{TABLE_SUFFIX}").write_text(json.dumps(table))


def printable(text: str) -> str:
    """One line, with nothing in it that a terminal would obey: such a character is spelled as in Python."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def markdown_text(text: str) -> str:
    # An underscore inside a word means nothing, and every metric's name has one.
    marks = r"[\\|`*\[~]|(?<![^\W_])_|_(?![^\W_])|^#|^[+-](?= )"
    return re.sub(marks, r"\\\g<0>", html.escape(printable(text), quote=False))


def markdown_code(text: str) -> str:
    return f"    {printable(text)}"


def markdown_table(rows: list[list[str]]) -> str:
    """The first row holds the headings."""
    headings, *body = (list(map(markdown_text, row)) for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *body))


def read_duration(typed: str) -> timedelta | None:
    """Such as 6h or 30 days."""
    parts = re.fullmatch(r"(\d{1,7}(?:\.\d+)?) ?([a-z]+)", typed.strip().lower())
    unit = parts and WORDS.get(parts[2].removesuffix("s"), parts[2])
    return timedelta(seconds=float(parts[1]) * UNITS[unit]) if parts and unit in UNITS else None


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 3600 else f"{seconds / 3600:.1f} h"


def flatten(tree: Mapping[str, Any], depth: float = math.inf, prefix: str = "") -> dict[str, Any]:
    """Nested settings under the dotted keys that users type."""
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        if isinstance(value, Mapping) and depth > 1:
            flat |= flatten(value, depth - 1, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat
