"""`trainshed predict` for questions."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from trainshed.errors import InputError
from trainshed.events import Progress, emit
from trainshed.qa.questions import ASKED, Question, read_questions

QUESTIONS_AT_ONCE = 256


def predict(
    load_model: Callable[[], Any], file: Path | None, typed: dict[str, str]
) -> Iterator[dict[str, Any]]:
    questions = read_questions(file, file.name, ASKED) if file else [_typed(typed)]
    for question in questions:
        if not question.text or not question.context.strip():
            raise InputError(f"{question.where} has no {'context' if question.text else 'question'}.")
    model = load_model()
    for start in range(0, len(questions), QUESTIONS_AT_ONCE):
        some = questions[start : start + QUESTIONS_AT_ONCE]
        asked = pd.DataFrame(
            [(each.text, each.context) for each in some], columns=["question", "context"], dtype=object
        )
        answers = model.predict(asked).to_dict("records")
        for number, (question, answer) in enumerate(zip(some, answers, strict=True), start + 1):
            yield {"id": question.id or str(number), **answer}
        emit(Progress("answering", start + len(some), len(questions)))


def _typed(typed: dict[str, str]) -> Question:
    for name in ASKED.required:
        if not typed.get(name, "").strip():
            raise InputError(f"--{name} is missing or empty.")
    return Question("", "", typed["question"].strip(), typed["context"])
