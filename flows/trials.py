"""Runs the trials of a hyperparameter search: `train` and `score` for each, in a child run of its own."""

import functools
import shlex
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from trainshed.cache.entries import Entry
from trainshed.config.schema import Config
from trainshed.config.search import Search
from trainshed.cores import ResourceLimits, count_cores, visible_cores
from trainshed.credentials import redact
from trainshed.engines.checkpoints import load_state
from trainshed.engines.planning import check_batch_splits
from trainshed.errors import InputError, Outage, Pruned, RunError
from trainshed.events import Event, Listener, Metrics, Note, Progress, emit
from trainshed.gate.records import Champion
from trainshed.records import Dataset, Devices, Framework, Model, Pretrained, Source
from trainshed.runtime.lookup import has_outdated_checkpoints
from trainshed.runtime.resolution import resolve_parallelism, resolve_pretrained, resolve_warm_start
from trainshed.runtime.task import ChildRun, Unknown, child_run, current_session
from trainshed.search.report import TrialTable
from trainshed.search.scheduler import Proposer, Pruner, allocate_slots, count_trials, run_trials
from trainshed.search.space import Point
from trainshed.search.trials import Trial, best_first
from trainshed.settings import ModelSettings
from trainshed.tasks.context import ENGINES, context, warn_of_unusable_gpus
from trainshed.tasks.embed import embed
from trainshed.tasks.prepare import prepare
from trainshed.tasks.rank import Standings
from trainshed.tasks.score import score
from trainshed.tasks.train import train
from trainshed.workers.group import Workers
from trainshed.workers.process import Worker
from trainshed.workers.strategies import Parallelism

ByFramework = dict[Framework | None, Devices]  # An axis of models or checkpoints may have both frameworks.


@dataclass(frozen=True)
class Slot:
    """The workers and devices on which one trial at a time runs."""

    workers: Workers | None  # None in a dry run.
    devices: ByFramework


Slots = tuple[list[Slot], Callable[[], int]]  # The function says how many of them can run just now.


class Trials:
    """The trials of one search, which share their prepared data and their embeddings."""

    def __init__(self, search: Search, source: Source, champion: Champion) -> None:
        self.search, self.source, self.champion = search, source, champion
        self.settings = search.settings
        self.session = current_session()
        self.board = TrialTable(self.settings, list(search.space), count_trials(search.space, self.settings))
        self.trials: list[Trial] = []
        self._trained: dict[int, tuple[Model, Dataset, Framework | None]] = {}
        self._errors_by_trial: dict[int, Exception] = {}
        self._datasets: dict[str, Dataset] = {}
        self._prepare_lock = threading.Lock()
        self._pinned: dict[str, Pretrained] = {}
        self._features: dict[tuple[str, ...], Dataset] = {}
        self._embed_lock = threading.Lock()
        self._devices: ByFramework = {}
        self._parallelism: dict[Framework | None, Parallelism | None] = {}
        for config in search.checked:  # A wrong checkpoint is refused before any trial.
            model = self._resolve_pretrained(config)
            self._parallelism.setdefault(model.framework, resolve_parallelism(config, model))
        self.first_dataset = self._dataset(search.checked[0])

    def train_all(self) -> None:
        """Train the trials side by side. Raise only if all of them fail."""
        workers, display = self.session.workers, self.session.display
        first, devices = self.search.checked[0], self._devices
        for framework, parallelism in self._parallelism.items():
            devices[framework] = context(parallelism, None, first.train.precision)
        self._training_data(first, _first(devices))  # On all cores, before they are divided among the slots.
        with ExitStack() as stack:
            stack.enter_context(self.session.reporting_as("search"))
            if workers:
                slots, capacity = stack.enter_context(
                    open_slots(self.search, self._parallelism, devices, workers)
                )
                slot_count = len(slots)
            else:  # A dry run goes through the trials in order.
                slots, capacity, slot_count = (
                    [Slot(None, devices)],
                    lambda: 1,
                    count_slots(self.search, _first(devices)),
                )
            if display and display.is_terminal:
                stack.enter_context(self.board.shown_on(display.console))
            self.trials = run_trials(
                Proposer(self.search.space, self.settings, slot_count), slots, self._run, capacity
            )
        self.session.summary.trials = self.trials
        if all(trial.status == "failed" for trial in self.trials):
            kind = (
                InputError
                if all(isinstance(error, InputError) for error in self._errors_by_trial.values())
                else RunError
            )
            cause = f"{' '.join(self.trials[0].overrides)}: {self._errors_by_trial[1]}"
            raise kind(f"All {len(self.trials)} trial(s) failed. {redact(cause)}")

    def standings(self) -> Any:
        """Return the input of `rank`, or an `Unknown` in a dry run that has trials left to train."""
        if self._has_planned_trials:
            return Unknown(train.name)
        best = self._best()
        own = self.search.config_dir
        words = ["trainshed", "run", self.search.train_recipe, *self.search.train_overrides(best.point)]
        command = redact(shlex.join([*words, *(["--config-dir", str(own)] if own else [])]))
        config = self.search.config_at(best.point).redacted()
        return Standings(self.trials, self.settings.metric, self.settings.maximizes, command, config)

    def winner(self) -> tuple[Config, ModelSettings, Any, Any, Devices]:
        """Return the best trial's config, settings, model, data set and devices. A dry run may know none."""
        if self._has_planned_trials:
            config, unknown = self.search.checked[0], Unknown(train.name)
            return config, self._resolve_pretrained(config), unknown, unknown, _first(self._devices)
        config = self.search.config_at(self._best().point)
        model, dataset, framework = self._trained[self._best().number]
        return config, self._resolve_pretrained(config), model, dataset, self._devices[framework]

    @property
    def _has_planned_trials(self) -> bool:
        return any(trial.status == "planned" for trial in self.trials)

    def _best(self) -> Trial:
        return best_first(self.trials, self.settings.metric, self.settings.maximizes)[0]

    def _dataset(self, config: Config) -> Dataset:
        """Prepare the data once, or once for each value of an axis such as data.features."""
        checkpoint = self._resolve_pretrained(config).pretrained if config.data.uses_checkpoint else None
        with self._prepare_lock:
            if (name := f"{config.data.model_dump_json()} {checkpoint}") not in self._datasets:
                dataset = prepare(config.problem, self.source, config.data, checkpoint)
                if isinstance(dataset, Dataset) and not dataset.sizes["val"]:
                    raise InputError(
                        "A search ranks its trials on validation examples, and there are none. "
                        "Add examples, or raise data.val_share."
                    )
                self._datasets[name] = dataset
            return self._datasets[name]

    def _resolve_pretrained(self, config: Config) -> ModelSettings:
        """Resolve each checkpoint once, so that all trials get one commit even if the Hub's moves on."""
        return resolve_pretrained(config.model, config.data, self._pinned)

    def _training_data(self, config: Config, devices: Devices) -> Dataset:
        """Return what a trial trains on. Data is embedded once for each backbone, also under --refresh."""
        dataset, model = self._dataset(config), self._resolve_pretrained(config)
        if not model.is_frozen:
            return dataset
        with self._embed_lock:
            name = config.data.model_dump_json(), str(model.to_config()), str(model.pretrained)
            if name not in self._features:
                self._features[name] = embed(dataset, devices, model)
            return self._features[name]

    def _run(self, slot: Slot, number: int, point: Point, should_prune: Pruner | None) -> Trial:
        trial = Trial(number=number, point=point, overrides=self.search.overrides_at(point))
        self.board.trials[number] = trial
        started = time.monotonic()
        try:
            self._train(trial, self.search.config_at(point), slot, should_prune)
        except Pruned as reason:
            trial.status, trial.reason = "pruned", str(reason)
        except Outage:  # Not the trial's fault, so it must not lose for it.
            raise
        except (InputError, RunError) as error:
            trial.status, trial.reason = "failed", redact(" ".join(str(error).split()))
            self._errors_by_trial[number] = error
            if slot.workers:
                slot.workers.close()  # The next trial inherits nothing from a failure.
        trial.seconds = round(time.monotonic() - started, 2)
        if trial.reason:
            what = "was pruned" if trial.status == "pruned" else "failed"
            emit(Note(f"{trial.name} {what}: {trial.reason}"))
        return trial

    def _train(self, trial: Trial, config: Config, slot: Slot, should_prune: Pruner | None) -> None:
        def watch(event: Event) -> None:
            if isinstance(event, Progress):
                self.board.progress[trial.number] = event
            elif isinstance(event, Metrics) and event.step and "step_loss" not in event.values:
                trial.add_epoch(event.values)
                # Only our loops say when the last epoch has come, after which pruning saves nothing.
                is_over = event.unit == "epoch" and event.step >= config.train.epochs
                if should_prune and not is_over and (reason := should_prune(trial)):
                    raise Pruned(reason)

        dataset, settings = self._dataset(config), self._resolve_pretrained(config)
        devices = slot.devices[settings.framework]
        child = ChildRun(trial.name, " ".join(trial.overrides), config.redacted(), slot.workers, watch)
        with child_run(child) as trial.mlflow_run_id:
            rows = self._training_data(config, devices)
            start = resolve_warm_start(config, self.champion, rows)
            arguments = rows, devices, settings, config.train, config.seed, start
            if isinstance(devices, Devices) and isinstance(rows, Dataset):
                check_batch_splits(config.train.batch_size, devices.replicas)
                if should_prune and not self.session.refresh:
                    _prune_from_checkpoint(trial, train.entry(*arguments), watch)
            model = train(*arguments)
            scores = score(config.problem, model, dataset, devices, config.evaluate)
        if isinstance(scores, Unknown):
            trial.status = "planned"
            return
        if self.settings.metric not in scores.metrics:
            offered = ", ".join(name for name in scores.metrics if "baseline" not in name)
            raise InputError(
                f"search.metric={self.settings.metric} has no value here. Choose from: {offered}."
            )
        trial.cached = all(task.cached for task in self.session.summary.tasks if task.part == trial.name)
        trial.metrics, trial.beats_baseline = scores.metrics, scores.beats_baseline
        trial.curves, trial.model_digest = model.curves, model.digest
        self._trained[trial.number] = model, dataset, settings.framework
        trial.status = "completed"


@contextmanager
def open_slots(
    search: Search,
    parallelism: dict[Framework | None, Parallelism | None],
    devices: ByFramework,
    own: Workers,
) -> Iterator[Slots]:
    """Yield the slots, on this machine or on Dask. No process starts until a trial needs it."""
    with ExitStack() as stack:
        if search.settings.dask:
            yield _dask_slots(search, parallelism, dict(devices), own, stack)
        else:
            yield _local_slots(search, devices, own, stack)


def _first(devices: ByFramework) -> Devices:
    return next(iter(devices.values()))


def count_slots(search: Search, devices: Devices | Unknown) -> int:
    """Return how many trials would run at once. It is for a dry run, so it asks no cluster."""
    if search.settings.dask or isinstance(devices, Unknown):
        return search.settings.parallel or 1
    return len(allocate_slots(search.settings, search.checked[0].strategy, devices, _cores()))


def _cores() -> list[int]:
    return visible_cores()[: count_cores()]


def _local_slots(search: Search, by_framework: ByFramework, own: Workers, stack: ExitStack) -> Slots:
    devices = max(by_framework.values(), key=lambda each: len(each.gpus))
    shares = allocate_slots(search.settings, search.checked[0].strategy, devices, _cores())
    # Under a quota the cores are other containers' too, and all of them would crowd onto the first few.
    is_pinned = _cores() == visible_cores()
    slots = []
    for number, share in enumerate(shares, 1):
        limits = ResourceLimits(len(share.cpus), share.cpus if is_pinned else ())
        spawn = functools.partial(Worker, limits=limits)
        # The run's own workers are the first slot, so that they are still warm for `evaluate`.
        if number == 1:
            workers = own.restart_with(spawn)
        else:
            workers = stack.enter_context(closing(own.slot(f"slot{number}", spawn)))
        # Prefect draws an edge from `context` only for the very record that it returned.
        placed = {
            framework: each if each.gpus in ((), share.gpus) else each.model_copy(update={"gpus": share.gpus})
            for framework, each in by_framework.items()
        }
        slots.append(Slot(workers, placed))
    gpus = f" and {len(devices.gpus)} GPU(s)" if devices.gpus else ""
    emit(Note(f"up to {len(slots)} at a time, each on {len(shares[0].cpus)} core(s){gpus}"))
    return slots, lambda: len(slots)


def _dask_slots(
    search: Search,
    parallelism: dict[Framework | None, Parallelism | None],
    devices: ByFramework,
    own: Workers,
    stack: ExitStack,
) -> Slots:
    from trainshed.workers.dask_cluster import dask_cluster  # Dask is an optional dependency.

    settings, first = search.settings, search.checked[0]
    modules = [replace(first.problem, framework=name).module("fit") for name in devices]
    modules += {config.model.module for config in search.checked}
    cluster = stack.enter_context(
        dask_cluster(str(settings.dask), modules, first.model.folders, first.strategy.timeout_seconds)
    )
    cluster.set_trial_size(settings.cpus_per_trial, settings.trials_per_gpu)
    numbers = range(1, cluster.capacity() + 1)[: settings.parallel]
    pools = [stack.enter_context(closing(own.slot(f"slot{number}", cluster.spawn))) for number in numbers]
    for framework, section in parallelism.items():
        if section and (cluster.has_gpus or devices[framework].gpus):  # With no GPUs, the local plan holds.
            engine, probe = ENGINES[type(section)], pools[0].fresh()
            machine = probe.call(
                f"{engine.diagnostics}:describe_machine", with_gpus=engine.wants_gpus(section)
            )
            warn_of_unusable_gpus([machine])
            devices[framework] = engine.plan(section, [machine], None, first.train.precision)
    emit(Note(f"up to {len(pools)} at a time, on Dask"))
    return [Slot(workers, devices) for workers in pools], cluster.capacity


def _prune_from_checkpoint(trial: Trial, entry: Entry, watch: Listener) -> None:
    """Replay a checkpoint's curve, so that a trial that was pruned before is pruned again with no worker."""
    state = None if has_outdated_checkpoints(entry) else load_state(entry.checkpoints)
    history = state.history if state else ()
    epochs = [Metrics(values, epoch) for epoch, values in enumerate(history, 1)]
    try:
        for epoch in epochs:
            watch(epoch)
    except Pruned:
        trial.cached = True
        with current_session().reporting_as(f"train {trial.name}"):
            for epoch in epochs[: trial.epochs]:
                emit(epoch)
        raise
    trial.curves = {}  # The worker reports them again as it resumes.
