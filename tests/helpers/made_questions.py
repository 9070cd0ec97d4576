"""Made-up questions that a tiny encoder learns in a few steps: each passage names one colour."""

import csv
import json

import numpy as np

COLOURS = ["red", "green", "blue", "pale yellow"]
THINGS = ["boat", "door", "kite", "lamp"]
FILLER = ["rain", "fell", "on", "a", "quiet", "town", "near", "old", "hills"]
WORDS = [*" ".join(COLOURS + THINGS + FILLER).split(), "the", "is", "what", "colour", "?", "."]


def made_questions(count, seed=0, unanswerable=0.0):
    """As Hugging Face's flat rows."""
    random, rows = np.random.default_rng(seed), []
    for number in range(count):
        before, after = (" ".join(random.choice(FILLER, random.integers(3, 22))) for _ in range(2))
        thing, colour = random.choice(THINGS), str(random.choice(COLOURS))
        has_answer = random.random() >= unanswerable
        lead = f"{before.capitalize()}. The {thing} is "
        answers = (
            {"text": [colour], "answer_start": [len(lead)]}
            if has_answer
            else {"text": [], "answer_start": []}
        )
        rows.append(
            {
                "id": f"q{seed}-{number}",
                "question": f"What colour is the {thing}?",
                "context": f"{lead}{colour if has_answer else 'old'}. {after.capitalize()}.",
                "answers": answers,
            }
        )
    return rows


def write_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def write_table(path, rows, **dialect):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def predict_batches(folder, batches):
    """On a worker: a registered model's answers to each batch of rows, or its refusal."""
    import pandas as pd

    from trainshed.serving.qa import Predictor

    predictor, found = Predictor(folder), []
    for rows in batches:
        try:
            asked = pd.DataFrame(rows, columns=["question", "context"], dtype=object)
            found.append(predictor(asked).to_dict("records"))
        except ValueError as error:
            found.append(str(error))
    return found
