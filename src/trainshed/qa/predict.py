"""`trainshed predict` for questions."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trainshed.errors import InputError
from trainshed.predicting.files import files_in
from trainshed.predicting.inputs import Inputs, Item, Request, unreadable
from trainshed.qa.gathering import could_hold_questions
from trainshed.qa.questions import ASKED, Question, read_questions
from trainshed.qa.standalone.lengths import MAX_PASSAGE_CHARS, excess, limit_for_answering

QUESTIONS_AT_ONCE = 256
ANSWERED = ("id", "answer", "score", "start", "end")


def predict(request: Request) -> Inputs:
    try:
        # Models of earlier releases have no limit of their own.
        longest = limit_for_answering(request.metadata.get("max_passage_chars", MAX_PASSAGE_CHARS))
    except ValueError as error:
        raise InputError(str(error)) from None
    path = request.path
    if path and path.is_dir():
        names = files_in(path, lambda file: could_hold_questions(file.name), "files of questions")
        counts, items = zip(*(_of_file(path / name, longest) for name in names), strict=True)
        return Inputs(itertools.chain(*items), sum(counts), QUESTIONS_AT_ONCE, ("input", *ANSWERED))
    questions = _read(path, longest) if path else [_typed(request.typed, longest)]
    return Inputs(_items(questions, {}), len(questions), QUESTIONS_AT_ONCE, ANSWERED)


def _read(file: Path, longest: int) -> list[Question]:
    return read_questions(file, file.name, ASKED, keep_faulty=True, longest=longest)


def _of_file(file: Path, longest: int) -> tuple[int, Iterator[Item]]:
    naming = {"input": str(file)}
    try:
        questions = _read(file, longest)
    except (InputError, OSError) as error:
        return 1, iter([unreadable(naming, error)])
    return len(questions), _items(questions, naming)


def _items(questions: list[Question], of_file: dict[str, Any]) -> Iterator[Item]:
    ids = {question.id for question in questions} - {""}
    for number, question in enumerate(questions, 1):
        # A number in place of an id must not be taken for another row's id.
        is_misleading = str(number) in ids or (question.fault and ids)
        naming = of_file | {"id": question.id or (None if is_misleading else str(number))}
        if question.text and question.context.strip():
            yield Item(naming, {"question": question.text, "context": question.context}.copy)
        else:
            lack = f"{question.where} has no {'context' if question.text else 'question'}."
            yield unreadable(naming, InputError(question.fault or lack))


def _typed(typed: dict[str, str], longest: int) -> Question:
    for name in ASKED.required:
        if not typed.get(name, "").strip():
            raise InputError(f"--{name} is missing or empty.")
    question = Question("", "", typed["question"].strip(), typed["context"])
    if cause := excess(question.text, question.context, longest):
        raise InputError(f"The command {cause}")
    return question
