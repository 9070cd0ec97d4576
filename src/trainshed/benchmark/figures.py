"""Turns timings into each point's figures, compares them with one device's, and names the bottleneck."""

import statistics
from collections.abc import Sequence

from pydantic import BaseModel

from trainshed.benchmark.points import BATCH_NAMES, BatchKind, Point, Timing
from trainshed.records import Record

PROJECTED_EPOCHS = 10
GOOD_EFFICIENCY = 0.8
HIGH_INPUT_WAIT = 0.25


class Figures(BaseModel):
    """One point's results, as the summary's `points` lists them."""

    name: str
    strategy: str
    devices: int
    kind: str
    simulated: bool
    hardware: str
    fixed_batch: BatchKind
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


class Scaling(Record):
    """A whole benchmark's results."""

    points: list[Figures]
    verdict: str


def combine_timings(timings: Sequence[Timing]) -> Timing:
    """Combine the workers' timings. They run in step, so only their input waits and memory differ."""
    peaks = [timing.peak_memory_mb for timing in timings]
    return timings[0].model_copy(
        update={
            "input_wait_share": max(timing.input_wait_share for timing in timings),
            "peak_memory_mb": max(peaks) if timings[0].kind == "GPU" else sum(peaks),
        }
    )


def point_metrics(timing: Timing) -> dict[str, float]:
    """Return the metrics of a point that need no comparison with another."""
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
    """Return the figures by kind of batch, and then from one device up. One device opens each kind."""
    rising = list(zip(points, timings, strict=True))[::-1]
    reference = statistics.median(rising[0][1].rates)
    kinds: list[BatchKind] = list(dict.fromkeys(point.batch for point in points if point.batch)) or ["global"]
    return [
        Figures.model_validate(
            timing.model_dump()
            | point_metrics(timing)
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


def by_kind_of_batch(points: Sequence[Figures]) -> dict[BatchKind, list[Figures]]:
    kinds = dict.fromkeys(point.fixed_batch for point in points)
    return {kind: [point for point in points if point.fixed_batch == kind] for kind in kinds}


def scaling_verdict(points: Sequence[Figures]) -> str:
    """Return a line for each kind of batch and each strategy on the most devices, the fastest first."""
    lines = []
    for kind, series in by_kind_of_batch(points).items():
        max_scale = max(map(_scale, series))
        largest = sorted(
            (each for each in series if _scale(each) == max_scale), key=lambda each: -each.speedup
        )
        lines += [f"{each.strategy}, {BATCH_NAMES[kind]}: {_diagnose(each, series[0])}" for each in largest]
    return "\n".join(lines)


def _scale(point: Figures) -> tuple[bool, bool, int]:
    """Return a key that orders points by size. Real devices say more than any number of simulated ones."""
    return point.devices > 1, not point.simulated, point.devices


def _step_seconds(point: Figures) -> float:
    return point.batch_size / point.examples_per_second


def _diagnose(point: Figures, one: Figures) -> str:
    """Say what limits the speed of `point`, given the figures of `one` device."""
    waiting = f"{point.input_wait_share:.0%} of the time goes on waiting for batches"
    if point.devices == 1:
        if point.input_wait_share >= HIGH_INPUT_WAIT:
            return f"bound by input. On one device, {waiting}."
        return f"no verdict on scaling, since only one device was timed. {waiting}."

    # Simulated devices add no hardware, so the most that they can do is to lose nothing.
    reached = point.speedup if point.simulated else point.efficiency
    devices = f"{point.devices} {'simulated ' if point.simulated else ''}{point.kind}s"
    facts = f"On {devices} it is {point.speedup:.2f} times as fast as one device"
    if not point.simulated:
        facts += f" ({point.efficiency:.0%} efficiency)"
    elif point.fixed_batch == "per_device" and point.speedup > 1:
        facts += " (its batch is larger, on the same hardware)"
    # One device's update is the optimizer alone. The rest is the cost of having several.
    alone = one.update_share * _step_seconds(one) / _step_seconds(point)
    exchanging = max(point.update_share - alone, 0)
    updating = f"{exchanging:.0%} of a step goes on keeping the devices in step"
    if reached >= GOOD_EFFICIENCY and not point.simulated:
        return f"scaling well. {facts}."
    lost = 1 - reached
    waits_most = point.input_wait_share >= exchanging
    if waits_most and point.input_wait_share >= (lost / 2 if reached < GOOD_EFFICIENCY else HIGH_INPUT_WAIT):
        return f"bound by input. {facts}, and {waiting}. Make the input lighter before you add devices."
    if reached >= GOOD_EFFICIENCY:
        return f"no loss to input or communication. {facts}. Only real devices can show scaling."
    if exchanging >= lost / 2:
        return f"bound by communication. {facts}, and {updating}. A larger batch would shrink that fraction."
    return (
        f"bound by the devices themselves. {facts}; only {waiting}, and {updating}. "
        f"{'They compete for the same hardware' if point.simulated else 'Each does too little in a step'}."
    )
