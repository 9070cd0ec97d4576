"""Random and TPE sampling, and median pruning, with Optuna. Each call makes a new study in memory."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState, create_trial

from trainshed.search.space import Axis, Choices, Interval, Point, Range, SearchSettings, Space
from trainshed.search.trials import Trial

TPE_STARTUP_TRIALS = 5
MAX_TPE_ATTEMPTS = 5  # Then a new point is sampled at random: on few choices, TPE keeps returning its best.
SIGNIFICANT_DIGITS = 4  # A sampled number is rounded, so that it can be read and typed.

optuna.logging.set_verbosity(optuna.logging.WARNING)


def sample(space: Space, settings: SearchSettings, history: Sequence[Trial], taken: Sequence[Point]) -> Point:
    """Return a point that is not `taken`. It depends only on the arguments, so a search can be repeated."""
    distributions = {key: _distribution(axis) for key, axis in space.items()}
    known = [
        create_trial(
            params={key: _to_optuna(axis, trial.point[key]) for key, axis in space.items()},
            distributions=distributions,
            # TPE ranks a pruned trial below all that completed, and so uses_tpe to avoid failures too.
            state=TrialState.COMPLETE if trial.status == "completed" else TrialState.PRUNED,
            value=trial.metrics.get(settings.metric),
        )
        for trial in history
    ]
    for attempt in itertools.count():
        seed = int(np.random.default_rng([settings.seed, len(taken), attempt]).integers(2**31))
        uses_tpe = settings.sampler == "tpe" and attempt < MAX_TPE_ATTEMPTS
        study = optuna.create_study(
            direction="maximize" if settings.maximizes else "minimize",
            sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=TPE_STARTUP_TRIALS)
            if uses_tpe
            else optuna.samplers.RandomSampler(seed),
        )
        study.add_trials(known if uses_tpe else [])
        sampled = study.ask(distributions).params
        digits = SIGNIFICANT_DIGITS + attempt // 20  # A narrow interval has only so many short numbers.
        point = {key: _from_optuna(axis, sampled[key], digits) for key, axis in space.items()}
        if point not in taken:
            break
    return point


def median_pruner(settings: SearchSettings, history: Sequence[Trial]) -> Callable[[Trial], str | None]:
    """Return a function that says why a trial should be pruned, or None while it keeps up with `history`."""

    def should_prune(trial: Trial) -> str | None:
        # A metric such as the AUC is known only at the end.
        metric = settings.metric if settings.metric in trial.curves else "val_loss"
        if metric not in trial.curves:  # A user's own loop has logged neither.
            return None
        study = optuna.create_study(
            direction="maximize" if metric == settings.metric and settings.maximizes else "minimize",
            pruner=optuna.pruners.MedianPruner(settings.prune_after_trials, settings.prune_from_epoch),
        )
        completed = [each for each in history if each.status == "completed"]
        study.add_trials(
            create_trial(value=0, intermediate_values=dict(enumerate(each.curves.get(metric, ()), 1)))
            for each in completed
        )
        running = study.ask()
        for epoch, value in enumerate(trial.curves[metric], 1):
            running.report(value, epoch)
        if not running.should_prune():
            return None
        return (
            f"after {trial.epochs} epoch(s), its best {metric} is worse than the median of "
            f"{len(completed)} earlier trial(s) at that epoch"
        )

    return should_prune


def _distribution(axis: Axis) -> BaseDistribution:
    """Return the axis for Optuna. It takes no lists as choices, so it is given their indices."""
    match axis:
        case Choices():
            return CategoricalDistribution(range(axis.count))
        case Range():
            return IntDistribution(0, axis.count - 1)
        case Interval(is_whole=True):
            return IntDistribution(int(axis.low), int(axis.high), log=axis.is_log)
    return FloatDistribution(axis.low, axis.high, log=axis.is_log)


def _from_optuna(axis: Axis, sampled: Any, digits: int) -> Any:
    if not isinstance(axis, Interval):
        return axis.value(sampled)
    return sampled if axis.is_whole else min(max(float(f"{sampled:.{digits}g}"), axis.low), axis.high)


def _to_optuna(axis: Axis, value: Any) -> Any:
    match axis:
        case Choices():
            return axis.values.index(value)
        case Range():
            return round((value - float(axis.start)) / float(axis.step))
    return value
