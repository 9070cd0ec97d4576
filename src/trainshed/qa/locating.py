"""Finds each answer in its passage, and leaves out the questions that cannot be used."""

from collections import defaultdict
from dataclasses import replace

from trainshed.errors import InputError, some_of
from trainshed.events import Caution, Note, emit
from trainshed.qa.counting import COUNTINGS, likeliest_first
from trainshed.qa.questions import Answer, Question
from trainshed.qa.searching import occurrences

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
