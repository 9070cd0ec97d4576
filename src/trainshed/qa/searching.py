"""Finds a text in a passage however an editor spelt it, in a time that grows as the passage does."""

import functools
import re
from collections.abc import Iterator
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from trainshed.qa.questions import Answer
from trainshed.qa.scripts import is_unspaced
from trainshed.qa.standalone.characters import base_before, is_inside_a_character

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
