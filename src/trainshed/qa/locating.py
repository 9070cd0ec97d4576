"""Finds each answer in its passage, and leaves out the questions that cannot be used."""

import re
from collections import defaultdict
from dataclasses import replace
from unicodedata import normalize

from trainshed.errors import InputError, some_of
from trainshed.events import Caution, emit
from trainshed.qa.questions import Answer, Question

LEFT_OUT = {
    "blank": "no question or no passage",
    "absent": "an answer that is not in their passage",
    "ambiguous": "an answer_start that misses an answer which occurs more than once",
}
# Editors put one for another: apostrophes, quotation marks, and dashes.
LOOKALIKES = ("'\u2018\u2019", '"\u201c\u201d', "-\u2013\u2014")
KEPT = {
    "mended": "had an answer_start that missed the answer. It was mended, since the text occurs once",
    "first": "have no answer_start and an answer that occurs more than once. The first is taken",
    "unanswered": "have an empty answer, and count as unanswerable. Delete any that are merely unlabelled",
}


def locate_answers(questions: list[Question]) -> tuple[list[Question], list[dict[str, str]]]:
    """The usable questions, each with a right offset in its first answer, and a table of the others."""
    usable, left_out = [], []
    named: dict[str, list[str]] = defaultdict(list)
    for question in questions:
        answers, finding = _locate_any(question)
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
            usable.append(replace(question, answers=answers))
    losses = [
        f"{len(named[finding]):,} question(s) have {cause}, and are left out: {some_of(named[finding], 5)}."
        for finding, cause in LEFT_OUT.items()
        if named[finding]
    ]
    if (left_out or named["unanswered"]) and not any(question.answers for question in usable):
        raise InputError(
            f"No question has an answer that is a piece of its passage. {' '.join(losses)}".strip()
        )
    for text in losses:
        emit(Caution(text))
    for finding, cause in KEPT.items():
        if named[finding]:
            emit(Caution(f"{len(named[finding]):,} question(s) {cause}: {some_of(named[finding], 5)}."))
    return usable, left_out


def _locate_any(question: Question) -> tuple[tuple[Answer, ...], str]:
    if not question.text or not question.context.strip():
        return (), "blank"
    if not question.answers:
        return (), "unanswered" if question.is_blank else "right"
    findings = []
    for answer in question.answers:
        found, finding = _locate(answer, question.context)
        if found:
            return (found, *(other for other in question.answers if other is not answer)), finding
        findings.append(finding)
    return (), findings[0]


def _locate(answer: Answer, context: str) -> tuple[Answer | None, str]:
    if answer.start is not None and answer.start >= 0 and context.startswith(answer.text, answer.start):
        return answer, "right"
    places = _occurrences(answer.text, context)
    if not places:
        return None, "absent"
    if answer.start is None:
        return places[0], "first" if len(places) > 1 else "right"
    if there := [place for place in places if place.start == answer.start]:
        return there[0], "right"
    return (None, "ambiguous") if len(places) > 1 else (places[0], "mended")


def _occurrences(text: str, context: str) -> list[Answer]:
    """Whole words come before parts of words, and the typed case before any other."""
    spaced = r"\s+".join("".join(map(_as_typed, word)) for word in normalize("NFC", text).split())
    whole = rf"(?<!\w){spaced}(?!\w)"
    for pattern in (whole, f"(?i){whole}", spaced):
        if found := [Answer(match[0], match.start()) for match in re.finditer(pattern, context)]:
            return found
    return []


def _as_typed(character: str) -> str:
    forms = next((list(group) for group in LOOKALIKES if character in group), [character])
    return f"(?:{'|'.join(map(re.escape, dict.fromkeys([*forms, normalize('NFD', character)])))})"
