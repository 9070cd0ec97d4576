"""The leaderboard as a table, the same for the terminal and for Prefect."""

from collections.abc import Sequence

from trainshed.artifacts import markdown_code, markdown_table, printable
from trainshed.searching.trials import Trial

ALSO_SHOWN = ("val_loss", "val_accuracy", "val_auc")


def leaderboard(trials: Sequence[Trial], metric: str) -> list[list[str]]:
    """In the order given. The first row holds the headings."""
    others = [
        name for name in ALSO_SHOWN if name != metric and any(name in trial.metrics for trial in trials)
    ]
    metrics = [metric, *others]
    return [
        ["rank", "trial", *trials[0].point, *metrics, "epochs", "status"],
        *(
            [
                str(trial.rank or "-"),
                str(trial.number),
                *values_of(trial),
                *(f"{trial.metrics[name]:.4f}" if name in trial.metrics else "-" for name in metrics),
                str(trial.epochs),
                status_of(trial),
            ]
            for trial in trials
        ),
    ]


def values_of(trial: Trial) -> list[str]:
    return [printable(override.partition("=")[2]) for override in trial.overrides]


def status_of(trial: Trial) -> str:
    if trial.beats_baseline is False:
        return "fails baseline"
    return "cached" if trial.cached and trial.status == "completed" else trial.status


def as_markdown(trials: Sequence[Trial], metric: str, command: str) -> str:
    blocks = [
        f"### Trials, by {metric}",
        markdown_table(leaderboard(trials, metric)),
        "This trains the best one, from the cache:",
        markdown_code(command),
    ]
    return "\n\n".join(blocks) + "\n"
