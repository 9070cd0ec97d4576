"""Shows a search's trials: live in the terminal, and at the end as a leaderboard."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from trainshed.events import Progress
from trainshed.formatting import markdown_code, markdown_table, printable
from trainshed.search.space import SearchSettings
from trainshed.search.trials import Trial, best_first

EXTRA_METRICS = ("val_loss", "val_accuracy", "val_auc")
RESERVED_LINES = 6  # The terminal's lines that the live table's rows leave free.


def leaderboard(trials: Sequence[Trial], metric: str) -> list[list[str]]:
    """Return a row of headings, and a row for each trial in the order given."""
    others = [
        name for name in EXTRA_METRICS if name != metric and any(name in trial.metrics for trial in trials)
    ]
    metrics = [metric, *others]
    return [
        ["rank", "trial", *trials[0].point, *metrics, "epochs", "status"],
        *(
            [
                str(trial.rank or "-"),
                str(trial.number),
                *hyperparameter_values(trial),
                *(f"{trial.metrics[name]:.4f}" if name in trial.metrics else "-" for name in metrics),
                str(trial.epochs),
                _status(trial),
            ]
            for trial in trials
        ),
    ]


def leaderboard_markdown(trials: Sequence[Trial], metric: str, command: str) -> str:
    blocks = [
        f"### Trials, by {metric}",
        markdown_table(leaderboard(trials, metric)),
        "This trains the best one, from the cache:",
        markdown_code(command),
    ]
    return "\n\n".join(blocks) + "\n"


def hyperparameter_values(trial: Trial) -> list[str]:
    """Return the value of each hyperparameter of the trial, as it is shown."""
    return [printable(override.partition("=")[2]) for override in trial.overrides]


class TrialTable:
    """The table in the terminal that follows the trials while they run."""

    def __init__(self, settings: SearchSettings, keys: list[str], total: int) -> None:
        self.settings, self.keys, self.total = settings, keys, total
        self.trials: dict[int, Trial] = {}
        self.progress: dict[int, Progress] = {}

    @contextmanager
    def shown_on(self, console: Console) -> Iterator[None]:
        with Live(
            console=console,
            get_renderable=lambda: self.table(console.height - RESERVED_LINES),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=2,
        ):
            yield

    def table(self, max_rows: int) -> Table:
        """Return a table of the running trials, and then the best so far."""
        metric = self.settings.metric
        trials = best_first(list(self.trials.copy().values()), metric, self.settings.maximizes)
        running = [trial for trial in trials if trial.status == "running"]
        ended = [trial for trial in trials if trial not in running]
        table = Table(
            box=None,
            padding=(0, 1, 0, 0),
            expand=True,
            title=f"{len(ended)} of {self.total} trials have ended",
            title_justify="left",
        )
        for heading in ("trial", "status", "epochs", "val loss", metric):
            table.add_column(Text(heading), no_wrap=True)
        # The hyperparameters come last, in the only column that shrinks on a narrow terminal.
        table.add_column(Text(" ".join(key.rpartition(".")[2] for key in self.keys)), no_wrap=True, ratio=1)
        for trial in itertools.islice([*running, *ended], max(max_rows, 1)):
            cells = [
                str(trial.number),
                self._activity(trial) if trial in running else _status(trial),
                str(trial.epochs),
                f"{trial.curves['val_loss'][-1]:.4f}" if "val_loss" in trial.curves else "",
                f"{trial.metrics[metric]:.4f}" if metric in trial.metrics else "",
                " ".join(hyperparameter_values(trial)),
            ]
            table.add_row(*(Text(printable(cell)) for cell in cells))
        return table

    def _activity(self, trial: Trial) -> str:
        progress = self.progress.get(trial.number)
        if progress and progress.total:
            return f"{progress.label} {progress.done / progress.total:.0%}"
        return "starting"


def _status(trial: Trial) -> str:
    if trial.beats_baseline is False:
        return "fails baseline"
    return "cached" if trial.cached and trial.status == "completed" else trial.status
