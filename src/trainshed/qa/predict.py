"""`trainshed predict` for questions."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trainshed.errors import InputError
from trainshed.predicting.files import files_in
from trainshed.predicting.inputs import Inputs, Item, Request, unreadable
from trainshed.qa.gathering import could_hold_questions
from trainshed.qa.questions import ASKED, Question, read_questions

QUESTIONS_AT_ONCE = 256
ANSWERED = ("id", "answer", "score", "start", "end")


def predict(request: Request) -> Inputs:
    path, fields = request.path, tuple[str, ...](ANSWERED)
    if path is None:
        items = list(_items([_typed(request.typed)], {}))
    elif path.is_dir():
        names = files_in(path, lambda file: could_hold_questions(file.name), "files of questions")
        items, fields = [item for name in names for item in _of_file(path / name)], ("input", *ANSWERED)
    else:
        items = list(_items(read_questions(path, path.name, ASKED, keep_faulty=True), {}))
    return Inputs(items, len(items), QUESTIONS_AT_ONCE, fields)


def _of_file(file: Path) -> Iterator[Item]:
    naming = {"input": str(file)}
    try:
        yield from _items(read_questions(file, file.name, ASKED, keep_faulty=True), naming)
    except (InputError, OSError) as error:
        yield unreadable(naming, error)


def _items(questions: list[Question], of_file: dict[str, Any]) -> Iterator[Item]:
    has_ids = any(question.id for question in questions)
    for number, question in enumerate(questions, 1):
        # A number in place of an id that could not be read might be another row's id.
        naming = of_file | {"id": question.id or (None if question.fault and has_ids else str(number))}
        if question.text and question.context.strip():
            yield Item(naming, {"question": question.text, "context": question.context}.copy)
        else:
            lack = f"{question.where} has no {'context' if question.text else 'question'}."
            yield unreadable(naming, InputError(question.fault or lack))


def _typed(typed: dict[str, str]) -> Question:
    for name in ASKED.required:
        if not typed.get(name, "").strip():
            raise InputError(f"--{name} is missing or empty.")
    return Question("", "", typed["question"].strip(), typed["context"])
