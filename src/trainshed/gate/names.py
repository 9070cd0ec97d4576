"""What a registered model may be called, in any script."""

import re
import unicodedata

from trainshed.cache.digests import digest_of

# These occur inside words: the joiners of Persian and of India's scripts, the middle dots of Japanese and
# Catalan, Hebrew's hyphen and abbreviation marks, Tibetan's syllable mark, and Japanese's space.
WORD_SIGNS = "\u200c\u200d\u30fb\u00b7\u05be\u05f3\u05f4\u0f0b\u3000"
MAX_NAME_LENGTH = 200
MAX_FILE_NAME_BYTES = 230  # File systems allow 255, and a version and an ending follow.


def normalize_name(name: str) -> str:
    """Compose a name's accents, so that it is the same whether it was typed on macOS or on Linux."""
    return unicodedata.normalize("NFC", name)


def is_valid_name(name: str) -> bool:
    is_trimmed = name == name.strip() and name[:1] not in WORD_SIGNS
    return (
        is_trimmed
        and len(name) <= MAX_NAME_LENGTH
        and bool(re.fullmatch(r"\w([\w .-]*\w)?", _as_letters(name)))
    )


def fits_in_a_uri(name: str) -> bool:
    """Return whether a name works in models:/NAME and in MLflow's search. Other tools' names may not."""
    return bool(re.fullmatch(r"[\w .-]+", _as_letters(name)))


def file_stem(name: str, version: int) -> str:
    """Return NAME-VERSION. A name that is too long for a file ends in its digest."""
    if len(name.encode()) > MAX_FILE_NAME_BYTES:
        name = f"{name[:50]}~{digest_of(name)[:16]}"
    return f"{name}-{version}"


def _as_letters(name: str) -> str:
    """Replace what is part of a word, but not to Python's `\\w`: Hindi's vowel signs, for one."""
    return "".join(
        "a" if each in WORD_SIGNS or unicodedata.category(each)[0] == "M" else each for each in name
    )
