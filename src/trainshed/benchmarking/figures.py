"""A point's figures, alone and against one device."""

import statistics
from collections.abc import Sequence

from pydantic import BaseModel

from trainshed.benchmarking.points import Point
from trainshed.benchmarking.settings import Batch
from trainshed.records import Record, Timing

PROJECTED_EPOCHS = 10


class Figures(BaseModel):
    """One of the summary's `points`."""

    name: str
    strategy: str
    devices: int
    kind: str
    simulated: bool
    hardware: str
    fixed_batch: Batch
    batch_size: int
    steps: int
    examples_per_second: float
    examples_per_second_spread: float
    ten_epochs_seconds: float
    speedup: float
    efficiency: float
    peak_memory_mb: float
    input_wait_share: float
    update_share: float
    tracing_seconds: float
    warmup_seconds: float
    held_out_examples: int
    val_accuracy: float | None = None
    val_loss: float | None = None
    baseline_accuracy: float | None = None
    baseline_loss: float | None = None
    cached: bool = False
    mlflow_run_id: str | None = None


class Comparison(Record):
    points: list[Figures]
    verdict: str


def of_all_workers(timings: Sequence[Timing]) -> Timing:
    """Workers move in step, so the chief's times are everyone's. They wait and fill memory on their own."""
    peaks = [timing.peak_memory_mb for timing in timings]
    return timings[0].model_copy(
        update={
            "input_wait_share": max(timing.input_wait_share for timing in timings),
            "peak_memory_mb": max(peaks) if timings[0].kind == "GPU" else sum(peaks),
        }
    )


def own_metrics(timing: Timing) -> dict[str, float]:
    rate = statistics.median(timing.rates)
    measured = {"peak_memory_mb", "input_wait_share", "update_share", "tracing_seconds", "warmup_seconds"}
    return {
        "examples_per_second": rate,
        "examples_per_second_spread": statistics.stdev(timing.rates),
        "ten_epochs_seconds": PROJECTED_EPOCHS * timing.train_examples / rate,
        **timing.model_dump(include=measured),
        **{f"val_{name}": value for name, value in timing.scores.items()},
        **{f"baseline_{name}": value for name, value in timing.baseline.items()},
    }


def compare(points: Sequence[Point], timings: Sequence[Timing]) -> list[Figures]:
    """By kind of batch, and then from one device up. The one-device point opens each kind."""
    rising = list(zip(points, timings, strict=True))[::-1]
    reference = statistics.median(rising[0][1].rates)
    kinds: list[Batch] = list(dict.fromkeys(point.batch for point in points if point.batch)) or ["global"]
    return [
        Figures.model_validate(
            timing.model_dump()
            | own_metrics(timing)
            | {
                "name": point.name,
                "fixed_batch": kind,
                "speedup": (speedup := statistics.median(timing.rates) / reference),
                "efficiency": speedup / timing.devices,
            }
        )
        for kind in kinds
        for point, timing in rising
        if point.batch in (kind, None)
    ]


def by_kind_of_batch(points: Sequence[Figures]) -> dict[Batch, list[Figures]]:
    kinds = dict.fromkeys(point.fixed_batch for point in points)
    return {kind: [point for point in points if point.fixed_batch == kind] for kind in kinds}
