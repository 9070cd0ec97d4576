"""The questions of all of a source's files, each with its split and an id of its own."""

import posixpath
import re
from collections import Counter
from dataclasses import replace

from trainshed.errors import InputError, some_of
from trainshed.events import Caution, emit
from trainshed.formats.rows import LISTS, is_table
from trainshed.formats.split_names import split_named_in
from trainshed.qa.questions import ANSWERED, ASKED, Question, read_questions, written_splits
from trainshed.qa.settings import Data
from trainshed.sources.fetch import Files
from trainshed.splits import check_given_splits, report_reading

# Hugging Face's notes on a data set, and Kaggle's sample of an entry.
NOT_DATA = re.compile(r"(^|/)(dataset_(infos?|dict)|state)\.json$|submission", re.IGNORECASE)


def gather_questions(files: Files, data: Data) -> list[Question]:
    names = list(files.digests)
    if len(names) != 1:
        names = list(filter(could_hold_questions, names))
    if not names:
        raise InputError(
            f"{files.origin} holds no file of questions, only {some_of(files.digests) or 'nothing'}. "
            "Give JSON, JSON Lines, Parquet, CSV or a workbook."
        )
    shared = len(posixpath.commonpath(names))  # A folder that all lie in tells none apart.
    questions, split_by = [], set()
    for name in names:
        of_file = split_named_in(name[shared:])  # None for a lone file, which is all that there is to split.
        columns = replace(ANSWERED, given=data.columns)
        if of_file in ("val", "test"):  # It may have no answers, and is then left out.
            columns = replace(columns, required=ASKED.required)
        read = read_questions(files.root / name, name, data.max_passage_chars, columns, data.limits)
        written, used = written_splits(read, name, columns)
        for question, split in zip(read, written, strict=True):
            questions.append(replace(question, split=split or question.split or of_file, other_cells=None))
        split_by.add(f"the column {some_of(used)}" if used else "name")
        if data.columns.get("split") and not (used or of_file) and files.setting == "data.source":
            raise columns.missing("split", read[0].other_cells or (), name)
    # A file such as all.json may repeat the questions of the splits.
    repeated = {each.digest for each in questions if each.split} if len(names) > 1 else set()
    questions = [each for each in questions if each.split or not repeated or each.digest not in repeated]
    questions = _with_ids(_merged(_labelled_splits(questions)))
    given = "".join(f", the {role} in {column}" for role, column in data.columns.items() if column)
    found = f"{len(questions):,} questions in {some_of(names)}{given}"
    splits = (question.split for question in questions)
    report_reading(files.setting, found, splits, " and ".join(sorted(split_by)))
    unread = (name for name in files.digests if name.lower().endswith(LISTS) and name not in names)
    check_given_splits(files.origin, {question.split for question in questions}, unread, data)
    return questions


def could_hold_questions(name: str) -> bool:
    return is_table(name) and not NOT_DATA.search(name)


def _labelled_splits(questions: list[Question]) -> list[Question]:
    """Leave out a held-out split in which no question has an answer, as a contest's test split has none."""
    answered = {question.split for question in questions if question.answers}
    unlabelled = {question.split for question in questions}.intersection(["val", "test"]) - answered
    if not (answered and unlabelled):
        return questions
    emit(Caution(f"Splits with no answers, which are left out: {some_of(sorted(map(str, unlabelled)))}."))
    return [question for question in questions if question.split not in unlabelled]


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
