"""The `benchmark` settings, and the points that they ask for, with each one's devices and sizes."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator

from trainshed.engines.planning import plan_devices, plan_ranks
from trainshed.engines.settings import TrainSettings
from trainshed.errors import InputError
from trainshed.records import (
    PYTORCH,
    Devices,
    Framework,
    Record,
)
from trainshed.settings import Settings
from trainshed.workers.hardware import count_visible_gpus
from trainshed.workers.strategies import (
    ALL_REDUCES,
    MAX_DEVICES,
    Parallelism,
    ParallelSettings,
    StrategyName,
    StrategySettings,
)

BatchKind = Literal["per_device", "global"]

SIMULATED_DEVICES = 4
STEPS_MODULES: dict[Framework | None, str] = {
    "keras": "trainshed.benchmark.keras_steps",
    "torch": "trainshed.benchmark.torch_steps",
}
BATCH_NAMES: dict[BatchKind, str] = {"per_device": "fixed batch per device", "global": "fixed global batch"}


class Small(Settings):
    """Smaller sizes for a CPU or for simulated devices. None keeps the general size."""

    batch_size: PositiveInt | None = None
    steps: int | None = Field(None, ge=2)
    held_out: PositiveInt | None = None


class BenchmarkSettings(Settings):
    recipe: str | None = None
    strategies: list[StrategyName] | None = Field(None, min_length=1)
    devices: list[Annotated[int, Field(ge=1, le=MAX_DEVICES)]] | None = Field(None, min_length=1)
    batches: list[BatchKind] = Field(["per_device", "global"], min_length=1)
    steps: int = Field(160, ge=2)
    warmup_steps: NonNegativeInt = 2
    repeats: int = Field(4, ge=2)
    held_out: PositiveInt = 10_000
    small: Small = Small()

    @field_validator("strategies", "devices", "batches", mode="before")
    @classmethod
    def _one_is_a_list_of_one(cls, given: Any) -> Any:
        return given if given is None or isinstance(given, list) else [given]


@dataclass(frozen=True)
class Point:
    """One configuration to time: a strategy on some number of devices, with one kind of batch."""

    strategy: Parallelism
    batch: BatchKind | None  # None on one device, where both kinds are the same.

    @property
    def name(self) -> str:
        kind = f", {BATCH_NAMES[self.batch]}" if self.batch else ""
        if isinstance(self.strategy, ParallelSettings):
            return f"{PYTORCH} on {self.strategy.replicas}{kind}"
        hosts = " hosts" if self.strategy.hosts else ""
        return f"{self.strategy.name} on {self.strategy.count}{hosts}{kind}"


@dataclass(frozen=True)
class Workload:
    """The devices and sizes that a point is timed with."""

    devices: Devices
    train: TrainSettings
    steps: int
    warmup_steps: int
    repeats: int
    held_out: int


class Timing(Record):
    """The measurements at one point of a benchmark."""

    strategy: str
    devices: int
    kind: str
    simulated: bool
    hardware: str
    batch_size: int
    steps: int
    train_examples: int
    held_out_examples: int
    rates: list[float]  # Examples per second, in each repeat.
    tracing_seconds: float
    warmup_seconds: float
    input_wait_share: float
    update_share: float
    peak_memory_mb: float
    scores: dict[str, float]
    baseline: dict[str, float]


def list_points(strategy: Parallelism, benchmark: BenchmarkSettings) -> list[Point]:
    """Return the points from the most devices down to one, so that a point that does not fit fails early."""
    if isinstance(strategy, ParallelSettings):
        return _replica_points(strategy, benchmark)
    names = list(dict.fromkeys(benchmark.strategies or [strategy.name]))
    distributed = [name for name in names if name != "one_device"]
    points = [
        Point(_limited_to(strategy, name, count), batch)
        for count in reversed(_device_counts(strategy, benchmark, every_count=len(distributed) == 1))
        for name in reversed(distributed)
        for batch in dict.fromkeys(benchmark.batches)
    ]
    reference = names[0] if len(names) == 1 and not strategy.hosts else "one_device"
    return [*points, Point(_limited_to(strategy, reference, 1), None)]


def plan_workload(
    point: Point, largest: Devices, train: TrainSettings, benchmark: BenchmarkSettings
) -> Workload:
    """Return a point's workload. `largest` is the first point's devices, which choose the sizes for all."""
    sizes = {"batch_size": train.batch_size, "steps": benchmark.steps, "held_out": benchmark.held_out}
    if largest.kind == "CPU" or largest.simulated:
        sizes |= benchmark.small.model_dump(exclude_none=True)

    def plan(batch_size: int | None) -> Devices:
        if isinstance(point.strategy, ParallelSettings):
            return plan_ranks(
                point.strategy, largest.machines[: point.strategy.replicas], batch_size, largest.precision
            )
        machines = largest.machines[: len(point.strategy.hosts) or 1]
        return plan_devices(point.strategy, machines, batch_size, largest.precision)

    batch_size = global_batch(sizes["batch_size"], plan(None).replicas, point.batch)
    return Workload(
        devices=plan(batch_size),
        train=train.model_copy(update={"batch_size": batch_size}),
        steps=sizes["steps"],
        warmup_steps=benchmark.warmup_steps,
        repeats=min(benchmark.repeats, sizes["steps"]),
        held_out=sizes["held_out"],
    )


def global_batch(size: int, replicas: int, batch: BatchKind | None) -> int:
    """Return the global batch size. A fixed one is rounded down to split evenly: 4,096 is 4,095 on three."""
    if batch == "per_device":
        return size * replicas
    if size < replicas:
        raise InputError(
            f"A global batch of {size} cannot be split over {replicas} devices. "
            "Raise train.batch_size, or set benchmark.batches=per_device."
        )
    return size // replicas * replicas


def _replica_points(parallel: ParallelSettings, benchmark: BenchmarkSettings) -> list[Point]:
    """PyTorch has one way to spread a batch, and cannot simulate several devices on one GPU."""
    gpus = count_visible_gpus() if parallel.device == "auto" else 0
    largest = parallel.replicas if parallel.replicas > 1 else gpus or SIMULATED_DEVICES
    counts = set(benchmark.devices or [count for count in (2, 4, 8, 16, 32, largest) if count <= largest])
    points = [
        Point(parallel.model_copy(update={"replicas": count}), batch)
        for count in sorted(counts - {1}, reverse=True)
        for batch in dict.fromkeys(benchmark.batches)
    ]
    return [*points, Point(parallel.model_copy(update={"replicas": 1}), None)]


def _device_counts(strategy: StrategySettings, benchmark: BenchmarkSettings, every_count: bool) -> list[int]:
    """Return the device counts above one to time, in rising order."""
    if benchmark.devices:
        if (given := strategy.hosts or strategy.devices) and max(benchmark.devices) > (strategy.count or 1):
            limit = ", ".join(given) if isinstance(given, list) else f"strategy.devices={given}"
            raise InputError(f"benchmark.devices goes up to {max(benchmark.devices)}, past {limit}.")
        return sorted(set(benchmark.devices) - {1})
    if strategy.hosts or strategy.devices:
        largest = strategy.count or 1
    else:
        largest = gpus if (gpus := count_visible_gpus()) > 1 else SIMULATED_DEVICES
    ladder = {2, 3, 4, 8, 16, 32} if every_count else set()
    return sorted(count for count in ladder | {largest} if 1 < count <= largest)


def _limited_to(strategy: StrategySettings, name: StrategyName, count: int) -> StrategySettings:
    offered = strategy.all_reduce in ALL_REDUCES.get(name, ()) and count > 1
    hosts = strategy.hosts[:count] if name == "multi_worker" else []
    devices: int | list[str] | None = None if hosts else count
    if isinstance(strategy.devices, list):
        devices = strategy.devices[:count]
    all_reduce = strategy.all_reduce if offered else "auto"
    return strategy.model_copy(
        update={"name": name, "devices": devices, "hosts": hosts, "all_reduce": all_reduce}
    )
