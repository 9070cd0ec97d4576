"""Reads questions from SQuAD's nested JSON and from flat rows. Training and prediction both use it."""

import ast
import functools
import itertools
import json
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trainshed.errors import InputError, some_of
from trainshed.formats.rows import Columns
from trainshed.qa.documents import rows_of, unpacked
from trainshed.qa.standalone.lengths import MAX_PASSAGE_CHARS, excess
from trainshed.records import Split
from trainshed.store.digests import digest_of

NESTINGS = {"data": "item", "paragraphs": "paragraph", "qas": "question"}  # With what each is a list of.
ALSO_CALLED = {
    **dict.fromkeys(("passage", "paragraph", "contexts"), "context"),
    **dict.fromkeys(("answers", "answer_text", "answers_text"), "answer"),
    **dict.fromkeys(("answers_answer_start", "answer_starts"), "answer_start"),
    **dict.fromkeys(("qid", "question_id"), "id"),
    "questions": "question",
}
ASKED = Columns(("question", "context"), ("id", *NESTINGS), ALSO_CALLED)
ANSWERED = Columns(
    ("question", "context", "answer"),
    ("id", "title", "answer_start", "is_impossible", *NESTINGS),
    ALSO_CALLED,
)
ANSWER = Columns(("text",), ("answer_start",), {"answer": "text", "start": "answer_start"})


@dataclass(frozen=True)
class Answer:
    text: str
    start: int | None  # None where the file gives none, and -1 where it gives something that is no offset.


@dataclass(frozen=True)
class Question:
    id: str  # Empty where the file gives none.
    where: str
    text: str
    context: str
    title: str = ""
    answers: tuple[Answer, ...] = ()  # None at all: the passage does not answer it.
    is_blank: bool = False  # It has no answer, and the file does not say that this is meant.
    split: Split | None = None
    fault: str = ""  # Why it could not be read.

    @functools.cached_property
    def passage(self) -> str:
        return _passage_digest(self.context)

    @functools.cached_property
    def digest(self) -> str:
        return digest_of([self.text.split(), self.passage])

    @property
    def name(self) -> str:
        return f"{self.title}/{self.id}" if self.title else self.id


def read_questions(path: Path, name: str, longest: int = MAX_PASSAGE_CHARS) -> list[Question]:
    questions: list[Question] = []
    passages: dict[str, str] = {}  # Flat rows repeat theirs, and one copy will do.
    for question in each_question(path, name, ANSWERED, keep_faulty=False, longest=longest):
        first = passages.setdefault(question.context, question.context)
        questions.append(question if first is question.context else replace(question, context=first))
    return questions


def each_question(
    path: Path, name: str, columns: Columns, keep_faulty: bool, longest: int
) -> Iterator[Question]:
    question = None
    for row in rows_of(path, name, columns, keep_faulty):
        faulty = [Question("", row.where, "", "", fault=row.fault)]
        for question in faulty if row.fault else _unnest(row.value, {}, row.where, columns):
            if cause := excess(question.text, question.context, longest):
                question = Question(question.id, question.where, "", "", fault=f"{question.where} {cause}")
            if question.fault and not keep_faulty:
                raise InputError(question.fault)
            yield question
    if question is None:
        raise InputError(f"{name} holds no questions.")


def _unnest(
    value: Any, inherited: dict[str, Any], where: str, columns: Columns, item_of: str = "item"
) -> Iterator[Question]:
    value = unpacked(value)
    if isinstance(value, list):
        for number, item in enumerate(value, 1):
            value[number - 1] = None  # Else the whole document would be held beside its questions.
            yield from _unnest(item, inherited, f"{where}, {item_of} {number:,}", columns)
        return
    name = ""
    try:
        if not isinstance(value, dict):
            raise InputError(
                f"{where} should be an object with a question and a context, but is {value!r:.40}."
            )
        fields = inherited | columns.pick(value, where)
        for nesting, item_of in NESTINGS.items():
            if isinstance(inner := fields.pop(nesting, None), list):
                passed_on = {name: each for name, each in fields.items() if name in ("title", "context")}
                yield from _unnest(inner, passed_on, where, columns, item_of)
                return
        if isinstance(fields.get("question"), dict | list):
            raise InputError(f'{where} holds columns and not rows. In pandas, save it with orient="records".')
        name = _text(fields.get("id"), "id", where).strip()
        yield _question(name, fields, list(value), where, columns)
    except InputError as error:
        yield Question(name, where, "", "", fault=str(error))


def _question(name: str, fields: dict[str, Any], keys: list[str], where: str, columns: Columns) -> Question:
    is_impossible = str(fields.get("is_impossible")).strip().lower() in ("true", "1", "1.0", "yes")
    excused = {"answer"} if is_impossible else set()
    if missing := [each for each in columns.required if each not in fields.keys() | excused]:
        raise InputError(f"{where} has no {' or '.join(missing)}. It has: {some_of(keys, 8) or 'nothing'}.")
    given = fields.get("answer")
    answers = () if is_impossible else tuple(_answers(given, fields.get("answer_start"), where))
    return Question(
        id=name,
        where=where,
        text=_text(fields["question"], "question", where).strip(),
        context=_text(fields["context"], "context", where),
        title=_text(fields.get("title"), "title", where).strip(),
        answers=answers,
        is_blank=not (answers or is_impossible or isinstance(_unquoted(given, where), list | dict)),
    )


def _answers(given: Any, start: Any, where: str) -> Iterator[Answer]:
    given, start = _unquoted(unpacked(given), where), _unquoted(start, where)
    if isinstance(given, dict):
        fields = ANSWER.pick(given, where)
        if "text" not in fields:
            raise InputError(f"{where} has an answer with no text. It has: {some_of(given) or 'nothing'}.")
        given, start = fields["text"], fields.get("answer_start")
    if isinstance(given, list):
        starts = start if isinstance(start, list) else [start]
        for each, its_start in itertools.zip_longest(given, starts):
            yield from _answers(each, its_start, where)
    elif (text := _text(given, "answer", where)).strip():
        offset = _offset(start)
        indent = len(text) - len(text.lstrip())
        yield Answer(text.strip(), offset if offset is None or offset < 0 else offset + indent)


def _unquoted(cell: Any, where: str) -> Any:
    """A table that was made from Hugging Face's rows has their answers written out in one cell."""
    if not (isinstance(cell, str) and cell.startswith(("{", "[{")) and "answer_start" in cell):
        return cell
    with suppress(ValueError, RecursionError):  # First, as Python reads JSON's escaped emoji as two halves.
        return json.loads(cell)
    try:
        return ast.literal_eval(cell)
    except (ValueError, SyntaxError, TypeError, RecursionError):
        raise InputError(
            f"{where} has answers that were printed and not saved: {cell:.40}... "
            "Export the data as JSON Lines or Parquet, or give answer and answer_start a column each."
        ) from None


def _text(value: Any, field: str, where: str) -> str:
    if isinstance(value, list | dict | bytes):
        raise InputError(f"{where}: the {field} should be text, but is {value!r:.40}.")
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _offset(value: Any) -> int | None:
    if value is None or str(value).strip().lower() in ("", "nan"):
        return None
    try:
        return int(float(value)) if float(value).is_integer() else -1
    except (TypeError, ValueError, OverflowError):
        return -1


@functools.lru_cache(64)
def _passage_digest(context: str) -> str:
    return digest_of(context.split())
