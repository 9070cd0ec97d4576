"""Finds each answer in its passage, and leaves out the questions that cannot be used."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Literal
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from trainshed.errors import InputError, list_some
from trainshed.events import Note, emit, warn
from trainshed.problems.qa.metrics import is_unspaced
from trainshed.problems.qa.prepared import Answer, Question
from trainshed.serving.passages import base_before, is_inside_a_character

Counting = Callable[[str, int], int]  # From a passage and an offset to the place in Python's characters.
CHARACTERS = "characters"

# Editors put one for another: apostrophes, quotation marks, and dashes.
LOOKALIKES = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")
TURKISH = str.maketrans("\u0130\u0131", "ii")  # Case folding leaves these apart from i.
# How Korean's particles, its copula and its verbs "do" and "become" begin. No space comes before them.
KOREAN_ENDINGS = re.compile(
    "[은는이가을를의에엔와과도만로으께라란랑나며든야요였인일임입들뿐씩쯤님씨측하한할함합해했되된될됐됩다]"
    "|부터|까지|처럼|보다|마다|조차|마저|밖에|대로|같이|끼리|서(?!\\w)|여(?!\\w)"
)
IN_A_NUMBER = re.compile(r"\d(\.\d|,\d{3}(?!\d))")  # As in 3.5 and 1,024.
FURTHER_SPACE = re.compile(r"(?<=\s)\s")
MOST_OVERLAPPING = 64  # A text that repeats itself would else be compared at every place.

LEFT_OUT = {
    "blank": "no question or no passage",
    "absent": "an answer that is not in their passage",
    "inside": "an answer that is in their passage only as a part of another word",
    "ambiguous": "an answer_start that misses an answer which occurs more than once",
}
KEPT = {
    "mended": "had an answer_start that missed the answer. It was mended, since the text occurs once",
    "first": "have no answer_start and an answer that occurs more than once. The first is taken",
    "unanswered": "have an empty answer, and count as unanswerable. Delete any that are merely unlabelled",
}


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


def occurrences(text: str, context: str) -> list[Answer]:
    """Find the text as whole words, in the typed case if it occurs so. Last, a suffix may follow it."""
    for any_case, with_suffix in ((False, False), (True, False), (False, True), (True, True)):
        found: list[Answer] = []
        free_from = 0
        for start, end in _matches(text, context, any_case):
            ends_well = not _is_inside_a_word(context, end) or (
                with_suffix and _begins_a_suffix(context, end)
            )
            if start >= free_from and ends_well and not _is_inside_a_word(context, start):
                found.append(Answer(context[start:end], start))
                free_from = end
        if found:
            return found
    # pandas writes whole numbers with a decimal point as soon as one of the column is missing.
    return occurrences(text[:-2], context) if re.fullmatch(r"-?\d+\.0", text) else []


def _matches(text: str, context: str, any_case: bool) -> Iterator[tuple[int, int]]:
    (wanted, _), (plain, origins) = _plain(text, any_case), _plain(context, any_case)
    at = plain.find(wanted)
    while at >= 0:
        if min(start := origins.item(at), end := origins.item(at + len(wanted))) >= 0:
            yield start, end
        at = plain.find(wanted, at + 1 + len(wanted) // MOST_OVERLAPPING)


@functools.lru_cache(4)  # The questions about a passage follow each other.
def _plain(text: str, any_case: bool) -> tuple[str, NDArray[np.int64]]:
    """In one spelling, and where each of its places is in `text`: -1 for one inside a character."""
    pieces = list(map(_in_any_case if any_case else _in_its_case, text))
    for space in FURTHER_SPACE.finditer(text):
        pieces[space.start()] = ""
    sizes = np.fromiter(map(len, pieces), np.int64, len(pieces))
    origins, kept = np.full(sizes.sum() + 1, -1), np.flatnonzero(sizes)
    origins[(sizes.cumsum() - sizes)[kept]], origins[-1] = kept, len(text)
    return normalize("NFD", "".join(pieces)), origins  # Only the order of accents is left to change.


@functools.cache
def _in_its_case(character: str) -> str:
    return " " if character.isspace() else normalize("NFD", character).translate(LOOKALIKES)


@functools.cache
def _in_any_case(character: str) -> str:
    return normalize("NFD", _in_its_case(character.translate(TURKISH)).casefold())


def _is_inside_a_word(text: str, place: int) -> bool:
    return (
        is_inside_a_character(text, place)
        or (_is_of_a_word(text[place : place + 1]) and _is_of_a_word(base_before(text, place)))
        or any(IN_A_NUMBER.match(text, at) for at in (place - 2, place - 1) if at >= 0)
    )


def _begins_a_suffix(text: str, place: int) -> bool:
    """Whether a unit follows a number here, as in 550kg, or a Korean particle follows a word."""
    if is_inside_a_character(text, place):
        return False
    after = normalize("NFC", text[place : place + 8])
    return bool(KOREAN_ENDINGS.match(after)) or (text[place - 1].isdecimal() and after[0].isalpha())


@functools.cache
def _is_of_a_word(character: str) -> bool:
    """In a script with no spaces, a word may end after any letter."""
    return (character.isalnum() or character == "_") and not is_unspaced(character)


def locate_answers(questions: list[Question]) -> tuple[list[Question], list[dict[str, str]]]:
    """The usable questions, each with a right offset in its first answer, and a table of the others."""
    usable, left_out, countings = [], [], likeliest_first(questions)
    named: dict[str, list[str]] = defaultdict(list)
    for question in questions:
        answers, finding = _locate_any(question, countings)
        named[finding].append(question.id)
        if finding in LEFT_OUT:
            left_out.append(
                {
                    "id": question.id,
                    "where": question.where,
                    "question": question.text,
                    "answer": " | ".join(answer.text for answer in question.answers),
                    "cause": f"It has {LEFT_OUT[finding]}.",
                }
            )
        else:
            usable.append(question if answers == question.answers else replace(question, answers=answers))
    losses = [
        f"{len(named[finding]):,} question(s) have {cause}, and are left out: {list_some(named[finding], 5)}."
        for finding, cause in LEFT_OUT.items()
        if named[finding]
    ]
    if (left_out or named["unanswered"]) and not any(question.answers for question in usable):
        raise InputError(
            f"No question has an answer that is a piece of its passage. {' '.join(losses)}".strip()
        )
    for text in losses:
        warn(text)
    for finding, cause in KEPT.items():
        if named[finding]:
            warn(f"{len(named[finding]):,} question(s) {cause}: {list_some(named[finding], 5)}.")
    for counting in filter(named.get, countings):
        emit(Note(f"{len(named[counting]):,} answer_start(s) count {counting}, and are converted"))
    return usable, left_out


def _locate_any(question: Question, countings: list[str]) -> tuple[tuple[Answer, ...], str]:
    if not question.text or not question.context.strip():
        return (), "blank"
    if not question.answers:
        return (), "unanswered" if question.is_blank else "right"
    findings = []
    for answer in question.answers:
        found, finding = _locate(answer, question.context, countings)
        if found:
            return (found, *(other for other in question.answers if other is not answer)), finding
        findings.append(finding)
    return (), findings[0]


def _locate(answer: Answer, context: str, countings: list[str]) -> tuple[Answer | None, str]:
    meant: dict[int, str] = {}  # The places that the offset may stand for, the likeliest first.
    if answer.start is not None and answer.start >= 0:
        for counting in countings:
            place = COUNTINGS[counting](context, answer.start)
            finding = meant.setdefault(place, "right" if place == answer.start else counting)
            if context.startswith(answer.text, place):
                return Answer(answer.text, place), finding
    places = occurrences(answer.text, context)
    if not places:
        return None, "inside" if answer.text in context else "absent"
    if answer.start is None:
        return places[0], "first" if len(places) > 1 else "right"
    by_start = {found.start: found for found in places}
    for place, finding in meant.items():
        if place in by_start:
            return by_start[place], finding
    return (None, "ambiguous") if len(places) > 1 else (places[0], "mended")
