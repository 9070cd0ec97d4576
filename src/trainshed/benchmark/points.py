"""Which points a benchmark times, and with what devices and sizes."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator

from trainshed.engines.planning import plan_devices
from trainshed.engines.settings import TrainSettings
from trainshed.errors import InputError
from trainshed.records import Devices
from trainshed.settings import Settings
from trainshed.workers.hardware import visible_gpus
from trainshed.workers.strategies import ALL_REDUCES, MAX_DEVICES, StrategyName, StrategySettings

Batch = Literal["per_device", "global"]

SIMULATED_DEVICES = 4
BATCH_NAMES: dict[Batch, str] = {"per_device": "fixed batch a device", "global": "fixed global batch"}


class Small(Settings):
    """Sizes for a CPU or for simulated devices. None keeps the general one."""

    batch_size: PositiveInt | None = None
    steps: int | None = Field(None, ge=2)
    held_out: PositiveInt | None = None


class BenchmarkSettings(Settings):
    recipe: str | None = None
    strategies: list[StrategyName] | None = Field(None, min_length=1)
    devices: list[Annotated[int, Field(ge=1, le=MAX_DEVICES)]] | None = Field(None, min_length=1)
    batches: list[Batch] = Field(["per_device", "global"], min_length=1)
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
    strategy: StrategySettings
    batch: Batch | None  # None on one device, where both kinds are the same.

    @property
    def name(self) -> str:
        hosts = " hosts" if self.strategy.hosts else ""
        kind = f", {BATCH_NAMES[self.batch]}" if self.batch else ""
        return f"{self.strategy.name} on {self.strategy.count}{hosts}{kind}"


@dataclass(frozen=True)
class Workload:
    devices: Devices
    train: TrainSettings
    steps: int
    warmup_steps: int
    repeats: int
    held_out: int


def list_points(strategy: StrategySettings, benchmark: BenchmarkSettings) -> list[Point]:
    """The most devices first, so that a point that does not fit fails early. One device is last."""
    names = list(dict.fromkeys(benchmark.strategies or [strategy.name]))
    spread = [name for name in names if name != "one_device"]
    points = [
        Point(_narrowed(strategy, name, count), batch)
        for count in reversed(_counts(strategy, benchmark, every_count=len(spread) == 1))
        for name in reversed(spread)
        for batch in dict.fromkeys(benchmark.batches)
    ]
    reference = names[0] if len(names) == 1 and not strategy.hosts else "one_device"
    return [*points, Point(_narrowed(strategy, reference, 1), None)]


def plan_workload(
    point: Point, most: Devices, train: TrainSettings, benchmark: BenchmarkSettings
) -> Workload:
    """`most` is the first point's devices: they choose the sizes for all."""
    sizes = {"batch_size": train.batch_size, "steps": benchmark.steps, "held_out": benchmark.held_out}
    if most.kind == "CPU" or most.simulated:
        sizes |= benchmark.small.model_dump(exclude_none=True)
    machines = most.machines[: len(point.strategy.hosts) or 1]
    replicas = plan_devices(point.strategy, machines, None, most.precision).replicas
    batch_size = global_batch(sizes["batch_size"], replicas, point.batch)
    return Workload(
        devices=plan_devices(point.strategy, machines, batch_size, most.precision),
        train=train.model_copy(update={"batch_size": batch_size}),
        steps=sizes["steps"],
        warmup_steps=benchmark.warmup_steps,
        repeats=min(benchmark.repeats, sizes["steps"]),
        held_out=sizes["held_out"],
    )


def global_batch(size: int, replicas: int, batch: Batch | None) -> int:
    """A fixed global batch is rounded down to one that the devices can split: 4,096 is 4,095 on three."""
    if batch == "per_device":
        return size * replicas
    if size < replicas:
        raise InputError(
            f"A global batch of {size} cannot be split over {replicas} devices. "
            "Raise train.batch_size, or set benchmark.batches=per_device."
        )
    return size // replicas * replicas


def _counts(strategy: StrategySettings, benchmark: BenchmarkSettings, every_count: bool) -> list[int]:
    """Those above one."""
    if benchmark.devices:
        if (given := strategy.hosts or strategy.devices) and max(benchmark.devices) > (strategy.count or 1):
            limit = ", ".join(given) if isinstance(given, list) else f"strategy.devices={given}"
            raise InputError(f"benchmark.devices goes up to {max(benchmark.devices)}, past {limit}.")
        return sorted(set(benchmark.devices) - {1})
    if strategy.hosts or strategy.devices:
        most = strategy.count or 1
    else:
        most = gpus if (gpus := visible_gpus()) > 1 else SIMULATED_DEVICES
    ladder = {2, 3, 4, 8, 16, 32} if every_count else set()
    return sorted(count for count in ladder | {most} if 1 < count <= most)


def _narrowed(strategy: StrategySettings, name: StrategyName, count: int) -> StrategySettings:
    offered = strategy.all_reduce in ALL_REDUCES.get(name, ()) and count > 1
    hosts = strategy.hosts[:count] if name == "multi_worker" else []
    return strategy.model_copy(
        update={
            "name": name,
            "devices": strategy.devices[:count]
            if isinstance(strategy.devices, list)
            else None
            if hosts
            else count,
            "hosts": hosts,
            "all_reduce": strategy.all_reduce if offered else "auto",
        }
    )
