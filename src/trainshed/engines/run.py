"""`Run`, the third argument of a problem's `fit`: where to save, the settings, logging and checkpoints."""

import importlib
import json
import math
import os
import random
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, SupportsFloat

import numpy as np
from numpy.typing import NDArray

from trainshed.cache.atomic import write_json
from trainshed.cache.dependencies import stop_tracing_paths
from trainshed.cache.digests import digest_of
from trainshed.engines.settings import TrainSettings
from trainshed.engines.warm_start import Weights
from trainshed.errors import InputError
from trainshed.events import Metrics, Note, emit, warn
from trainshed.records import Dataset, Devices
from trainshed.settings import ModelSettings

METRIC_NAME = re.compile(r"\w[\w.\- ]*(/\w[\w.\- ]*)*")  # What MLflow takes.
EXPORT_FORMAT = 1
LOG_FILE = ".log.jsonl"


class NotTheChief(BaseException):
    """Ends `fit` on every worker but the first once a loop is over, so that only one of them saves."""


@dataclass
class Outcome:
    """What is known of the trained model. The loops and the exports fill it in, and `log` adds curves."""

    curves: dict[str, list[float]] = field(default_factory=dict)
    kept_epoch: int = 0
    resumed_from_step: int = 0
    weights: int = 0
    digest: str = ""  # In place of a digest of the saved files, where equal models are saved as other bytes.
    val_outputs: NDArray[Any] | None = None  # What `Scorer.predict` would give, if `fit` has that at hand.
    has_seen_examples: bool = True
    is_from_a_loop: bool = False


