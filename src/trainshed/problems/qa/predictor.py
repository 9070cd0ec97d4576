"""What goes into a registered model that answers questions."""

import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trainshed.cache.atomic import read_json
from trainshed.errors import InputError
from trainshed.problems.inputs import files_in
from trainshed.problems.interface import SERVING, Inputs, Item, Packaging, Request, unreadable
from trainshed.problems.qa.prepared import Question
from trainshed.problems.qa.questions import ASKED, could_hold_questions, each_question
from trainshed.records import SERVED, Model
from trainshed.serving.passages import excess, limit_for_answering

EXAMPLE = {"question": ["When does the ferry leave?"], "context": ["The ferry to the island leaves at noon."]}

QUESTIONS_AT_ONCE = 256
ANSWERED = ("id", "answer", "score", "start", "end")


def package(model: Model) -> Packaging:
    description = read_json(model.folder / SERVED / "model.json")
    return Packaging(
        loader=SERVING / "qa.py",
        data=model.folder / SERVED,
        inputs={"question": "string", "context": "string"},
        outputs={"answer": "string", "score": "double", "start": "long", "end": "long"},
        example=EXAMPLE,
        libraries=["numpy", "pandas", "tokenizers", "torch", "transformers"],
        metadata={key: description[key] for key in ("base_model", "window", "stride", "max_passage_chars")},
    )


def predict(request: Request) -> Inputs:
    try:
        longest = limit_for_answering(request.metadata["max_passage_chars"])
    except ValueError as error:
        raise InputError(str(error)) from None
    if (path := request.path) is None:
        return Inputs([_item(_typed(request.typed, longest), {"id": "1"})], 1, QUESTIONS_AT_ONCE, ANSWERED)
    if not path.is_dir():
        count, items = _of_file(path, longest, {})
        return Inputs(items, count, QUESTIONS_AT_ONCE, ANSWERED)
    names = files_in(path, lambda file: could_hold_questions(file.name), "files of questions")
    counts, of_files = zip(*(_of_one_among_many(path / name, longest) for name in names), strict=True)
    return Inputs(itertools.chain(*of_files), sum(counts), QUESTIONS_AT_ONCE, ("input", *ANSWERED))


def _of_one_among_many(file: Path, longest: int) -> tuple[int, Iterator[Item]]:
    naming = {"input": str(file)}
    try:
        return _of_file(file, longest, naming)
    except (InputError, OSError) as error:
        return 1, iter([unreadable(naming, error)])


def _of_file(file: Path, longest: int, naming: dict[str, Any]) -> tuple[int, Iterator[Item]]:
    """It is read twice, to count and to answer, so that its questions are never all in memory."""
    read = functools.partial(each_question, file, file.name, ASKED, keep_faulty=True, longest=longest)
    count, has_ids, numeric_ids = 0, False, set()
    for question in read():
        count, has_ids = count + 1, has_ids or bool(question.id)
        if question.id.isdecimal():
            numeric_ids.add(question.id)

    def items() -> Iterator[Item]:
        for number, question in enumerate(read(), 1):
            # A number in place of an id must not be taken for another row's id.
            is_misleading = str(number) in numeric_ids or (question.fault and has_ids)
            yield _item(question, naming | {"id": question.id or (None if is_misleading else str(number))})

    return count, items()


def _item(question: Question, naming: dict[str, Any]) -> Item:
    if question.text and question.context.strip():
        return Item(naming, {"question": question.text, "context": question.context}.copy)
    lack = f"{question.where} has no {'context' if question.text else 'question'}."
    return unreadable(naming, InputError(question.fault or lack))


def _typed(typed: dict[str, str], longest: int) -> Question:
    for name in ASKED.required:
        if not typed.get(name, "").strip():
            raise InputError(f"--{name} is missing or empty.")
    question = Question("", "", typed["question"].strip(), typed["context"])
    if cause := excess(question.text, question.context, longest):
        raise InputError(f"The command {cause}")
    return question
