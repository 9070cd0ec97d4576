"""`trainshed predict`."""

import os
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

from trainshed.cli.working import own_workers, showing_progress
from trainshed.cluster.pool import Workers
from trainshed.config.schema import problem_settings
from trainshed.deployments.environment import settle_environment
from trainshed.display import shown
from trainshed.engines.hardware import has_nvidia_driver
from trainshed.engines.parallel import FinetuneSettings
from trainshed.engines.settings import ONEDNN
from trainshed.errors import InputError
from trainshed.events import Caution, emit
from trainshed.gate.names import file_stem
from trainshed.predicting.gallery import Gallery
from trainshed.predicting.inputs import Inputs, Request
from trainshed.predicting.streaming import stream
from trainshed.predicting.writing import DELIMITERS, Writer
from trainshed.problems import Step
from trainshed.served import Served
from trainshed.sources.locations import with_home
from trainshed.store.atomic import replacing
from trainshed.store.code import find_module
from trainshed.store.home import home
from trainshed.tasks.context import KERAS, PYTORCH, warn_of_unusable_gpus

ANSWER = "trainshed.predicting.answering:answer"
QUESTION_OPTIONS = ("question", "context")
DRAWING_OPTIONS = ("seed", "count")


def predict_command(options: Namespace) -> None:
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="trainshed-")))
        model, default_folder = _fetch(options.model, scratch)
        if options.probabilities and "classes" not in model.metadata:
            raise InputError(f"{options.model} has no classes to weigh, so --probabilities does not apply.")
        output = with_home(options.output) if options.output else None
        gallery = Gallery.at(output or default_folder) if "draws" in model.metadata else None
        path, typed = _what_to_draw(options) if gallery else _what_to_read(options)
        output = gallery.listing if gallery else output
        ending = _check_output(output, with_home(options.input) if options.input else None) if output else ""
        to_a_terminal = not output and sys.stdout.isatty()
        stack.enter_context(showing_progress(with_bar=not to_a_terminal))  # It would cover the rows.
        inputs = Step(str(model.problem), "predict").load()(Request(path, typed, model.metadata, scratch))
        if gallery:
            gallery.check(inputs.total)
        writer = Writer(
            options.format or (ending if ending in DELIMITERS else "jsonl"),
            inputs.fields,
            model.metadata["classes"] if options.probabilities else [],
            to_a_terminal,
        )
        file = stack.enter_context(replacing(output.resolve())) if output else sys.stdout.buffer
        tuning = (
            ONEDNN | problem_settings(model.problem).TUNING
        )  # Any model gains, with no gradients to take.
        workers = stack.enter_context(own_workers("predict", tuning))
        if has_nvidia_driver():
            select_gpu(workers, model)
        batches = stream(inputs, lambda rows: workers.any().call(ANSWER, folder=model.folder, rows=rows))
        _write(map(gallery.save, batches) if gallery else batches, inputs, writer, file)
    if output and sys.stderr.isatty():
        print(f"Wrote {inputs.total:,} row(s) to {shown(str(output))}.", file=sys.stderr)


def select_gpu(workers: Workers, model: Served) -> None:
    """Confine the worker to one usable GPU, or to none. A model's own code may be too old to do that."""
    engine = PYTORCH if issubclass(problem_settings(model.problem).Train, FinetuneSettings) else KERAS
    warn_of_unusable_gpus(workers.any().call_each(f"{engine.survey}:survey"))
    if not workers.any().call(f"{engine.survey}:select_first_gpu"):
        workers.close()  # Only a process that has not started CUDA can have its GPUs hidden.
        workers.any().environment = workers.any().environment | {"CUDA_VISIBLE_DEVICES": ""}


def _given(options: Namespace, names: Sequence[str]) -> dict[str, str]:
    return {name: str(value) for name in names if (value := getattr(options, name)) is not None}


def _what_to_draw(options: Namespace) -> tuple[None, dict[str, str]]:
    if _given(options, QUESTION_OPTIONS):
        raise InputError(f"{options.model} draws pictures, and answers no questions. Give it labels.")
    return None, _given(options, ("input", *DRAWING_OPTIONS))


def _what_to_read(options: Namespace) -> tuple[Path | None, dict[str, str]]:
    for name in _given(options, DRAWING_OPTIONS):
        raise InputError(f"{options.model} draws no pictures, so --{name} does not apply.")
    path, typed = with_home(options.input) if options.input else None, _given(options, QUESTION_OPTIONS)
    if bool(path) == bool(typed):
        raise InputError("Give either a file, a folder or a table, or --question and --context.")
    if path and not (path.is_file() or path.is_dir()):
        raise InputError(f"{path} is neither a file nor a folder.")
    return path, typed


def _check_output(output: Path, path: Path | None) -> str:
    """Returns its ending."""
    if path and path.exists() and output.exists() and output.samefile(path):
        raise InputError(f"--output {output} is the input. Name another file.")
    target = Path(os.path.realpath(output))  # It is a link still if the links go round in a circle.
    # /dev/stdout leads to a plain file under `>> FILE`, which must not be replaced.
    is_stream = output.is_symlink() and output.absolute().parent in map(Path, ("/dev", "/dev/fd"))
    if is_stream or target.is_symlink() or (output.exists() and not output.is_file()):
        raise InputError(
            f"--output {output} is not a plain file or a link to one. Name one, or leave it out."
        )
    if output.suffix.lower() in (".parquet", ".xlsx", ".xls", ".npz", ".npy"):
        raise InputError(f"The answers are JSON Lines or CSV. Use --output {output.with_suffix('.csv')}.")
    return output.suffix.lower().removeprefix(".")


def _fetch(typed: str, scratch: Path) -> tuple[Served, Path]:
    """Also returns the folder for its pictures, if no other is named."""
    settle_environment()
    from trainshed.tracking.lookup import find_registered  # Imports MLflow, which reads the environment.

    registry, version = find_registered(typed)
    model = registry.fetch(version, scratch)
    reader = model.problem and Step(model.problem, "predict").module
    if not reader or find_module(reader) is None:
        cause = f", since there is no module {reader} to read its input" if reader else ""
        raise InputError(
            f"trainshed does not know what {typed} takes{cause}. Load it with mlflow.pyfunc, or serve it."
        )
    return model, home() / "drawn" / file_stem(registry.name, version)


def _write(batches: Iterator[list[dict[str, Any]]], inputs: Inputs, writer: Writer, file: BinaryIO) -> None:
    failed, first = 0, ""
    file.write(writer.header())
    for rows in batches:
        file.write(writer.lines(rows))
        file.flush()
        for row in filter(lambda row: "error" in row, rows):
            failed += 1
            name = row.get("input", "")
            first = first or (row["error"] if name in row["error"] else f"{name}: {row['error']}")
    if failed == inputs.total:
        raise InputError(f"None of the {failed:,} inputs could be read. {first}" if failed > 1 else first)
    if failed:
        emit(Caution(f"{failed:,} of {inputs.total:,} inputs got an error row. The first: {first}"))
