"""`trainshed predict`: streams a registered model's predictions, or saves the images that it generates."""

import csv
import io
import itertools
import json
import os
import re
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Self

from trainshed.cache.atomic import atomic_write
from trainshed.cache.home import home
from trainshed.data.locations import expand_home
from trainshed.deployments.servers import configure_environment
from trainshed.engines.settings import ONEDNN
from trainshed.errors import InputError
from trainshed.events import Progress, emit, warn
from trainshed.formatting import UNPRINTABLE, printable
from trainshed.gate.names import file_stem
from trainshed.problems.interface import Inputs, Request
from trainshed.problems.registered import RegisteredModel
from trainshed.runtime.display import sanitize, showing_progress
from trainshed.tasks.context import BY_FRAMEWORK, warn_of_unusable_gpus
from trainshed.workers.group import Workers, temporary_workers
from trainshed.workers.hardware import has_nvidia_driver

Row = dict[str, Any]

PREDICT_BATCH = "trainshed.problems.registered:predict_batch"
READ_WITH_MODEL = "trainshed.problems.preparing:read_with_model"
QUESTION_OPTIONS = ("question", "context")
SAMPLING_OPTIONS = ("seed", "count")

DELIMITERS = {"csv": ",", "tsv": "\t"}
LISTING_SUFFIXES = (".jsonl", ".json", ".csv", ".tsv")
NOT_PNG = (".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff", ".npy", ".npz", ".zip", ".pdf")
# A spreadsheet runs a cell that begins with one of these signs, or with its full-width form.
FORMULA = re.compile(r"(?!-\d+(\.\d+)?\Z)\s*[=+@\uff1d\uff0b\uff20\uff0d-]")


def predict_command(options: Namespace) -> None:
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="trainshed-")))
        model, default_folder = _fetch(options.model, scratch)
        if options.probabilities and "classes" not in model.metadata:
            raise InputError(f"{options.model} has no classes, so --probabilities does not apply.")
        output = expand_home(options.output) if options.output else None
        image_output = ImageOutput.at(output or default_folder) if "draws" in model.metadata else None
        path, typed = _what_to_generate(options) if image_output else _what_to_read(options)
        output = image_output.listing if image_output else output
        suffix = (
            _check_output(output, expand_home(options.input) if options.input else None) if output else ""
        )
        to_terminal = not output and sys.stdout.isatty()
        stack.enter_context(showing_progress(with_bar=not to_terminal))  # A bar would cover the rows.
        # With no gradients to compute, oneDNN speeds up any model.
        workers = stack.enter_context(temporary_workers("predict", ONEDNN | model.hooks.setting("TUNING")))
        if has_nvidia_driver():
            select_gpu(workers, model)

        def read(path: Path) -> Any:
            return workers.any().call(READ_WITH_MODEL, folder=model.folder, path=path.absolute())

        request = Request(path, typed, model.metadata, scratch, read if model.hooks.has("read") else None)
        inputs = model.hooks.load("read_inputs")(request)
        if image_output:
            image_output.check(inputs.total)
        writer = RowWriter(
            options.format or (suffix if suffix in DELIMITERS else "jsonl"),
            inputs.fields,
            model.metadata["classes"] if options.probabilities else [],
            to_terminal,
        )
        file = stack.enter_context(atomic_write(output.resolve())) if output else sys.stdout.buffer
        batches = predict_in_batches(
            inputs, lambda rows: workers.any().call(PREDICT_BATCH, folder=model.folder, rows=rows)
        )
        _write(map(image_output.save, batches) if image_output else batches, inputs, writer, file)
    if output and sys.stderr.isatty():
        print(f"Wrote {inputs.total:,} row(s) to {sanitize(str(output))}.", file=sys.stderr)


def predict_in_batches(inputs: Inputs, predict: Callable[[list[Row]], list[Row]]) -> Iterator[list[Row]]:
    """Yield the output rows a batch at a time. An input that cannot be read gets a row with an `error`."""
    items, done = iter(inputs.items), 0
    emit(Progress("predicting", done, inputs.total))
    while batch := list(itertools.islice(items, inputs.batch_size)):
        rows, readable = [dict(item.id_fields) for item in batch], []
        for row, item in zip(rows, batch, strict=True):
            try:
                readable.append(item.read())
            except InputError as error:
                row["error"] = str(error)
            except OSError as error:
                row["error"] = f"It cannot be opened: {error.strerror or error}"
        predictions = iter(predict(readable) if readable else [])
        yield [row if "error" in row else row | next(predictions) for row in rows]
        emit(Progress("predicting", done := done + len(batch), inputs.total))


def select_gpu(workers: Workers, model: RegisteredModel) -> None:
    """Confine the worker to one usable GPU, or to none. A model's own code may be too old to do that."""
    if model.framework is None:
        return
    engine = BY_FRAMEWORK[model.framework]
    warn_of_unusable_gpus(workers.any().call_each(f"{engine.diagnostics}:describe_machine"))
    if not workers.any().call(f"{engine.diagnostics}:select_first_gpu"):
        workers.close()  # Only a process that has not started CUDA can have its GPUs hidden.
        workers.any().environment = workers.any().environment | {"CUDA_VISIBLE_DEVICES": ""}


class RowWriter:
    """Encodes rows as JSON Lines, CSV or TSV. `classes` is empty unless their probabilities are wanted."""

    def __init__(
        self, format: str, fields: Sequence[str], classes: Sequence[str], to_terminal: bool = False
    ) -> None:
        self._delimiter = DELIMITERS.get(format)
        self._fields, self._classes = fields, classes
        self._to_terminal = to_terminal

    def header(self) -> bytes:
        names = [*self._fields, *(f"probability_{name}" for name in self._classes), "error"]
        return _encoded(self._table([names]) if self._delimiter else "")

    def lines(self, rows: list[Row]) -> bytes:
        if self._delimiter:
            return _encoded(self._table(list(map(self._as_cells, rows))))
        return _encoded("".join(f"{_as_json(self._as_object(row))}\n" for row in rows))

    def _as_object(self, row: Row) -> Row:
        fields = {name: row[name] for name in (*self._fields, "error") if name in row}
        if self._classes and "probabilities" in row:
            fields["probabilities"] = dict(zip(self._classes, row["probabilities"], strict=True))
        return fields

    def _as_cells(self, row: Row) -> list[Any]:
        probabilities = row.get("probabilities", [None] * len(self._classes)) if self._classes else []
        return [*map(row.get, self._fields), *probabilities, row.get("error")]

    def _table(self, rows: list[list[Any]]) -> str:
        text = io.StringIO()
        csv.writer(text, delimiter=str(self._delimiter)).writerows(map(self._as_text, row) for row in rows)
        return text.getvalue()

    def _as_text(self, cell: Any) -> Any:
        cell = "; ".join(cell) if isinstance(cell, list) else cell  # The labels of a multi-label model.
        if not isinstance(cell, str):
            return cell
        text = f"'{cell}" if FORMULA.match(cell) else cell
        return printable(text) if self._to_terminal else text


@dataclass(frozen=True)
class ImageOutput:
    """Where generated images are saved."""

    folder: Path
    only_file: str | None = None
    listing: Path | None = None  # The file that lists the images, or None for standard output.

    @classmethod
    def at(cls, output: Path) -> Self:
        """Interpret `--output`: a folder, one PNG file, or a listing with a folder of its name beside it."""
        suffix = "" if output.is_dir() else output.suffix.lower()
        if suffix in NOT_PNG:
            raise InputError(
                f"Images are saved as PNG. Give --output a folder, or {output.with_suffix('.png')}."
            )
        if suffix == ".png":
            return cls(output.parent, only_file=output.name)
        return cls(output.with_suffix(""), listing=output) if suffix in LISTING_SUFFIXES else cls(output)

    def check(self, images: int) -> None:
        """Refuse an output that cannot hold this many images."""
        if self.only_file and images > 1:
            raise InputError(
                f"--output {self.folder / self.only_file} holds one image, and {images:,} are asked for. "
                "Name a folder."
            )
        nearest = next(each for each in (self.folder, *self.folder.parents) if os.path.lexists(each))
        if not nearest.is_dir():
            raise InputError(f"The images cannot be saved in {self.folder}: {nearest} is not a folder.")

    def save(self, rows: list[Row]) -> list[Row]:
        """Write each row's image, and put the file's path in the row."""
        for row in rows:
            name = row.pop("file", None)
            if "image" in row:
                path = self.folder / (self.only_file or name)
                with atomic_write(path) as file:
                    file.write(row["image"])
                row["file"] = str(path)
        return rows


