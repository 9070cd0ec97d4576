"""The `rank` task: orders a search's trials, and writes the leaderboard."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import yaml

from trainshed.cache.digests import digest_of
from trainshed.cache.keys import Key
from trainshed.events import Metrics, emit, warn
from trainshed.formatting import markdown_code, write_table
from trainshed.records import REPORT
from trainshed.runtime.task import Job, cached_task
from trainshed.search.report import hyperparameter_values, leaderboard_markdown
from trainshed.search.trials import Leaderboard, Trial, best_first, ranking_warnings

if TYPE_CHECKING:
    from trainshed.tracking.run import TrackedRun

PLOT = "trainshed.search.plot"
MAX_COMMAND_LENGTH = 2000  # MLflow cuts a description at 8,000 characters, and the model's link follows.


@dataclass(frozen=True)
class Standings:
    """A search's finished trials, and how to repeat the best."""

    trials: list[Trial]
    metric: str
    maximizes: bool
    command: str  # Trains the best trial.
    config: dict[str, Any]  # The best trial's.

    def ranked(self) -> list[Trial]:
        ordered = enumerate(best_first(self.trials, self.metric, self.maximizes), 1)
        return [
            Trial(**trial.outcome() | {"rank": position if trial.status == "completed" else None})
            for position, trial in ordered
        ]


def _key(standings: Standings) -> Key:
    return Key(
        settings={"search": {"metric": standings.metric, "maximizes": standings.maximizes}},
        inputs={
            "the trials": digest_of([trial.outcome() for trial in standings.trials]),
            "the best config": digest_of([standings.command, standings.config]),
        },
        code=[PLOT, ranking_warnings.__module__],
    )


def _log(run: "TrackedRun", board: Leaderboard, standings: Standings) -> None:
    from prefect.artifacts import create_markdown_artifact

    ranked = standings.ranked()
    create_markdown_artifact(leaderboard_markdown(ranked, board.metric, board.command), key="leaderboard")
    for trial in ranked:
        if child := run.children.get(trial.name):  # A trial with invalid settings has no run.
            child.set_tags({"trial": str(trial.number), "trial.status": trial.status})
            if trial.rank:
                child.set_tags({"beats_baseline": str(trial.beats_baseline).lower()})
                child.log_metrics([Metrics({"rank": trial.rank})])
    best = run.children[ranked[0].name]
    command = markdown_code(board.command)
    how = command if len(command) <= MAX_COMMAND_LENGTH else "Its command is the artifact rank/best.txt."
    run.describe(f"[{ranked[0].name}]({best.path})\n\n{how}", heading="Best")


@cached_task(_key, log=_log)
def rank(job: Job, standings: Standings) -> Leaderboard:
    """Order the trials by their validation scores, plot the space, and warn of scores that are unreliable."""
    ranked, metric, folder = standings.ranked(), standings.metric, job.out / REPORT
    for text in ranking_warnings(standings.trials, metric):
        warn(text)
    emit(Metrics({f"best_{name}": value for name, value in ranked[0].metrics.items()}))
    rows = [
        {
            "rank": trial.rank,
            "trial": trial.number,
            **dict(zip(trial.point, hyperparameter_values(trial), strict=True)),
            **{name: trial.metrics.get(name) for name in [metric, *ranked[0].metrics]},
            **trial.model_dump(include={"status", "beats_baseline", "reason"}),
        }
        for trial in ranked
    ]
    write_table(folder, "leaderboard", rows)
    (folder / "best.txt").write_text(f"{standings.command}\n", "utf-8", "surrogateescape")
    (folder / "best.yaml").write_text(
        yaml.safe_dump(standings.config, allow_unicode=True, sort_keys=False), "utf-8"
    )
    in_order = sorted(ranked, key=lambda trial: trial.number)
    job.workers.any().call(f"{PLOT}:plot_space", trials=in_order, metric=metric, path=folder / "space.png")
    ranks = {trial.number: trial.rank for trial in ranked if trial.rank}
    return Leaderboard(metric=metric, ranks=ranks, command=standings.command)
