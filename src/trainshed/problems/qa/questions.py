"""Reads questions from SQuAD's nested JSON and from flat rows, for both training and prediction."""

import ast
import itertools
import json
import math
import posixpath
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trainshed.data.formats.limits import DEFAULT_LIMITS, Limits
from trainshed.data.formats.names import SPLIT_COLUMNS, Columns, read_splits, split_called, split_named_in
from trainshed.data.formats.tables import LIST_SUFFIXES, Row, is_table, read_rows, text_suffix
from trainshed.data.formats.text import check_text, open_text
from trainshed.data.sources.fetch import Files
from trainshed.data.splits import check_given_splits, report_source
from trainshed.errors import InputError, list_some
from trainshed.events import warn
from trainshed.problems.qa.prepared import Answer, Question
from trainshed.problems.qa.settings import ROLES, Data
from trainshed.records import Split
from trainshed.serving.passages import MAX_PASSAGE_CHARS, length_fault

NESTINGS = {"data": "item", "paragraphs": "paragraph", "qas": "question"}  # With what each is a list of.
NAMES = {
    "question": ("questions",),
    "context": ("passage", "paragraph", "contexts"),
    "id": ("qid", "question_id"),
    **dict.fromkeys(NESTINGS, ()),
}
QUESTION_COLUMNS = Columns(NAMES, required=("question", "context"))
LABELLED_COLUMNS = Columns(
    {
        **NAMES,
        "answer": ("answers", "answer_text", "answers_text"),
        "answer_start": ("answers_answer_start", "answer_starts"),
        **dict.fromkeys(("title", "is_impossible"), ()),
    },
    required=("question", "context", "answer"),
    settable=ROLES,
)
ANSWER_COLUMNS = Columns({"text": ("answer",), "answer_start": ("start",)}, required=("text",))
MAX_SPLIT_NAME_CHARS = 24  # Cells of other columns are cut to this length.
PRINTED_LIST = re.compile(r"""\[(['"]).*['"]\]|array\(\[.*\)""", re.DOTALL)
# The file names of Hugging Face's notes on a data set, and of Kaggle's sample submission.
NOT_DATA = re.compile(r"^(dataset_(infos?|dict)|state)\.json$|submission", re.IGNORECASE)


def gather_questions(files: Files, data: Data) -> list[Question]:
    """Read all questions of a source, each with an id and with any split that its file or row names."""
    names = list(files.digests)
    if len(names) != 1:
        names = list(filter(could_hold_questions, names))
    if not names:
        raise InputError(
            f"{files.origin} holds no file of questions, only {list_some(files.digests) or 'nothing'}. "
            "Give JSON, JSON Lines, Parquet, CSV or a workbook."
        )
    shared = len(posixpath.commonpath(names))  # A folder that holds all the files names no split.
    questions, split_by = [], set()
    for name in names:
        file_split = split_named_in(name[shared:])  # None for a lone file, which has to be split.
        columns = replace(LABELLED_COLUMNS, given=data.columns)
        if file_split in ("val", "test"):  # It may have no answers, and is then left out.
            columns = replace(columns, required=QUESTION_COLUMNS.required)
        read = read_questions(files.root / name, name, data.max_passage_chars, columns, data.limits)
        written, used = _splits_in_columns(read, name, columns)
        for question, split in zip(read, written, strict=True):
            questions.append(replace(question, split=split or question.split or file_split, other_cells=None))
        split_by.add(f"the column {list_some(used)}" if used else "name")
        if data.columns.get("split") and not (used or file_split) and files.setting == "data.source":
            raise columns.missing("split", read[0].other_cells or (), name)
    # A file such as all.json may repeat the questions of the splits.
    repeated = {each.digest for each in questions if each.split} if len(names) > 1 else set()
    questions = [each for each in questions if each.split or not repeated or each.digest not in repeated]
    questions = _merge_answers(_drop_unlabelled_splits(questions))
    questions = [each if each.id else replace(each, id=_short_location(each.where)) for each in questions]
    given = "".join(f", the {role} in {column}" for role, column in data.columns.items() if column)
    found = f"{len(questions):,} questions in {list_some(names)}{given}"
    splits = (question.split for question in questions)
    report_source(files.setting, found, splits, " and ".join(sorted(split_by)))
    unread = (name for name in files.digests if name.lower().endswith(LIST_SUFFIXES) and name not in names)
    check_given_splits(files.origin, {question.split for question in questions}, unread, data)
    return questions