def _fetch(typed: str, scratch: Path) -> tuple[RegisteredModel, Path]:
    """Return the registered model, and the default folder for the images that it generates."""
    configure_environment()
    from trainshed.tracking.registry import find_registered  # Imports MLflow, which reads the environment.

    registry, version = find_registered(typed)
    model = registry.fetch(version, scratch)
    if not model.problem or not (model.hooks.has("read_inputs") or "target" in model.metadata):
        cause = f", since {model.problem} has no read_inputs" if model.problem else ""
        raise InputError(
            f"trainshed does not know what {typed} takes{cause}. Load it with mlflow.pyfunc, or serve it."
        )
    return model, home() / "drawn" / file_stem(registry.name, version)


def _what_to_generate(options: Namespace) -> tuple[None, dict[str, str]]:
    if _given(options, QUESTION_OPTIONS):
        raise InputError(f"{options.model} generates images, and answers no questions. Give it labels.")
    return None, _given(options, ("input", *SAMPLING_OPTIONS))


def _what_to_read(options: Namespace) -> tuple[Path | None, dict[str, str]]:
    if misplaced := list(_given(options, SAMPLING_OPTIONS)):
        raise InputError(f"{options.model} generates no images, so --{misplaced[0]} does not apply.")
    path, typed = expand_home(options.input) if options.input else None, _given(options, QUESTION_OPTIONS)
    if bool(path) == bool(typed):
        raise InputError("Give either a file, a folder or a table, or --question and --context.")
    if path and not (path.is_file() or path.is_dir()):
        raise InputError(f"{path} is neither a file nor a folder.")
    return path, typed


def _given(options: Namespace, names: Sequence[str]) -> dict[str, str]:
    return {name: str(value) for name in names if (value := getattr(options, name)) is not None}


def _check_output(output: Path, path: Path | None) -> str:
    """Refuse an output file that must not be written. Return its suffix, without the dot."""
    if path and path.exists() and output.exists() and output.samefile(path):
        raise InputError(f"--output {output} is the input. Name another file.")
    target = Path(os.path.realpath(output))  # This is still a link if the links form a loop.
    # /dev/stdout leads to a plain file under `>> FILE`, which must not be replaced.
    is_stream = output.is_symlink() and output.absolute().parent in map(Path, ("/dev", "/dev/fd"))
    if is_stream or target.is_symlink() or (output.exists() and not output.is_file()):
        raise InputError(
            f"--output {output} is not a plain file or a link to one. Name one, or leave it out."
        )
    if output.suffix.lower() in (".parquet", ".xlsx", ".xls", ".npz", ".npy"):
        raise InputError(f"Predictions are JSON Lines or CSV. Use --output {output.with_suffix('.csv')}.")
    return output.suffix.lower().removeprefix(".")


def _write(batches: Iterator[list[Row]], inputs: Inputs, writer: RowWriter, file: BinaryIO) -> None:
    """Write the batches as they come. Warn if some inputs failed, and raise if all did."""
    failed, first = 0, ""
    file.write(writer.header())
    for rows in batches:
        file.write(writer.lines(rows))
        file.flush()
        for row in rows:
            if "error" in row:
                failed += 1
                name = row.get("input", "")
                first = first or (row["error"] if name in row["error"] else f"{name}: {row['error']}")
    if failed == inputs.total:
        raise InputError(f"None of the {failed:,} inputs could be read. {first}" if failed > 1 else first)
    if failed:
        warn(f"{failed:,} of {inputs.total:,} inputs got an error row. The first: {first}")


def _as_json(row: Row) -> str:
    """Return one line of JSON. json.dumps leaves some control characters and line separators unescaped."""
    return UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(row, ensure_ascii=False))


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # A file's name need not be Unicode.
