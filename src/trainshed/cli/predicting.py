"""`trainshed predict`: a registered model's answers, as JSON Lines."""

import json
import os
import sys
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path

from trainshed.deployments.environment import settle_environment
from trainshed.display import Display
from trainshed.errors import InputError
from trainshed.events import Event, Progress, listening
from trainshed.problems import Step
from trainshed.store.atomic import replacing

# Standard error is for our own messages.
QUIET = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false"}


def predict_command(options: Namespace) -> None:
    typed = {name: text for name in ("question", "context") if (text := getattr(options, name)) is not None}
    file, output = (Path(given).expanduser() if given else None for given in (options.input, options.output))
    _check_places(file, typed, output)
    settle_environment()
    os.environ.update({name: value for name, value in QUIET.items() if name not in os.environ})
    from trainshed.tracking.lookup import find_registered  # Imports MLflow, which reads the environment.

    registered = find_registered(options.model)
    if not (problem := registered.metadata.get("problem")):
        raise InputError(
            f"{options.model} does not answer questions. Load it with mlflow.pyfunc, or serve it."
        )
    display = Display()

    def show(event: Event) -> None:
        if output and isinstance(event, Progress) and (line := display.progress(event)):
            display.line(line)

    with listening(show), replacing(output) if output else nullcontext(sys.stdout.buffer) as lines:
        for row in Step(problem, "predict").load()(registered.load, file, typed):
            lines.write(f"{json.dumps(row, ensure_ascii=False)}\n".encode(errors="backslashreplace"))
    display.clear()


def _check_places(file: Path | None, typed: dict[str, str], output: Path | None) -> None:
    if bool(file) == bool(typed):
        raise InputError("Give either a file of questions, or --question and --context.")
    if file and not file.is_file():
        raise InputError(f"{file} is not a file.")
    if output and (output.is_dir() or (file and output.exists() and output.samefile(file))):
        raise InputError(
            f"--output {output} is {'a folder' if output.is_dir() else 'the input'}. Name another file."
        )
    if output and output.suffix.lower() in (".csv", ".tsv", ".parquet", ".xlsx"):
        raise InputError(f"The answers are JSON Lines. Use --output {output.with_suffix('.jsonl')}.")