class Run:
    """One training run, as `fit(train, val, run)` sees it."""

    model_dir: Path
    """An empty folder. What `fit` saves here is what `load` gets."""
    params: dict[str, Any]
    """The recipe's `model` section."""
    target: str | list[str]
    """The column to predict, or the columns of a multi-label task."""
    seed: int
    """The recipe's `seed`. Python, NumPy and the framework have already been seeded with it."""
    device: str
    """Where to compute, in the framework's own words, such as "cpu" or "cuda:0"."""
    resume_from: Path | None
    """The last checkpoint of an interrupted run with the same code, data and settings, or None."""
    classes: list[str]
    """The classes in `train`, as text and in order. For a multi-label task, the target's columns."""
    refit_of: Path | None = None
    """In a refit on all rows, the `model_dir` of the model that passed the gate. `val` is then empty."""
    champion_dir: Path | None = None  # `fit` reads it as `start_from`, which shows whether it did.

    def __init__(
        self,
        dataset: Dataset,
        devices: Devices,
        model: ModelSettings,
        settings: TrainSettings,
        seed: int,
        model_dir: Path,
        checkpoints: Path,
        target: str | list[str] = "",
        classes: Sequence[str] = (),
    ) -> None:
        self.dataset, self.devices, self.model, self._settings = dataset, devices, model, settings
        self.model_dir, self.params, self.target, self.seed = model_dir, dict(model.options), target, seed
        self.checkpoints, self.outcome, self.classes = checkpoints, Outcome(), list(classes)
        self.device = start_framework(devices, seed)
        self.resume_from = max(checkpoints.glob("saved-*"), default=None)
        self._logged: dict[int, dict[str, float]] = {}
        self._earlier = self._read_log()
        self._offset: int | None = None
        if self.resume_from:
            self.outcome.resumed_from_step = int(self.resume_from.name.split("-")[2])
            emit(Note(f"resuming from the checkpoint of step {self.outcome.resumed_from_step:,}"))

    @cached_property
    def settings(self) -> Any:
        """The recipe's `train` section, as the problem's `Train`."""
        return self._settings

    @cached_property
    def start_from(self) -> Path | None:
        """With `train.warm_start`, the champion's `model_dir` if there is one to start from."""
        return self.champion_dir

    @property
    def checkpoint_seconds(self) -> float:
        """How often to call `checkpoint`."""
        return self._settings.checkpoint_seconds

    def log(self, metrics: Mapping[str, SupportsFloat], step: int | None = None) -> None:
        """Log figures at an epoch or step. They make the curves, and a search prunes by `val_loss`."""
        stop_tracing_paths()
        values = {name: float(value) for name, value in metrics.items()}
        if wrong := [name for name in values if not METRIC_NAME.fullmatch(name)]:
            raise InputError(f"run.log got the name {wrong[0]!r}. Use letters, digits and _ - . /")
        values = {name: value for name, value in values.items() if math.isfinite(value)}
        if step is None:
            emit(Metrics(values))
            return
        self.replay_log(before=int(step))
        self.checkpoints.mkdir(parents=True, exist_ok=True)
        with (self.checkpoints / LOG_FILE).open("a") as file:
            print(f"\n{json.dumps([int(step), values])}", end="", file=file)
        self._record(int(step), values)

    def log_val_predictions(self, predictions: Any) -> None:
        """Give predictions for `val`, by which to rank the model if `fit` goes on to train on `val` too.

        They are a number for each row, or its probabilities in the order of `classes`.
        """
        outputs = np.asarray(predictions, np.float64).reshape(
            self.dataset.sizes["val"], len(self.classes) or 1
        )
        is_exclusive = bool(self.dataset.classes)
        self.outcome.val_outputs = np.log(outputs.clip(1e-30)).astype(np.float32) if is_exclusive else outputs

    def warn(self, text: str) -> None:
        """Add a warning to the run's summary. A cached run repeats it."""
        warn(text)

    @contextmanager
    def checkpoint(self) -> Iterator[Path]:
        """Yield an empty folder to save into. It replaces the last checkpoint only if the block ends well."""
        stop_tracing_paths()
        draft = self.checkpoints / ".draft"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        yield draft
        for file in filter(Path.is_file, draft.rglob("*")):
            with file.open("rb") as opened:
                os.fsync(opened.fileno())
        earlier = sorted(self.checkpoints.glob("saved-*"))
        number = int(earlier[-1].name.split("-")[1]) + 1 if earlier else 1
        step = max(max(self._logged, default=0), 0) or number
        draft.rename(self.checkpoints / f"saved-{number:09d}-{step}")
        for old in earlier:
            if old != self.resume_from:  # `fit` may still read from it.
                shutil.rmtree(old)

    def train_with(
        self,
        loop: Callable[..., Any],
        objective: object,
        *options: Any,
        read_weights: Callable[[Path], Weights] | None = None,
    ) -> Any:
        """Train with an engine's `train_model`, and return the model. Only the chief worker returns.

        `read_weights` reads a `model_dir`, for a warm start.
        """
        stop_tracing_paths()
        initial = read_weights(self.start_from) if read_weights and self.start_from else None
        trained = loop(
            objective, self.devices, self.settings, self.seed, self.checkpoints, *options, initial=initial
        )
        if trained is None:
            raise NotTheChief
        self.outcome = Outcome(
            trained.curves, trained.kept_epoch, trained.resumed_from_step, is_from_a_loop=True
        )
        return trained.model

    def describe_export(self, digest: str, weights: int, preprocessing: dict[str, Any]) -> None:
        """Write an exported graph's model.json. `digest` is of what the graph computes."""
        description = {"format": EXPORT_FORMAT, "classes": self.dataset.classes, **preprocessing}
        write_json(self.model_dir / "model.json", description)
        self.outcome.digest, self.outcome.weights = digest_of([digest, description]), weights

    def replay_log(self, before: float = math.inf) -> None:
        """Log again what the interrupted run had logged, since a resumed one is a new run in MLflow."""
        earlier, self._earlier = self._earlier, {}
        for step in sorted(step for step in earlier if step < before):
            self._record(step, earlier[step])

    def _record(self, step: int, values: dict[str, float]) -> None:
        if self._offset is None:  # Our curves count from 1, and `range(epochs)` from 0.
            self._offset = max(1 - step, 0)
        self._logged.setdefault(step + self._offset, {}).update(values)
        for name, value in values.items():
            self.outcome.curves.setdefault(name, []).append(value)
        emit(Metrics(values, step + self._offset, "step"))

    def _read_log(self) -> dict[int, dict[str, float]]:
        file, steps = self.checkpoints / LOG_FILE, dict[int, dict[str, float]]()
        if not self.resume_from:
            file.unlink(missing_ok=True)
        for line in file.read_text().splitlines() if file.exists() else ():
            with suppress(ValueError):  # A kill may have cut a line short.
                step, values = json.loads(line)
                steps.setdefault(step, {}).update(values)
        return steps


def start_framework(devices: Devices, seed: int) -> str:
    """Seed this worker and confine its framework, if it has one, to `devices`. Return its device's name."""
    random.seed(seed)
    np.random.seed(seed)
    if devices.framework is None:
        return "cpu"
    # By name, so that neither framework is in the other's cache keys.
    return str(importlib.import_module(f"trainshed.engines.{devices.framework}.devices").start(devices, seed))
