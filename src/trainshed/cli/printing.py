"""Prints a run's summary, tables and wrapped text for people to read."""

import shlex
import textwrap
from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size

from trainshed.benchmark.report import notes, tables
from trainshed.formatting import format_duration, printable
from trainshed.gate.records import describe_comparison
from trainshed.runtime.summary import BestTrial, Summary
from trainshed.search.report import leaderboard
from trainshed.search.trials import Trial
from trainshed.tracking.location import live_ui

WIDTH = 110


def print_summary(summary: Summary) -> None:
    if summary.dry_run:
        _print_dry_run(summary)
    elif summary.points:
        _print_benchmark(summary)
    else:
        _print_run(summary)
    for warning in summary.warnings:
        print(f"Warning: {printable(warning)}")
    if (data := summary.data) and (data.added or data.removed or data.relabelled):
        print(f"Data:   {data.describe()}, against the champion's")
    if model := summary.model:
        print(f"Model:  {printable(model.describe())}")
        print_wrapped(
            " " * 8, *describe_comparison(model.gate), *(f"Held: {reason}." for reason in model.held)
        )
        if model.champion != model.version:
            served = f"The champion is version {model.champion}" if model.champion else "There is no champion"
            command = shlex.join(["trainshed", "promote", model.name, str(model.version)])
            choice = "Mend the cause and run again, or accept this one" if model.held else "To use this one"
            print(f"        {served}. {choice}: {command}")
        elif not model.promoted:
            print("        It is the champion.")
    if summary.hub_url:
        print(f"Hub:    {summary.hub_url}")
    if summary.mlflow_url:
        print(f"MLflow: {'' if live_ui() else 'start `trainshed up`, then open '}{summary.mlflow_url}")
    if summary.verdict:
        print("\nVerdict")
        print_wrapped("  ", *summary.verdict.splitlines())


def print_rows(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    """Print the rows in aligned columns."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(indent + "  ".join(map(set_cell_size, row, widths)).rstrip())


def print_wrapped(label: str, *lines: str) -> None:
    """Print the lines wrapped: the first after the label, and the others aligned with it."""
    indent = " " * len(label)
    for line in lines:
        print(textwrap.fill(printable(line), WIDTH, initial_indent=label, subsequent_indent=f"{indent}  "))
        label = indent


def _print_dry_run(summary: Summary) -> None:
    if summary.source:
        print(printable(summary.source))
    for trial in summary.trials:
        pruned = " (pruned before)" if trial.status == "pruned" else ""
        print(f"{trial.name}{pruned}: {printable(' '.join(trial.overrides))}")
    rows = [
        (f"{task.name} {task.part}".rstrip(), "cached" if task.cached else "would run", task.reason)
        for task in summary.tasks
    ]
    print_rows(rows)


def _print_run(summary: Summary) -> None:
    print(f"\n{summary.recipe} ({summary.devices})")
    tasks = [task for task in summary.tasks if not task.part]
    print_rows(
        [(task.name, "cached" if task.cached else "ran", format_duration(task.seconds)) for task in tasks],
        "  ",
    )
    print()
    if summary.best:
        _print_trials(summary.trials, summary.best)
    print_rows([(name, f"{value:.4f}") for name, value in summary.metrics.items()], "  ")
    print()


def _print_trials(trials: list[Trial], best: BestTrial) -> None:
    ranked = sorted(trials, key=lambda trial: trial.rank or len(trials) + 1)
    print_rows(leaderboard(ranked, best.metric), "  ")
    print(f"\nTrial {best.number} is the best by {best.metric}. To repeat it, with nothing retrained:")
    print(f"  {printable(best.command)}")
    print("\nOnly that one has seen the test split:")


def _print_benchmark(summary: Summary) -> None:
    print(f"\n{summary.recipe}")
    for title, rows in tables(summary.points).items():
        print(f"\n{title}")
        print_rows(rows, "  ")
    print("", *notes(summary.points), sep="\n")
    if cached := {point.name for point in summary.points if point.cached}:
        print(f"{len(cached)} point(s) come from the cache; --refresh measures them again.")
