"""The failures that are explained in one message, with no traceback."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """The config or the data is wrong, so trying again cannot help. Exit status 2."""


class RunError(Exception):
    """The run failed for a known reason that is not its input. Exit status 1."""


def suggest(wrong: str, valid: Iterable[str], prefix: str = "") -> str:
    """A sentence that offers the nearest valid name, or all of them when none is near.

    A `prefix` that all share is kept out of the comparison, where it would make any name seem near.
    """
    names = sorted(valid)
    abbreviated = [name for name in names if name == "".join(word[:1] for word in wrong.lower().split("_"))]
    if nearest := abbreviated or difflib.get_close_matches(wrong.lower(), names, n=1):
        return f"Did you mean {prefix}{nearest[0]}?"
    return f"Choose from: {', '.join(prefix + name for name in names)}." if names else "There are none."


def some_of(names: Iterable[str], most: int = 3) -> str:
    """The first few names, and how many more there are."""
    listed = list(names)
    rest = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest
