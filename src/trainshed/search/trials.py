"""The record of a trial, and how trials are ranked."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Literal

from pydantic import BaseModel

from trainshed.engines.checkpoints import TIMING_SUFFIXES
from trainshed.errors import list_some
from trainshed.records import Record

Status = Literal["running", "completed", "pruned", "failed", "planned"]


class Trial(BaseModel):
    """One training run of a search, at one point of the space. It is an item of the summary's `trials`."""

    number: int  # From 1, in the order in which they were proposed.
    point: dict[str, Any]
    overrides: list[str]
    status: Status = "running"
    reason: str = ""  # Why it failed or was pruned.
    metrics: dict[str, float] = {}  # On the validation split.
    beats_baseline: bool | None = None
    curves: dict[str, list[float]] = {}  # By epoch.
    model_digest: str | None = None
    rank: int | None = None
    cached: bool = False
    seconds: float = 0
    mlflow_run_id: str | None = None

    @property
    def name(self) -> str:
        return f"trial {self.number}"

    @property
    def epochs(self) -> int:
        return max(map(len, self.curves.values()), default=0)

    def add_epoch(self, metrics: dict[str, float]) -> None:
        names = [name for name in metrics if not name.endswith(TIMING_SUFFIXES)]
        self.curves = self.curves | {name: [*self.curves.get(name, ()), metrics[name]] for name in names}

    def outcome(self) -> dict[str, Any]:
        """Return the fields that are the same in a run and in its repeat from the cache."""
        return self.model_dump(exclude={"cached", "seconds", "mlflow_run_id"})


class Leaderboard(Record):
    """The result of `rank`."""

    metric: str
    ranks: dict[int, int]  # The rank of each completed trial, by its number.
    command: str  # The command that trains the best trial.


def best_first(trials: Sequence[Trial], metric: str, maximizes: bool) -> list[Trial]:
    """Sort by score, with unfinished trials last. A tie goes to the lower loss, then the earlier trial."""

    def order(trial: Trial) -> tuple[float, ...]:
        if trial.status != "completed":
            return 1 + (trial.status == "failed"), trial.number
        score = trial.metrics[metric]
        return 0, -score if maximizes else score, trial.metrics.get("val_loss", 0), trial.number

    return sorted(trials, key=order)


def ranking_warnings(trials: Sequence[Trial], metric: str) -> Iterator[str]:
    """Yield warnings about trials that failed, missed the baseline, gave the same model, or tied."""
    completed = [trial for trial in trials if trial.status == "completed"]
    if failed := [trial for trial in trials if trial.status == "failed"]:
        yield f"{_named(failed)} failed. The first one's cause: {failed[0].reason}"
    if poor := [trial for trial in completed if not trial.beats_baseline]:
        yield f"{_named(poor)} did not beat the baseline on the validation data."
    for same in _groups_with_same(completed, lambda trial: trial.model_digest):
        keys = [key for key, value in same[0].point.items() if any(each.point[key] != value for each in same)]
        yield f"{_named(same)} gave the very same model, so {' and '.join(keys)} changed nothing there."
    distinct = list({trial.model_digest: trial for trial in reversed(completed)}.values())[::-1]
    for tied in _groups_with_same(distinct, lambda trial: trial.metrics[metric]):
        cause = (
            "The validation examples are too few to tell them apart."
            if tied[0].beats_baseline
            else "They may give one answer to everything."
        )
        yield f"{_named(tied)} have the very same {metric}, {tied[0].metrics[metric]:.6g}. {cause}"


def _groups_with_same(trials: Sequence[Trial], what: Callable[[Trial], Hashable]) -> list[list[Trial]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[what(trial)].append(trial)
    return [group for group in groups.values() if len(group) > 1]


def _named(trials: Sequence[Trial]) -> str:
    numbers = list_some((str(trial.number) for trial in trials), 10)
    return f"Trials {numbers}" if len(trials) > 1 else f"Trial {numbers}"
