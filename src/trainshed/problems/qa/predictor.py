"""Packages a question-answering model for the registry, and reads questions for `trainshed predict`."""

import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainshed.cache.atomic import read_json
from trainshed.errors import InputError
from trainshed.problems.inputs import list_wanted_files
from trainshed.problems.interface import Inputs, Item, Request, Signature, unreadable_item
from trainshed.problems.qa.prepared import Question
from trainshed.problems.qa.questions import QUESTION_COLUMNS, could_hold_questions, iter_questions
from trainshed.serving.passages import length_fault, serving_max_chars

if TYPE_CHECKING:  # Hooks are found by reading this file, and `load` is imported only on workers.
    from trainshed.serving.qa import load as load

EXAMPLE = {"question": ["When does the ferry leave?"], "context": ["The ferry to the island leaves at noon."]}
BATCH_SIZE = 256
OUTPUT_FIELDS = ("id", "answer", "score", "start", "end")


def signature(model_dir: Path) -> Signature:
    description = read_json(model_dir / "model.json")
    return Signature(
        inputs={"question": "string", "context": "string"},
        outputs={"answer": "string", "score": "double", "start": "long", "end": "long"},
        example=EXAMPLE,
        metadata={key: description[key] for key in ("base_model", "window", "stride", "max_passage_chars")},
    )


def read_inputs(request: Request) -> Inputs:
    """Return an item for each question in a file or a folder, or for the one on the command line."""
    try:
        max_chars = serving_max_chars(request.metadata["max_passage_chars"])
    except ValueError as error:
        raise InputError(str(error)) from None
    if (path := request.path) is None:
        return Inputs(
            [_item(_question_from_options(request.options, max_chars), {"id": "1"})],
            1,
            BATCH_SIZE,
            OUTPUT_FIELDS,
        )
    if not path.is_dir():
        count, items = _file_items(path, max_chars, {})
        return Inputs(items, count, BATCH_SIZE, OUTPUT_FIELDS)
    names = list_wanted_files(path, lambda file: could_hold_questions(file.name), "files of questions")
    counts, by_file = zip(*(_file_items_or_error(path / name, max_chars) for name in names), strict=True)
    return Inputs(itertools.chain(*by_file), sum(counts), BATCH_SIZE, ("input", *OUTPUT_FIELDS))


def _file_items_or_error(file: Path, max_chars: int) -> tuple[int, Iterator[Item]]:
    id_fields = {"input": str(file)}
    try:
        return _file_items(file, max_chars, id_fields)
    except (InputError, OSError) as error:
        return 1, iter([unreadable_item(id_fields, error)])


def _file_items(file: Path, max_chars: int, id_fields: dict[str, Any]) -> tuple[int, Iterator[Item]]:
    """Return a file's question count and items. It is read twice, so that they are never all in memory."""
    read = functools.partial(
        iter_questions, file, file.name, QUESTION_COLUMNS, keep_faulty=True, max_chars=max_chars
    )
    count, has_ids, numeric_ids = 0, False, set()
    for question in read():
        count, has_ids = count + 1, has_ids or bool(question.id)
        if question.id.isdecimal():
            numeric_ids.add(question.id)

    def items() -> Iterator[Item]:
        for number, question in enumerate(read(), 1):
            # A number in place of an id must not be taken for another row's id.
            is_misleading = str(number) in numeric_ids or (question.fault and has_ids)
            yield _item(question, id_fields | {"id": question.id or (None if is_misleading else str(number))})

    return count, items()


def _item(question: Question, id_fields: dict[str, Any]) -> Item:
    if question.text and question.context.strip():
        return Item(id_fields, {"question": question.text, "context": question.context}.copy)
    lack = f"{question.where} has no {'context' if question.text else 'question'}."
    return unreadable_item(id_fields, InputError(question.fault or lack))


def _question_from_options(options: dict[str, str], max_chars: int) -> Question:
    for name in QUESTION_COLUMNS.required:
        if not options.get(name, "").strip():
            raise InputError(f"--{name} is missing or empty.")
    question = Question("", "", options["question"].strip(), options["context"])
    if cause := length_fault(question.text, question.context, max_chars):
        raise InputError(f"The command {cause}")
    return question
