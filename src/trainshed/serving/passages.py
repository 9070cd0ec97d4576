"""How long a passage may be, and how many are worked on at once."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator

MAX_PASSAGE_CHARS = 5_000_000  # War and Peace has about three million.
VARIABLE = "TRAINSHED_MAX_PASSAGE_CHARS"
CHARACTERS_AT_ONCE = 2**18  # A tokenizer needs a hundred bytes or more for each.
CHARACTERS_A_QUESTION = 64  # Even an empty one takes some room.

JOINER = "\u200d"  # Makes one emoji of two.
# Skin tones, the tags of regions' flags, and the vowels and finals of decomposed Korean syllables.
ATTACHED = re.compile("[\u200d\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f\u1160-\u11ff]")
FLAG_LETTERS = "".join(map(chr, range(0x1F1E6, 0x1F200)))  # Two make a flag.
FURTHEST_BACK = 64  # Real text has no longer run of marks or flags, and other text must not be slow.


def limit_for_answering(trained_with: int) -> int:
    given = os.environ.get(VARIABLE) or str(trained_with)
    if not given.isdecimal() or not int(given):
        raise ValueError(f"{VARIABLE}={given} should be a whole number above 0.")
    return int(given)


def excess(question: str, context: str, limit: int) -> str:
    """What follows a row's name if it is too long, and else nothing."""
    for part, text in (("passage", context), ("question", question)):
        if len(text) > limit:
            return (
                f"has a {part} of {len(text):,} characters, past data.max_passage_chars={limit}. "
                f"Split it, or raise that limit; for a registered model, set {VARIABLE}."
            )
    return ""


def at_once(questions: Iterable[str], contexts: Iterable[str]) -> Iterator[slice]:
    """By characters and not by count: each question about a book has all of the book's windows."""
    pairs = zip(questions, contexts, strict=True)
    sizes = (CHARACTERS_A_QUESTION + len(question) + len(context) for question, context in pairs)
    return runs(sizes, CHARACTERS_AT_ONCE)


def runs(sizes: Iterable[int], most: int) -> Iterator[slice]:
    """Neighbours whose sizes add up to at most `most`, or one alone that is larger."""
    start = stop = total = 0
    for size in sizes:
        if total + size > most and stop > start:
            yield slice(start, stop)
            start, total = stop, 0
        stop, total = stop + 1, total + size
    if stop:
        yield slice(start, stop)


def is_inside_a_character(text: str, place: int) -> bool:
    if not 0 < place < len(text) or text[place].isascii() or text[place - 1].isspace():
        return False
    if text[place] in FLAG_LETTERS:
        before = text[max(0, place - FURTHEST_BACK) : place]
        return (len(before) - len(before.rstrip(FLAG_LETTERS))) % 2 == 1
    return _is_attached(text[place]) or text[place - 1] == JOINER


def base_before(text: str, place: int) -> str:
    """The letter that ends at this place, without its accents."""
    for at in range(place - 1, max(-1, place - FURTHEST_BACK), -1):
        if not _is_attached(text[at]):
            return text[at]
    return ""


def _is_attached(character: str) -> bool:
    return unicodedata.category(character).startswith("M") or bool(ATTACHED.match(character))
