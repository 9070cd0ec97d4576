"""Finds each answer in its passage, and leaves out the questions that cannot be used."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Literal
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from trainshed.errors import InputError, list_some
from trainshed.events import Note, emit, warn
from trainshed.problems.qa.metrics import is_unspaced
from trainshed.problems.qa.prepared import Answer, Question
from trainshed.serving.passages import base_before, is_inside_a_character

OffsetConverter = Callable[[str, int], int]  # From a passage and a file's offset to a string index.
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
REPEATED_SPACE = re.compile(r"(?<=\s)\s")
MAX_OVERLAPS = 64  # A text that repeats itself would else be compared at every place.

# The outcomes of locating an answer that the user is warned about.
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


def _from_code_units(encoding: str, width: int, context: str, start: int) -> int:
    before = context[:start].encode(encoding, "replace")[: start * width]
    return len(before.decode(encoding, "ignore"))


def _from_crlf(context: str, start: int) -> int:
    """Convert an offset that counted a line end as two characters, where the reader has made it one."""
    return start if "\r" in context else start - context[:start].replace("\n", "\r\n")[:start].count("\r")


def _from_normal_form(counted: Literal["NFC", "NFD"], context: str, start: int) -> int:
    return len(normalize("NFD" if counted == "NFC" else "NFC", normalize(counted, context)[:start]))


# The ways in which tools count answer_start. Each name completes a note to the user.
CONVENTIONS: dict[str, OffsetConverter] = {
    CHARACTERS: lambda context, start: start,
    "UTF-16 units, as JavaScript does": functools.partial(_from_code_units, "utf-16-le", 2),
    "UTF-8 bytes": functools.partial(_from_code_units, "utf-8", 1),
    "a line end as two characters": _from_crlf,
    "an accented letter as one character": functools.partial(_from_normal_form, "NFC"),
    "an accent as a character of its own": functools.partial(_from_normal_form, "NFD"),
    "from the passage's first word": lambda context, start: start + len(context) - len(context.lstrip()),
}


def locate_answers(questions: list[Question]) -> tuple[list[Question], list[dict[str, str]]]:
    """Return the usable questions, each with its first answer located, and a table of the others."""
    usable, left_out, conventions = [], [], _rank_conventions(questions)
    ids: dict[str, list[str]] = defaultdict(list)
    for question in questions:
        answers, outcome = _locate_any(question, conventions)
        ids[outcome].append(question.id)
        if outcome in LEFT_OUT:
            left_out.append(
                {
                    "id": question.id,
                    "where": question.where,
                    "question": question.text,
                    "answer": " | ".join(answer.text for answer in question.answers),
                    "cause": f"It has {LEFT_OUT[outcome]}.",
                }
            )
        else:
            usable.append(question if answers == question.answers else replace(question, answers=answers))
    warnings = [
        f"{len(ids[outcome]):,} question(s) have {cause}, and are left out: {list_some(ids[outcome], 5)}."
        for outcome, cause in LEFT_OUT.items()
        if ids[outcome]
    ]
    if (left_out or ids["unanswered"]) and not any(question.answers for question in usable):
        raise InputError(
            f"No question has an answer that is a piece of its passage. {' '.join(warnings)}".strip()
        )
    for text in warnings:
        warn(text)
    for outcome, cause in KEPT.items():
        if ids[outcome]:
            warn(f"{len(ids[outcome]):,} question(s) {cause}: {list_some(ids[outcome], 5)}.")
    for convention in filter(ids.get, conventions):
        emit(Note(f"{len(ids[convention]):,} answer_start(s) count {convention}, and are converted"))
    return usable, left_out


def find_occurrences(text: str, context: str) -> list[Answer]:
    """Find the text as whole words: in its own case if possible, else in any, and last with a suffix."""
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
    return find_occurrences(text[:-2], context) if re.fullmatch(r"-?\d+\.0", text) else []


def _rank_conventions(questions: list[Question]) -> list[str]:
    """Sort the conventions by how many offsets each explains: one offset may hit a repeated word in two."""
    given = [
        (question.context, answer.text, answer.start)
        for question in questions
        for answer in question.answers[:1]
        if answer.start is not None and answer.start >= 0
    ]

    def misses(name: str) -> int:
        convert = CONVENTIONS[name]
        return sum(not context.startswith(text, convert(context, start)) for context, text, start in given)

    return sorted(CONVENTIONS, key=misses) if misses(CHARACTERS) else list(CONVENTIONS)


def _locate_any(question: Question, conventions: list[str]) -> tuple[tuple[Answer, ...], str]:
    """Return the answers, with the first that can be located in front, and the outcome."""
    if not question.text or not question.context.strip():
        return (), "blank"
    if not question.answers:
        return (), "unanswered" if question.is_blank else "right"
    outcomes = []
    for answer in question.answers:
        found, outcome = _locate(answer, question.context, conventions)
        if found:
            return (found, *(other for other in question.answers if other is not answer)), outcome
        outcomes.append(outcome)
    return (), outcomes[0]


def _locate(answer: Answer, context: str, conventions: list[str]) -> tuple[Answer | None, str]:
    candidates: dict[int, str] = {}  # The places that the offset may stand for, the likeliest first.
    if answer.start is not None and answer.start >= 0:
        for convention in conventions:
            index = CONVENTIONS[convention](context, answer.start)
            outcome = candidates.setdefault(index, "right" if index == answer.start else convention)
            if context.startswith(answer.text, index):
                return Answer(answer.text, index), outcome
    matches = find_occurrences(answer.text, context)
    if not matches:
        return None, "inside" if answer.text in context else "absent"
    if answer.start is None:
        return matches[0], "first" if len(matches) > 1 else "right"
    by_start = {found.start: found for found in matches}
    for index, outcome in candidates.items():
        if index in by_start:
            return by_start[index], outcome
    return (None, "ambiguous") if len(matches) > 1 else (matches[0], "mended")


def _matches(text: str, context: str, any_case: bool) -> Iterator[tuple[int, int]]:
    (wanted, _), (plain, origins) = _fold(text, any_case), _fold(context, any_case)
    at = plain.find(wanted)
    while at >= 0:
        if min(start := origins.item(at), end := origins.item(at + len(wanted))) >= 0:
            yield start, end
        at = plain.find(wanted, at + 1 + len(wanted) // MAX_OVERLAPS)


@functools.lru_cache(4)  # The questions about a passage follow each other.
def _fold(text: str, any_case: bool) -> tuple[str, NDArray[np.int64]]:
    """Return the text in one spelling, and each position's index in `text`, or -1 inside a character."""
    pieces = list(map(_fold_character_and_case if any_case else _fold_character, text))
    for space in REPEATED_SPACE.finditer(text):
        pieces[space.start()] = ""
    sizes = np.fromiter(map(len, pieces), np.int64, len(pieces))
    origins, kept = np.full(sizes.sum() + 1, -1), np.flatnonzero(sizes)
    origins[(sizes.cumsum() - sizes)[kept]], origins[-1] = kept, len(text)
    return normalize("NFD", "".join(pieces)), origins  # Only the order of accents is left to change.


@functools.cache
def _fold_character(character: str) -> str:
    return " " if character.isspace() else normalize("NFD", character).translate(LOOKALIKES)


@functools.cache
def _fold_character_and_case(character: str) -> str:
    return normalize("NFD", _fold_character(character.translate(TURKISH)).casefold())


def _is_inside_a_word(text: str, index: int) -> bool:
    return (
        is_inside_a_character(text, index)
        or (_is_word_character(text[index : index + 1]) and _is_word_character(base_before(text, index)))
        or any(IN_A_NUMBER.match(text, at) for at in (index - 2, index - 1) if at >= 0)
    )


def _begins_a_suffix(text: str, index: int) -> bool:
    """Whether a unit follows a number here, as in 550kg, or a Korean particle follows a word."""
    if is_inside_a_character(text, index):
        return False
    after = normalize("NFC", text[index : index + 8])
    return bool(KOREAN_ENDINGS.match(after)) or (text[index - 1].isdecimal() and after[0].isalpha())


@functools.cache
def _is_word_character(character: str) -> bool:
    """Leave out scripts with no spaces, in which a word may end after any letter."""
    return (character.isalnum() or character == "_") and not is_unspaced(character)
