"""Lengths of time, as people read and type them."""

import re
from datetime import timedelta

UNITS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
WORDS = {"second": "s", "minute": "min", "hour": "h", "day": "d", "week": "w"}


def read_duration(typed: str) -> timedelta | None:
    """Such as 6h or 30 days."""
    parts = re.fullmatch(r"(\d{1,7}(?:\.\d+)?) ?([a-z]+)", typed.strip().lower())
    unit = parts and WORDS.get(parts[2].removesuffix("s"), parts[2])
    return timedelta(seconds=float(parts[1]) * UNITS[unit]) if parts and unit in UNITS else None


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 3600 else f"{seconds / 3600:.1f} h"
