"""A benchmark's figures as tables and notes, the same for the terminal and for Prefect."""

from collections.abc import Sequence

from trainshed.benchmark.figures import Figures, by_kind_of_batch
from trainshed.benchmark.points import BATCH_NAMES
from trainshed.formatting import format_duration, markdown_table

Table = list[list[str]]


def tables(points: Sequence[Figures]) -> dict[str, Table]:
    """Return a table for each kind of batch, by title. The first row holds the headings."""
    found = {}
    for kind, series in by_kind_of_batch(points).items():
        rows = list(map(_cells, series))
        found[BATCH_NAMES[kind].capitalize()] = [list(rows[0]), *(list(row.values()) for row in rows)]
    return found


def notes(points: Sequence[Figures]) -> list[str]:
    """Return the sentences that say how the figures were measured."""
    first = points[0]
    lines = [f"On {first.hardware}. Each point is {first.steps:,} timed steps, after tracing and warm-up."]
    if first.baseline_accuracy is not None:
        lines.append(
            f"Accuracy is after those steps, on {first.held_out_examples:,} validation examples; "
            f"the commonest class gets {first.baseline_accuracy:.1%}."
        )
    if first.baseline_loss is not None:
        lines.append(f"The loss is after those steps; the baseline's is {first.baseline_loss:.3f}.")
    return [*lines, *filter(None, [simulation_notice(points)])]


def simulation_notice(points: Sequence[Figures]) -> str | None:
    if simulated := [point for point in points if point.simulated]:
        shared = "cores" if simulated[0].kind == "CPU" else "GPU"
        return f"Simulated devices share the same {shared}. They show what splitting costs, not GPU scaling."
    return None


def as_markdown(points: Sequence[Figures], verdict: str) -> str:
    blocks = []
    for title, rows in tables(points).items():
        blocks += [f"### {title}", markdown_table(rows)]
    return "\n\n".join([*blocks, *notes(points), "### Verdict", *verdict.splitlines()]) + "\n"


def _cells(point: Figures) -> dict[str, str]:
    rate = "{:,.0f}" if point.examples_per_second >= 100 else "{:.1f}"
    return {
        "strategy": point.strategy,
        "devices": f"{point.devices} {'simulated' if point.simulated else point.kind}",
        "batch": f"{point.batch_size:,}",
        "examples/s": " ± ".join(
            map(rate.format, (point.examples_per_second, point.examples_per_second_spread))
        ),
        "10 epochs": format_duration(point.ten_epochs_seconds),
        "speed-up": f"{point.speedup:.2f}",
        "efficiency": f"{point.efficiency:.0%}",
        "memory": f"{point.peak_memory_mb / 1024:.1f} GiB",
        "input wait": f"{point.input_wait_share:.0%}",
        "update": f"{point.update_share:.0%}",
        "tracing": format_duration(point.tracing_seconds),
        "warm-up": format_duration(point.warmup_seconds),
        **_score(point),
    }


def _score(point: Figures) -> dict[str, str]:
    if point.baseline_loss is not None:
        return {"loss": "-" if point.val_loss is None else f"{point.val_loss:.3f}"}
    return {"accuracy": "-" if point.val_accuracy is None else f"{point.val_accuracy:.1%}"}
