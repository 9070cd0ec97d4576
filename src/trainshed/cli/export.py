"""`trainshed export`: writes a registered model as an MLflow model that runs on ONNX Runtime."""

import itertools
import shlex
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainshed.cache.locks import leasing
from trainshed.cli.cached_data import find_data
from trainshed.data.locations import expand_home
from trainshed.deployments.servers import configure_environment
from trainshed.errors import InputError
from trainshed.events import Note, emit
from trainshed.formatting import printable
from trainshed.problems import exporting
from trainshed.problems.interface import Request
from trainshed.problems.packaging import package_export
from trainshed.problems.registered import RegisteredModel
from trainshed.records import Dataset
from trainshed.runtime.display import showing_progress
from trainshed.workers.group import temporary_workers

if TYPE_CHECKING:
    from trainshed.tracking.registry import Registry


def export_command(options: Namespace) -> None:
    folder = expand_home(options.folder)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder. Name a new folder, or an empty one.")
    configure_environment()
    from mlflow.models import Model  # MLflow reads the environment on import.

    from trainshed.tracking.packaging import save_model_folder
    from trainshed.tracking.registry import find_registered

    registry, number = find_registered(options.model)
    name = f"{registry.name}/{number}"
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="trainshed-")))
        model = registry.fetch(number, scratch)
        _check_kind(model, name)
        stack.enter_context(showing_progress())
        examples: Dataset | list[dict[str, Any]] = (
            _read_examples(model, expand_home(options.examples), scratch)
            if options.examples
            else _cached_examples(registry, number, stack.enter_context(leasing()))
        )
        workers = stack.enter_context(temporary_workers("export", {}))
        workers.any().environment = {"CUDA_VISIBLE_DEVICES": ""}
        emit(Note(f"converting {name} to ONNX"))
        inputs, expected = workers.any().call(
            f"{exporting.__name__}:convert", folder=model.folder, examples=examples, out=scratch / "served"
        )
        workers.close()  # The check needs a process that has loaded no framework.
        # The folder is filled and not replaced, since it may be a mount or a shell's current one.
        draft = Path(stack.enter_context(_scratch_in(folder)), "model")
        save_model_folder(package_export(model, scratch / "served", name), Model(), draft)
        batch, alone = workers.any().call(
            "trainshed.tracking.smoke_test:try_export", folder=draft, inputs=inputs
        )
        difference = max(exporting.largest_difference(expected[: len(each)], each) for each in (batch, alone))
        for each in sorted(draft.iterdir(), key=lambda each: each.name == "MLmodel"):  # That marks it whole.
            each.rename(folder / each.name)
    serve = shlex.join(["mlflow", "models", "serve", "-m", str(folder), "--env-manager", "local"])
    print(printable(f"Wrote {name} to {folder.resolve()}"))
    print(f"On {len(expected)} example(s), its probabilities differ by at most {difference:.1g}.")
    print(printable(f"To serve it: {serve}"))


@contextmanager
def _scratch_in(folder: Path) -> Iterator[str]:
    """Yield a temporary folder inside `folder`. If that is new and stays empty, it is removed again."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".export-", dir=folder) as scratch:
            yield scratch
    finally:
        if is_new and not any(folder.iterdir()):
            folder.rmdir()


def _check_kind(model: RegisteredModel, name: str) -> None:
    if not model.problem:
        raise InputError(f"{name} was not made by trainshed.")
    if not model.hooks.is_packaged or not model.hooks.has("to_onnx"):
        raise InputError(
            f"{name} is a model of {model.problem}. `trainshed export` takes models of images, jets, "
            "questions and text. Any registered model can be served as it is, with its requirements.txt."
        )


def _cached_examples(registry: "Registry", number: int, lease: Callable[[str], None]) -> Dataset:
    if found := find_data(registry, registry.version(registry.tested_version(number)), lease):
        return found[0]
    raise InputError(
        f"The cache no longer holds the data of {registry.name}/{number}, on which the export is checked. "
        "Give some inputs with --examples, as for `trainshed predict`."
    )


def _read_examples(model: RegisteredModel, path: Path, scratch: Path) -> list[dict[str, Any]]:
    if not (path.is_file() or path.is_dir()):
        raise InputError(f"--examples {path} is neither a file nor a folder.")
    inputs = model.hooks.load("read_inputs")(Request(path, {}, model.metadata, scratch))
    rows = []
    for item in itertools.islice(inputs.items, exporting.MAX_EXAMPLES):
        with suppress(InputError, OSError):  # As `predict` goes on past it.
            rows.append(item.read())
    return rows
