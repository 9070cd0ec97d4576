"""Holds a requested strategy against the machines, and settles which devices a job gets."""

from collections.abc import Sequence

from trainshed.engines.hardware import gpus_in_sight
from trainshed.engines.strategies import ALL_REDUCES, StrategySettings
from trainshed.errors import InputError
from trainshed.events import Caution, emit
from trainshed.records import Devices, Machine

FIRST_WITH_BFLOAT16 = 8


def wants_gpus(strategy: StrategySettings) -> bool:
    return strategy.devices != ["CPU:0"]


def plan_devices(
    strategy: StrategySettings, machines: Sequence[Machine], batch_size: int | None, precision: str
) -> Devices:
    """`machines` is what each worker sees."""
    machines = machines if strategy.hosts else machines[:1]
    _check_alike(strategy.hosts, machines)
    available = len(machines[0].gpus)
    gpus = _choose_gpus(strategy, available)
    if strategy.hosts:
        replicas = len(machines) * (len(gpus) or 1)
        simulated = _share_hardware(machines)
    else:
        replicas = strategy.count or len(gpus) or 1
        simulated = replicas > (len(gpus) or 1)
    if batch_size:
        check_batch_splits(batch_size, replicas, set_by=strategy.count_key)
    generation = min((machine.gpus[index].generation for machine in machines for index in gpus), default=0)
    return Devices(
        strategy=strategy.name,
        kind="GPU" if gpus else "CPU",
        replicas=replicas,
        simulated=simulated,
        simulated_memory_mb=strategy.simulated_memory_mb,
        precision=best_precision(generation) if precision == "auto" else precision,
        batch_per_replica=batch_size and batch_size // replicas,
        gpus=gpus,
        all_reduce=_choose_all_reduce(strategy, replicas, on_real_gpus=bool(gpus) and not simulated),
        hosts=tuple(strategy.hosts),
        timeout_seconds=strategy.timeout_seconds,
        machines=tuple(machines),
    )


def refuse_early(strategy: StrategySettings, batch_size: int | None) -> None:
    """What can be told without the framework, so that no data is fetched for a job that cannot run."""
    if strategy.hosts:
        return
    gpus = _choose_gpus(strategy, gpus_in_sight())
    replicas = strategy.count or len(gpus) or 1
    _choose_all_reduce(strategy, replicas, on_real_gpus=replicas <= len(gpus))
    if batch_size:
        check_batch_splits(batch_size, replicas)


def caution_about(strategy: StrategySettings, devices: Devices) -> None:
    if devices.simulated:
        shared = "share a machine" if devices.hosts else f"are simulated on one {devices.kind}"
        emit(Caution(f"The {devices.replicas} devices {shared}, so they add no speed."))
    if strategy.all_reduce != "auto" and strategy.name not in ALL_REDUCES:
        emit(Caution(f"strategy={strategy.name} does not read strategy.all_reduce."))
    elif strategy.all_reduce == "hierarchical_copy" != devices.all_reduce:
        emit(
            Caution(
                "strategy.all_reduce=hierarchical_copy needs an even number of devices, "
                f"so these {devices.replicas} use {devices.all_reduce}."
            )
        )


def check_batch_splits(batch_size: int, devices: int, set_by: str | None = "strategy.devices") -> None:
    if batch_size % devices == 0:
        return
    below = batch_size // devices * devices
    sizes = " or ".join(str(size) for size in (below, below + devices) if size)
    counts = [str(count) for count in range(1, devices) if batch_size % count == 0][-2:]
    fewer = f", or set {set_by}={' or '.join(counts)}" if set_by else ""
    raise InputError(
        f"train.batch_size={batch_size} cannot be split over {devices} devices. Use {sizes}{fewer}."
    )


def _choose_gpus(strategy: StrategySettings, available: int) -> tuple[int, ...]:
    if isinstance(strategy.devices, list):
        present = ["CPU:0", *(f"GPU:{index}" for index in range(available))]
        if absent := [name for name in strategy.devices if name not in present]:
            raise InputError(
                f"strategy.devices names {absent[0]}, which is not there. "
                f"This machine has {', '.join(present)}. "
                "Name one of those, or give a count: strategy.devices=2 simulates two."
            )
        return tuple(int(name[4:]) for name in strategy.devices if name.startswith("GPU"))
    wanted = available if strategy.hosts else strategy.count or available
    return tuple(range(wanted if wanted <= available else min(available, 1)))


def _choose_all_reduce(strategy: StrategySettings, replicas: int, on_real_gpus: bool) -> str | None:
    if strategy.name not in ALL_REDUCES:
        return None
    anywhere = "ring" if strategy.name == "multi_worker" else "reduction_to_one_device"
    if strategy.all_reduce == "auto":
        return "nccl" if on_real_gpus else anywhere
    if strategy.all_reduce == "nccl" and not on_real_gpus:
        raise InputError(f"strategy.all_reduce=nccl needs a real GPU for each replica. Use {anywhere}.")
    if strategy.all_reduce == "hierarchical_copy" and replicas % 2:  # It would drop the last one's gradient.
        return anywhere
    return strategy.all_reduce


def _check_alike(hosts: list[str], machines: Sequence[Machine]) -> None:
    if len({len(machine.gpus) for machine in machines}) > 1:
        counts = ", ".join(f"{host} has {len(each.gpus)}" for host, each in zip(hosts, machines, strict=True))
        raise InputError(
            f"The hosts need the same number of GPUs, but {counts}. Hide some with CUDA_VISIBLE_DEVICES."
        )


def _share_hardware(machines: Sequence[Machine]) -> bool:
    parts = [
        (machine.identity, part)
        for machine in machines
        for part in [gpu.slot for gpu in machine.gpus] or [""]
    ]
    return len(set(parts)) < len(parts)


def best_precision(generation: int) -> str:
    if generation >= FIRST_WITH_BFLOAT16:
        return "mixed_bfloat16"
    return "mixed_float16" if generation == 7 else "float32"
