"""The questions of all of a source's files, each with its split and an id of its own."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import PurePosixPath

from trainshed.errors import InputError, some_of
from trainshed.events import Caution, emit
from trainshed.formats.rows import SUFFIXES
from trainshed.formats.split_names import split_named_in
from trainshed.qa.questions import Question, read_questions
from trainshed.sources.fetch import Files

NOT_DATA = {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"}  # Hugging Face's.


def gather_questions(files: Files, longest: int) -> list[Question]:
    names = list(files.digests)
    if len(names) != 1:
        names = list(filter(could_hold_questions, names))
    if not names:
        raise InputError(
            f"{files.origin} holds no file of questions. Give JSON, JSON Lines, Parquet or CSV; "
            "save a spreadsheet as CSV UTF-8."
        )
    questions = []
    for name in names:
        # A lone file is all that there is to split, whatever it is called.
        split = split_named_in(name) if len(names) > 1 else None
        read = read_questions(files.root / name, name, longest=longest)
        questions += [replace(question, split=split) for question in read] if split else read
    return _with_ids(_merged(questions))


def could_hold_questions(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and PurePosixPath(name).name not in NOT_DATA


def with_distinct_ids(questions: list[Question]) -> list[Question]:
    """The official format holds one prediction for each id."""
    seen: Counter[str] = Counter()
    given, distinct = {question.id for question in questions}, []
    for question in questions:
        seen[question.id] += 1
        while seen[question.id] > 1 and f"{question.id}#{seen[question.id]}" in given:
            seen[question.id] += 1
        count = seen[question.id]
        distinct.append(replace(question, id=f"{question.id}#{count}") if count > 1 else question)
    if shared := [name for name, count in seen.items() if count > 1]:
        emit(
            Caution(f"Several test questions have the id {some_of(shared)}. The later ones end in #2, #3...")
        )
    return distinct


def _merged(questions: list[Question]) -> list[Question]:
    """A table gives a question's second answer on a row of its own."""
    by_identity: dict[object, Question] = {}
    for question in questions:
        identity = question.id, question.text, question.context, question.split
        if earlier := by_identity.get(identity):
            question = replace(earlier, answers=tuple(dict.fromkeys(earlier.answers + question.answers)))
        by_identity[identity] = question
    return list(by_identity.values())


def _with_ids(questions: list[Question]) -> list[Question]:
    return [
        question if question.id else replace(question, id=_short(question.where)) for question in questions
    ]


def _short(where: str) -> str:
    """q.csv:14 for its line 14."""
    return re.sub(r", [a-z]+ (\d+(?:,\d{3})*)", lambda place: f":{place[1].replace(',', '')}", where)
