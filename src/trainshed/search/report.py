"""The leaderboard as a table, the same for the terminal and for Prefect."""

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

ALSO_SHOWN = ("val_loss", "val_accuracy", "val_auc")

LINES_AROUND = 6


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


class Board:
    def __init__(self, settings: SearchSettings, keys: list[str], total: int) -> None:
        self.settings, self.keys, self.total = settings, keys, total
        self.trials: dict[int, Trial] = {}
        self.progress: dict[int, Progress] = {}

    @contextmanager
    def shown_on(self, console: Console) -> Iterator[None]:
        with Live(
            console=console,
            get_renderable=lambda: self.table(console.height - LINES_AROUND),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=2,
        ):
            yield

    def table(self, most_rows: int) -> Table:
        """Those that are running, and then the best so far."""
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
        for heading in ("trial", "status", "epochs", "loss now", metric):
            table.add_column(Text(heading), no_wrap=True)
        # Last, and the only one that gives way on a narrow terminal.
        table.add_column(Text(" ".join(key.rpartition(".")[2] for key in self.keys)), no_wrap=True, ratio=1)
        for trial in itertools.islice([*running, *ended], max(most_rows, 1)):
            cells = [
                str(trial.number),
                self._activity(trial) if trial in running else status_of(trial),
                str(trial.epochs),
                f"{trial.curves['val_loss'][-1]:.4f}" if trial.epochs else "",
                f"{trial.metrics[metric]:.4f}" if metric in trial.metrics else "",
                " ".join(values_of(trial)),
            ]
            table.add_row(*(Text(printable(cell)) for cell in cells))
        return table

    def _activity(self, trial: Trial) -> str:
        progress = self.progress.get(trial.number)
        return (
            f"{progress.label} {progress.done / progress.total:.0%}"
            if progress and progress.total
            else "starting"
        )
