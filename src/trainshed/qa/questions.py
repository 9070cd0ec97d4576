"""Reads questions from SQuAD's nested JSON and from flat rows. Training and prediction both use it."""

import ast
import functools
import itertools
import json
import math
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trainshed.errors import InputError, some_of
from trainshed.formats.columns import Columns
from trainshed.formats.limits import DEFAULT_LIMITS, Limits
from trainshed.formats.split_names import SPLIT_COLUMNS, split_called, splits_in
from trainshed.qa.documents import rows_of, unpacked
from trainshed.qa.settings import ROLES
from trainshed.qa.standalone.lengths import MAX_PASSAGE_CHARS, excess
from trainshed.records import Split
from trainshed.store.digests import digest_of

NESTINGS = {"data": "item", "paragraphs": "paragraph", "qas": "question"}  # With what each is a list of.
NAMES = {
    "question": ("questions",),
    "context": ("passage", "paragraph", "contexts"),
    "id": ("qid", "question_id"),
    **dict.fromkeys(NESTINGS, ()),
}
ASKED = Columns(NAMES, required=("question", "context"))
ANSWERED = Columns(
    {
        **NAMES,
        "answer": ("answers", "answer_text", "answers_text"),
        "answer_start": ("answers_answer_start", "answer_starts"),
        **dict.fromkeys(("title", "is_impossible"), ()),
    },
    required=("question", "context", "answer"),
    settable=ROLES,
)
ANSWER = Columns({"text": ("answer",), "answer_start": ("start",)}, required=("text",))
MAX_SPLIT_NAME = 24  # Longer cells of other columns are not kept.
PRINTED_LIST = re.compile(r"""\[(['"]).*['"]\]|array\(\[.*\)""", re.DOTALL)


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
    other_cells: Mapping[str, str] | None = None  # Any of which may give its split.

    @functools.cached_property
    def passage(self) -> str:
        return _passage_digest(self.context)

    @functools.cached_property
    def digest(self) -> str:
        return digest_of([self.text.split(), self.passage])

    @property
    def name(self) -> str:
        return f"{self.title}/{self.id}" if self.title else self.id


def read_questions(
    path: Path,
    name: str,
    longest: int = MAX_PASSAGE_CHARS,
    columns: Columns = ANSWERED,
    limits: Limits = DEFAULT_LIMITS,
) -> list[Question]:
    questions: list[Question] = []
    passages: dict[str, str] = {}  # Flat rows repeat theirs, and one copy will do.
    for question in each_question(path, name, columns, keep_faulty=False, longest=longest, limits=limits):
        first = passages.setdefault(question.context, question.context)
        questions.append(question if first is question.context else replace(question, context=first))
    return questions


def written_splits(
    questions: list[Question], name: str, columns: Columns
) -> tuple[list[Split | None], list[str]]:
    """Return the split that each question's row gives, and the columns that give it."""
    others = [question.other_cells or {} for question in questions]
    header = dict.fromkeys(column for row in others for column in row)
    cells = {column: [row.get(column, "") for row in others] for column in header}
    named = replace(columns, names={"split": SPLIT_COLUMNS})
    return splits_in(cells, named, name, [question.where for question in questions])


def each_question(
    path: Path, name: str, columns: Columns, keep_faulty: bool, longest: int, limits: Limits = DEFAULT_LIMITS
) -> Iterator[Question]:
    question = None
    for row in rows_of(path, name, columns, limits):
        faulty = [Question("", row.where, "", "", fault=row.fault)]
        for question in faulty if row.fault else _unnest(row.value, {"split": row.split}, row.where, columns):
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
        picked = columns.pick(value, where)
        if not picked and value and all(map(split_called, value)):  # As in {"train": [...], "test": [...]}.
            for key, inner in value.items():
                yield from _unnest(
                    inner, inherited | {"split": split_called(key)}, f"{where}, {key}", columns
                )
            return
        fields = inherited | picked
        if len(picked) < len(value):
            fields["others"] = fields.get("others", {}) | _other_cells(value, columns)
        for nesting, item_of in NESTINGS.items():
            if isinstance(inner := fields.pop(nesting, None), list):
                passed_on = {
                    name: fields[name] for name in fields.keys() & {"title", "context", "split", "others"}
                }
                yield from _unnest(inner, passed_on, where, columns, item_of)
                return
        if isinstance(fields.get("question"), dict | list):
            raise InputError(f'{where} holds columns and not rows. In pandas, save it with orient="records".')
        name = _text(fields.get("id"), "id", where).strip()
        yield _question(name, fields, list(value), where, columns)
    except InputError as error:
        yield Question(name, where, "", "", fault=str(error))


def _other_cells(row: dict[str, Any], columns: Columns) -> dict[str, str]:
    return {
        column: sys.intern("" if row[column] is None else str(row[column]).strip()[:MAX_SPLIT_NAME])
        for column in columns.unused(row)
        if not isinstance(row[column], list | dict)
    }


def _question(name: str, fields: dict[str, Any], keys: list[str], where: str, columns: Columns) -> Question:
    is_impossible = str(fields.get("is_impossible")).strip().lower() in ("true", "1", "1.0", "yes")
    for role in columns.required:
        if role not in fields and not (role == "answer" and is_impossible):
            raise columns.missing(role, keys, where)
    given, context = fields.get("answer"), _text(fields["context"], "context", where)
    if isinstance(given, str) and PRINTED_LIST.fullmatch(given) and given not in context:
        raise _printed(given, where)
    answers = () if is_impossible else tuple(_answers(given, fields.get("answer_start"), where))
    return Question(
        id=name,
        where=where,
        text=_text(fields["question"], "question", where).strip(),
        context=context,
        title=_text(fields.get("title"), "title", where).strip(),
        answers=answers,
        is_blank=not (answers or is_impossible or isinstance(_unquoted(given, where), list | dict)),
        split=fields["split"],
        other_cells=fields.get("others"),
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
        raise _printed(cell, where) from None


def _printed(cell: str, where: str) -> InputError:
    return InputError(
        f"{where} has a list of answers that was printed and not saved: {cell:.40}... "
        "Export the data as JSON Lines or Parquet, or give each answer a row, as plain text."
    )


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
