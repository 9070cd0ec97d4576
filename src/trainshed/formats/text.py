"""Users' text files."""

from pathlib import Path

from trainshed.errors import InputError


def read_text(path: Path, name: str) -> str:
    """Without a byte-order mark, and with plain line ends."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{name} is not UTF-8 text (line {line:,}). Save it as UTF-8; Excel calls that CSV UTF-8."
        ) from None
    if "\0" in text[:4]:
        raise InputError(f"{name} is not UTF-8 text. Save it as UTF-8; Excel calls that CSV UTF-8.")
    return text
