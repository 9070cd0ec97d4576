"""The ways in which labelling tools count `answer_start`, and which of them a file uses."""

from collections.abc import Callable
from functools import partial
from typing import Literal
from unicodedata import normalize

from trainshed.qa.questions import Question

Counting = Callable[[str, int], int]  # From a passage and an offset to the place in Python's characters.
CHARACTERS = "characters"


def _encoded(encoding: str, width: int, context: str, start: int) -> int:
    before = context[:start].encode(encoding, "replace")[: start * width]
    return len(before.decode(encoding, "ignore"))


def _with_crlf(context: str, start: int) -> int:
    """A table's line ends are read as one character."""
    return start if "\r" in context else start - context[:start].replace("\n", "\r\n")[:start].count("\r")


def _normalised(counted: Literal["NFC", "NFD"], context: str, start: int) -> int:
    return len(normalize("NFD" if counted == "NFC" else "NFC", normalize(counted, context)[:start]))


COUNTINGS: dict[str, Counting] = {
    CHARACTERS: lambda context, start: start,
    "UTF-16 units, as JavaScript does": partial(_encoded, "utf-16-le", 2),
    "UTF-8 bytes": partial(_encoded, "utf-8", 1),
    "a line end as two characters": _with_crlf,
    "an accented letter as one character": partial(_normalised, "NFC"),
    "an accent as a character of its own": partial(_normalised, "NFD"),
    "from the passage's first word": lambda context, start: start + len(context) - len(context.lstrip()),
}


def likeliest_first(questions: list[Question]) -> list[str]:
    """By how many offsets each explains, since one offset may hit a repeated word in two of them."""
    given = [
        (question.context, answer.text, answer.start)
        for question in questions
        for answer in question.answers[:1]
        if answer.start is not None and answer.start >= 0
    ]

    def misses(name: str) -> int:
        place = COUNTINGS[name]
        return sum(not context.startswith(text, place(context, start)) for context, text, start in given)

    return sorted(COUNTINGS, key=misses) if misses(CHARACTERS) else list(COUNTINGS)