def could_hold_questions(name: str) -> bool:
    return is_table(name) and not NOT_DATA.search(posixpath.basename(name))


def read_questions(
    path: Path,
    name: str,
    max_chars: int = MAX_PASSAGE_CHARS,
    columns: Columns = LABELLED_COLUMNS,
    limits: Limits = DEFAULT_LIMITS,
) -> list[Question]:
    questions: list[Question] = []
    passages: dict[str, str] = {}  # Flat rows repeat theirs, and one copy will do.
    for question in iter_questions(
        path, name, columns, keep_faulty=False, max_chars=max_chars, limits=limits
    ):
        first = passages.setdefault(question.context, question.context)
        questions.append(question if first is question.context else replace(question, context=first))
    return questions


def iter_questions(
    path: Path,
    name: str,
    columns: Columns,
    keep_faulty: bool,
    max_chars: int,
    limits: Limits = DEFAULT_LIMITS,
) -> Iterator[Question]:
    """Yield a file's questions. A faulty one raises, unless `keep_faulty` yields it with its `fault`."""
    question = None
    for row in _read_packed_rows(path, name, columns, limits):
        faulty = [Question("", row.where, "", "", fault=row.fault)]
        for question in faulty if row.fault else _unnest(row.value, {"split": row.split}, row.where, columns):
            if cause := length_fault(question.text, question.context, max_chars):
                question = Question(question.id, question.where, "", "", fault=f"{question.where} {cause}")
            if question.fault and not keep_faulty:
                raise InputError(question.fault)
            yield question
    if question is None:
        raise InputError(f"{name} holds no questions.")


def with_distinct_ids(questions: list[Question]) -> list[Question]:
    """Add #2, #3... to repeated ids, since the official format holds one prediction for each id."""
    seen: Counter[str] = Counter()
    given, distinct = {question.id for question in questions}, []
    for question in questions:
        seen[question.id] += 1
        while seen[question.id] > 1 and f"{question.id}#{seen[question.id]}" in given:
            seen[question.id] += 1
        count = seen[question.id]
        distinct.append(replace(question, id=f"{question.id}#{count}") if count > 1 else question)
    if shared := [name for name, count in seen.items() if count > 1]:
        warn(f"Several test questions have the id {list_some(shared)}. The later ones end in #2, #3...")
    return distinct


@dataclass(frozen=True, slots=True)
class _Packed:
    """A paragraph or a flat row, kept as compact JSON text until it is needed, to save memory."""

    text: str


def _read_packed_rows(path: Path, name: str, columns: Columns, limits: Limits) -> Iterable[Row]:
    """Read as `read_rows` does, but a value or an item of a list may need `_unpack`."""
    if text_suffix(path) == ".json":
        # Anything else is in another format, or has a fault that `read_rows` names.
        with suppress(InputError, ValueError, RecursionError):
            check_text(path, name, limits)
            with open_text(path) as file:
                return [Row(json.load(file, strict=False, object_hook=_pack), name)]
    return read_rows(path, name, columns, limits)


def _unpack(value: Any) -> Any:
    return json.loads(value.text) if isinstance(value, _Packed) else value


def _pack(value: dict[str, Any]) -> Any:
    if "context" in value and ("qas" in value or "question" in value):
        return _Packed(json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_unpack))
    return value


