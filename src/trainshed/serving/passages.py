"""Helpers for passages of text: the length limit, chunking by size, and Unicode character boundaries."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator

MAX_PASSAGE_CHARS = 5_000_000  # War and Peace has about three million.
MAX_CHARS_VARIABLE = "TRAINSHED_MAX_PASSAGE_CHARS"
CHUNK_CHARS = 2**18  # A tokenizer needs a hundred bytes or more for each.
QUESTION_OVERHEAD_CHARS = 64  # Even an empty question takes some memory.

JOINER = "\u200d"  # Makes one emoji of two.
# Skin tones, the tags of regions' flags, and the vowels and finals of decomposed Korean syllables.
ATTACHED = re.compile("[\u200d\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f\u1160-\u11ff]")
FLAG_LETTERS = "".join(map(chr, range(0x1F1E6, 0x1F200)))  # Two make a flag.
MAX_LOOKBACK_CHARS = 64  # Real text has no longer run of accents or flags, and other text must not be slow.


def serving_max_chars(trained_with: int) -> int:
    """Return the limit on a passage's length: the environment's, or else the one from training."""
    given = os.environ.get(MAX_CHARS_VARIABLE) or str(trained_with)
    if not given.isdecimal() or not int(given):
        raise ValueError(f"{MAX_CHARS_VARIABLE}={given} should be a whole number above 0.")
    return int(given)


def length_fault(question: str, context: str, limit: int) -> str:
    """Say which text is too long, in words that follow a row's name. Return "" if both fit."""
    for part, text in (("passage", context), ("question", question)):
        if len(text) > limit:
            return (
                f"has a {part} of {len(text):,} characters, past data.max_passage_chars={limit}. "
                f"Split it, or raise that limit; for a registered model, set {MAX_CHARS_VARIABLE}."
            )
    return ""


def chunk_questions(questions: Iterable[str], contexts: Iterable[str]) -> Iterator[slice]:
    """Chunk questions by size, not by count: each question about a book has all of the book's windows."""
    pairs = zip(questions, contexts, strict=True)
    sizes = (QUESTION_OVERHEAD_CHARS + len(question) + len(context) for question, context in pairs)
    return chunk_by_size(sizes, CHUNK_CHARS)


def chunk_by_size(sizes: Iterable[int], max_size: int) -> Iterator[slice]:
    """Yield slices whose sizes add up to at most `max_size`. A larger item is a slice of its own."""
    start = stop = total = 0
    for size in sizes:
        if total + size > max_size and stop > start:
            yield slice(start, stop)
            start, total = stop, 0
        stop, total = stop + 1, total + size
    if stop:
        yield slice(start, stop)


def is_inside_a_character(text: str, index: int) -> bool:
    """Return whether a cut here would split an accented letter, an emoji or a flag."""
    if not 0 < index < len(text) or text[index].isascii() or text[index - 1].isspace():
        return False
    if text[index] in FLAG_LETTERS:
        before = text[max(0, index - MAX_LOOKBACK_CHARS) : index]
        return (len(before) - len(before.rstrip(FLAG_LETTERS))) % 2 == 1
    return _is_attached(text[index]) or text[index - 1] == JOINER


def base_before(text: str, index: int) -> str:
    """Return the letter that ends at this index, without its accents."""
    for at in range(index - 1, max(-1, index - MAX_LOOKBACK_CHARS), -1):
        if not _is_attached(text[at]):
            return text[at]
    return ""


def _is_attached(character: str) -> bool:
    return unicodedata.category(character).startswith("M") or bool(ATTACHED.match(character))
