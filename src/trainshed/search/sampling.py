"""Optuna's part: random and TPE sampling, and pruning. Each question gets a study of its own, in memory."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState, create_trial

from trainshed.search.space import Axis, Choices, Interval, Point, Range, SearchSettings, Space
from trainshed.search.trials import Trial

RANDOM_BEFORE_TPE = 5
TPE_ATTEMPTS = 5  # At a point that is new. On few choices TPE keeps returning to its best.
DIGITS = 4  # Of a sampled number, so that it can be read and typed.

optuna.logging.set_verbosity(optuna.logging.WARNING)


def sample(space: Space, settings: SearchSettings, history: Sequence[Trial], taken: Sequence[Point]) -> Point:
    distributions = {key: _distribution(axis) for key, axis in space.items()}
    known = [
        create_trial(
            params={key: _coordinate(axis, trial.point[key]) for key, axis in space.items()},
            distributions=distributions,
            # TPE ranks a pruned trial below all that completed, and so learns to avoid failures too.
            state=TrialState.COMPLETE if trial.status == "completed" else TrialState.PRUNED,
            value=trial.metrics.get(settings.metric),
        )
        for trial in history
    ]
    for attempt in itertools.count():
        seed = int(np.random.default_rng([settings.seed, len(taken), attempt]).integers(2**31))
        learns = settings.sampler == "tpe" and attempt < TPE_ATTEMPTS
        study = optuna.create_study(
            direction="maximize" if settings.maximizes else "minimize",
            sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_BEFORE_TPE)
            if learns
            else optuna.samplers.RandomSampler(seed),
        )
        study.add_trials(known if learns else [])
        drawn = study.ask(distributions).params
        # A narrow interval has only so many short numbers.
        point = {key: _value(axis, drawn[key], DIGITS + attempt // 20) for key, axis in space.items()}
        if point not in taken:
            break
    return point


def median_pruner(settings: SearchSettings, history: Sequence[Trial]) -> Callable[[Trial], str | None]:
    def judge(trial: Trial) -> str | None:
        # A metric such as the AUC is known only at the end.
        metric = settings.metric if settings.metric in trial.curves else "val_loss"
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

    return judge


def _distribution(axis: Axis) -> BaseDistribution:
    """Optuna takes no lists as choices, so it is given their positions."""
    match axis:
        case Choices():
            return CategoricalDistribution(range(axis.count))
        case Range():
            return IntDistribution(0, axis.count - 1)
        case Interval(is_whole=True):
            return IntDistribution(int(axis.low), int(axis.high), log=axis.is_log)
    return FloatDistribution(axis.low, axis.high, log=axis.is_log)


def _value(axis: Axis, drawn: Any, digits: int) -> Any:
    if not isinstance(axis, Interval):
        return axis.value(drawn)
    return drawn if axis.is_whole else min(max(float(f"{drawn:.{digits}g}"), axis.low), axis.high)


def _coordinate(axis: Axis, value: Any) -> Any:
    match axis:
        case Choices():
            return axis.values.index(value)
        case Range():
            return round((value - float(axis.start)) / float(axis.step))
    return value
