"""The failures that are explained in one message, with no traceback."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """The config or the data is wrong, so trying again cannot help. Exit status 2."""


class RunError(Exception):
    """The run failed for a known reason that is not its input. Exit status 1."""


class Outage(RunError):
    """A service is away or a disk is full, which any other task or trial would meet too."""


class Pruned(Exception):
    """Raised by a listener, to give up the work that it hears of. The worker stays warm."""


def nearest(wrong: str, valid: Iterable[str]) -> str | None:
    """The name that was probably meant: its initials, as lr for learning_rate, or a close spelling."""
    names = sorted(valid)
    initials = "".join(word[:1] for word in wrong.lower().split("_"))
    if initials in names:
        return initials
    return next(iter(difflib.get_close_matches(wrong.lower(), names, n=1)), None)


def suggest(wrong: str, valid: Iterable[str], prefix: str = "", otherwise: str = "") -> str:
    """A sentence that offers the nearest valid name, or all of them and `otherwise` when none is near.

    A `prefix` that all share is kept out of the comparison, where it would make any name seem near.
    """
    names = sorted(valid)
    if meant := nearest(wrong, names):
        return f"Did you mean {prefix}{meant}?"
    choices = f"Choose from: {', '.join(prefix + name for name in names)}." if names else "There are none."
    return f"{choices} {otherwise}".rstrip()


def list_some(names: Iterable[str], most: int = 3, between: str = ", ") -> str:
    """The first few names, and how many more there are."""
    listed = list(names)
    rest = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return between.join(listed[:most]) + rest