def _splits_in_columns(
    questions: list[Question], name: str, columns: Columns
) -> tuple[list[Split | None], list[str]]:
    """Return the split that each question's row gives, and the columns that give it."""
    others = [question.other_cells or {} for question in questions]
    header = dict.fromkeys(column for row in others for column in row)
    cells = {column: [row.get(column, "") for row in others] for column in header}
    named = replace(columns, names={"split": SPLIT_COLUMNS})
    return read_splits(cells, named, name, [question.where for question in questions])


def _unnest(
    value: Any, inherited: dict[str, Any], where: str, columns: Columns, item_of: str = "item"
) -> Iterator[Question]:
    """Yield the questions in a value of any depth. `inherited` holds what the levels above it gave."""
    value = _unpack(value)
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
        column: sys.intern("" if row[column] is None else str(row[column]).strip()[:MAX_SPLIT_NAME_CHARS])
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
        raise _printed_list_error(given, where)
    answers = () if is_impossible else tuple(_answers(given, fields.get("answer_start"), where))
    return Question(
        id=name,
        where=where,
        text=_text(fields["question"], "question", where).strip(),
        context=context,
        title=_text(fields.get("title"), "title", where).strip(),
        answers=answers,
        is_blank=not (answers or is_impossible or isinstance(_parse_cell(given, where), list | dict)),
        split=fields["split"],
        other_cells=fields.get("others"),
    )


def _answers(given: Any, start: Any, where: str) -> Iterator[Answer]:
    given, start = _parse_cell(_unpack(given), where), _parse_cell(start, where)
    if isinstance(given, dict):
        fields = ANSWER_COLUMNS.pick(given, where)
        if "text" not in fields:
            raise InputError(f"{where} has an answer with no text. It has: {list_some(given) or 'nothing'}.")
        given, start = fields["text"], fields.get("answer_start")
    if isinstance(given, list):
        starts = start if isinstance(start, list) else [start]
        for each, each_start in itertools.zip_longest(given, starts):
            yield from _answers(each, each_start, where)
    elif (text := _text(given, "answer", where)).strip():
        offset = _offset(start)
        indent = len(text) - len(text.lstrip())
        yield Answer(text.strip(), offset if offset is None or offset < 0 else offset + indent)


def _parse_cell(cell: Any, where: str) -> Any:
    """Parse a cell of answers, as a table that was made from Hugging Face's rows has them written out."""
    if not (isinstance(cell, str) and cell.startswith(("{", "[{")) and "answer_start" in cell):
        return cell
    with suppress(ValueError, RecursionError):  # First, as Python reads JSON's escaped emoji as two halves.
        return json.loads(cell)
    try:
        return ast.literal_eval(cell)
    except (ValueError, SyntaxError, TypeError, RecursionError):
        raise _printed_list_error(cell, where) from None


def _printed_list_error(cell: str, where: str) -> InputError:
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


def _drop_unlabelled_splits(questions: list[Question]) -> list[Question]:
    """Leave out a held-out split in which no question has an answer, as in a competition's test split."""
    answered = {question.split for question in questions if question.answers}
    unlabelled = {question.split for question in questions}.intersection(["val", "test"]) - answered
    if not (answered and unlabelled):
        return questions
    warn(f"Splits with no answers, which are left out: {list_some(sorted(map(str, unlabelled)))}.")
    return [question for question in questions if question.split not in unlabelled]


def _merge_answers(questions: list[Question]) -> list[Question]:
    """Merge the rows of one question, since a table gives a second answer on a row of its own."""
    by_identity: dict[object, Question] = {}
    for question in questions:
        identity = question.id, question.text, question.context, question.split
        if earlier := by_identity.get(identity):
            question = replace(earlier, answers=tuple(dict.fromkeys(earlier.answers + question.answers)))
        by_identity[identity] = question
    return list(by_identity.values())


def _short_location(where: str) -> str:
    """Shorten "q.csv, line 14" to "q.csv:14"."""
    return re.sub(r", [a-z]+ (\d+(?:,\d{3})*)", lambda place: f":{place[1].replace(',', '')}", where)
