"""The errors that are shown as one message with no traceback, and helpers for wording them."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """The config or the data is wrong, so trying again cannot help. Exit status 2."""


class RunError(Exception):
    """The run failed for a known reason that is not its input. Exit status 1."""


class Outage(RunError):
    """A service is down or a disk is full, so any other task or trial would fail too."""


class Pruned(Exception):
    """Raised by a listener to stop the trial that it is watching. The worker stays warm."""


def nearest(wrong: str, valid: Iterable[str]) -> str | None:
    """Return the name that was probably meant: its initials (lr for learning_rate), or a close spelling."""
    names = sorted(valid)
    initials = "".join(word[:1] for word in wrong.lower().split("_"))
    if initials in names:
        return initials
    return next(iter(difflib.get_close_matches(wrong.lower(), names, n=1)), None)


def suggest(wrong: str, valid: Iterable[str], prefix: str = "", otherwise: str = "") -> str:
    """Return a sentence that offers the nearest valid name, or else all of them and `otherwise`.

    The `prefix` is shown before each name but not compared, since it would make any name seem near.
    """
    names = sorted(valid)
    if meant := nearest(wrong, names):
        return f"Did you mean {prefix}{meant}?"
    choices = f"Choose from: {', '.join(prefix + name for name in names)}." if names else "There are none."
    return f"{choices} {otherwise}".rstrip()


def list_some(names: Iterable[str], limit: int = 3, separator: str = ", ") -> str:
    """Join the first few names, and say how many more there are."""
    listed = list(names)
    rest = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return separator.join(listed[:limit]) + rest
