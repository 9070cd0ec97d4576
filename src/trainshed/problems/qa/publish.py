"""The `publish` step: the checkpoint and a model card with its scores, for the Hugging Face Hub."""

from pathlib import Path

import yaml

from trainshed.cache.atomic import read_json
from trainshed.formatting import markdown_table
from trainshed.records import SERVED, Dataset, Model, Scores

CARD = """\
---
{header}---

# {name}

It answers a question with a piece of the passage that it is given. {origin}

## Scores

Measured by trainshed on {tests:,} test questions, by SQuAD's rules. The baseline never reads the question: it
gives the whole passage or no answer, whichever scores higher.

{table}

## Use

Load it with `AutoModelForQuestionAnswering` and `AutoTokenizer`. For these scores, passages were cut into
windows of {window} tokens that overlap by {stride}, and an answer had at most {max_tokens} tokens.
{declining}
"""


def publish(model: Model, scores: Scores, dataset: Dataset, name: str) -> dict[str, Path | bytes]:
    """Return the repository's files, by name."""
    checkpoint = model.folder / SERVED / "checkpoint"
    files: dict[str, Path | bytes] = {file.name: file for file in sorted(checkpoint.iterdir())}
    return files | {"README.md": _card(model, scores, dataset, name).encode()}


def _card(model: Model, scores: Scores, dataset: Dataset, name: str) -> str:
    description, metrics = read_json(model.folder / SERVED / "model.json"), scores.metrics
    base, threshold = description["base_model"], scores.serving["no_answer_threshold"]
    result = {
        "task": {"type": "question-answering"},
        "dataset": {"name": "Its test split", "type": "unpublished", "revision": dataset.digest[:12]},
        "metrics": [
            {"type": kind, "value": round(metrics[f"test_{kind}"], 2)} for kind in ("exact_match", "f1")
        ],
    }
    header = {
        "library_name": "transformers",
        "pipeline_tag": "question-answering",
        **({"base_model": base} if base else {}),
        "model-index": [{"name": name, "results": [result]}],
    }
    rows = [
        [title, *(f"{metrics[f'{prefix}_{kind}']:.2f}" for kind in ("exact_match", "f1"))]
        for title, prefix in (("this model", "test"), ("baseline", "baseline"))
    ]
    start = f"`{base}`" if base else "a local checkpoint"
    tuning = f"fine-tuned on {dataset.sizes['train']:,} questions for {model.kept_epoch} epoch(s)"
    return CARD.format(
        header=yaml.safe_dump(header, sort_keys=False),
        name=name,
        origin=f"It is {start}, {tuning if model.kept_epoch else 'unchanged'}.",
        tests=dataset.sizes["test"],
        table=markdown_table([["", "exact match", "F1"], *rows]),
        window=description["window"],
        stride=description["stride"],
        max_tokens=scores.serving["max_answer_tokens"],
        declining="It always gave an answer."
        if threshold is None
        else f"It gave none where the first token's logits passed the best span's by over {threshold:.2f}.",
    )
