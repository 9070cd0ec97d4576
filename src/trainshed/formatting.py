"""Formats text, tables and durations for the terminal and the UIs. Users' text is always escaped."""

import html
import json
import math
import re
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

TABLE_SUFFIX = ".table.json"
# Control characters, line separators, overrides of the writing direction, and bytes that are not UTF-8.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

SECONDS_PER_UNIT = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
UNIT_WORDS = {"second": "s", "minute": "min", "hour": "h", "day": "d", "week": "w"}


def printable(text: str) -> str:
    """Escape line breaks and whatever else a terminal would obey, the way Python does."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def markdown_text(text: str) -> str:
    """Escape the text so that Markdown shows it as it is."""
    # An underscore inside a word means nothing, and every metric's name has one.
    markup = r"[\\|`*\[~]|(?<![^\W_])_|_(?![^\W_])|^#|^[+-](?= )"
    return re.sub(markup, r"\\\g<0>", html.escape(printable(text), quote=False))


def markdown_code(text: str) -> str:
    return f"    {printable(text)}"


def markdown_table(rows: list[list[str]]) -> str:
    """Return the rows as a Markdown table. The first row holds the headings."""
    headings, *body = (list(map(markdown_text, row)) for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *body))


def write_table(report: Path, name: str, rows: list[dict[str, Any]]) -> None:
    """Write the rows into a task's report folder, as a table that MLflow's UI can show."""
    table = {"columns": list(rows[0]), "data": [list(row.values()) for row in rows]}
    (report / f"{name}{TABLE_SUFFIX}").write_text(json.dumps(table))


def parse_duration(typed: str) -> timedelta | None:
    """Parse text such as 6h or 30 days. Return None if it is not a duration."""
    parts = re.fullmatch(r"(\d{1,7}(?:\.\d+)?) ?([a-z]+)", typed.strip().lower())
    unit = parts and UNIT_WORDS.get(parts[2].removesuffix("s"), parts[2])
    return (
        timedelta(seconds=float(parts[1]) * SECONDS_PER_UNIT[unit])
        if parts and unit in SECONDS_PER_UNIT
        else None
    )


def format_duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 3600 else f"{seconds / 3600:.1f} h"


def flatten(tree: Mapping[str, Any], depth: float = math.inf, prefix: str = "") -> dict[str, Any]:
    """Return nested settings under the dotted keys that users type."""
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        if isinstance(value, Mapping) and depth > 1:
            flat |= flatten(value, depth - 1, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat
