"""Calls a problem's `fit` on a worker, and makes the record of its model."""

import tempfile
from pathlib import Path

import numpy as np

from trainshed.cache.dependencies import record_paths_in
from trainshed.cache.digests import digest_of, file_digest
from trainshed.data.prepared import reader_settings
from trainshed.engines.run import NotTheChief, Run
from trainshed.engines.settings import TrainSettings
from trainshed.errors import InputError
from trainshed.events import warn
from trainshed.problems.problem import EXAMPLES, Problem
from trainshed.problems.tracebacks import running_user_code
from trainshed.records import VAL_OUTPUTS, Dataset, Devices, Model
from trainshed.settings import ModelSettings
from trainshed.workers.network import this_worker

LOOPS = "trainshed.fit_keras and trainshed.fit_torch"


def fit_model(
    hook: str,
    dataset: Dataset,
    devices: Devices,
    model: ModelSettings,
    train: TrainSettings,
    seed: int,
    out: Path,
    model_dir: str,
    checkpoints: Path,
    classes: list[str],
    refit_of: Path | None,
    start_from: Path | None,
) -> tuple[Model, bool, bool] | None:
    """Train a model into `out / model_dir`.

    The chief returns it, whether it has seen the examples, and whether `fit` has asked for `start_from`.
    `hook` names `fit`, so that another host is sent its code.
    """
    problem, reader = Problem.of(dataset, model), reader_settings(dataset)
    with tempfile.TemporaryDirectory() as scratch:
        # Every worker runs `fit`, and what the others save must not mix with the chief's.
        folder = out / model_dir if this_worker.is_chief else Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        run = Run(
            dataset, devices, model, train, seed, folder, checkpoints, reader.get("target", ""), classes
        )
        run.refit_of, run.champion_dir = refit_of, start_from
        try:
            with running_user_code(traced=not problem.is_packaged):
                record_paths_in([] if problem.is_packaged else model.options)
                open_split = problem.load("open_split")
                returned = problem.load("fit")(open_split(dataset, "train"), open_split(dataset, "val"), run)
        except NotTheChief:
            return None
    if not this_worker.is_chief:
        return None
    run.replay_log()
    outcome, files = run.outcome, sorted(filter(Path.is_file, folder.rglob("*")))
    if returned is not None and not files:
        raise InputError(f"{hook} returns its model, and should save it for `load`:\n\n{EXAMPLES['fit']}")
    _warn_of_unread_settings(run, train)
    if outcome.val_outputs is not None:
        np.save(out / VAL_OUTPUTS, outcome.val_outputs, allow_pickle=False)
    digest = outcome.digest or digest_of(
        [reader, dataset.classes, {file.relative_to(folder).as_posix(): file_digest(file) for file in files}]
    )
    trained = Model(
        problem=dataset.problem,
        digest=digest,
        framework=devices.framework,
        weights=outcome.weights,
        curves=outcome.curves,
        kept_epoch=outcome.kept_epoch,
        resumed_from_step=outcome.resumed_from_step,
    )
    return trained, outcome.has_seen_examples, "start_from" in vars(run)


def _warn_of_unread_settings(run: Run, train: TrainSettings) -> None:
    if run.devices.count > 1 and not run.outcome.is_from_a_loop:
        warn(f"`fit` had {run.devices.count} devices, but only {LOOPS} spread a model over several.")
    unread = sorted(train.model_fields_set - {"retries", "checkpoint_seconds", "warm_start"})
    if unread and "settings" not in vars(run):
        warn(
            f"`fit` does not read train.{unread[0]}. That section is for {LOOPS}. "
            "Put your own settings under model, and read them from run.params."
        )
