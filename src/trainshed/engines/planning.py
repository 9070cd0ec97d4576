"""Chooses a job's devices: `plan_devices` from Keras's `strategy`, `plan_ranks` from PyTorch's `parallel`."""

from collections import Counter
from collections.abc import Sequence

from trainshed.errors import InputError
from trainshed.events import warn
from trainshed.records import PLAIN, PYTORCH, Devices, Machine, Pretrained
from trainshed.workers.hardware import count_visible_gpus
from trainshed.workers.strategies import ALL_REDUCES, REST, ParallelSettings, StrategySettings

MIN_BFLOAT16_GENERATION = 8  # A GPU's generation is its major compute capability.


def wants_gpus(strategy: StrategySettings) -> bool:
    return strategy.devices != ["CPU:0"]


def plan_devices(
    strategy: StrategySettings, machines: Sequence[Machine], batch_size: int | None, precision: str
) -> Devices:
    """Return the devices of a Keras job. `machines` is what each worker sees."""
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
        precision=_best_precision(generation) if precision == "auto" else precision,
        batch_per_replica=batch_size and batch_size // replicas,
        gpus=gpus,
        all_reduce=_choose_all_reduce(strategy, replicas, on_real_gpus=bool(gpus) and not simulated),
        hosts=tuple(strategy.hosts),
        timeout_seconds=strategy.timeout_seconds,
        machines=tuple(machines),
    )


def plan_plain() -> Devices:
    """Return the devices of a job with neither Keras nor PyTorch: one process on the CPU."""
    alone = plan_devices(StrategySettings(name="one_device"), [Machine((), "", "")], None, "float32")
    return alone.model_copy(update={"strategy": PLAIN})


def check_strategy_early(strategy: StrategySettings, batch_size: int | None) -> None:
    """Check what can be checked without TensorFlow, so that no data is fetched for a job that cannot run."""
    if strategy.hosts:
        return
    gpus = _choose_gpus(strategy, count_visible_gpus())
    replicas = strategy.count or len(gpus) or 1
    _choose_all_reduce(strategy, replicas, on_real_gpus=replicas <= len(gpus))
    if batch_size:
        check_batch_splits(batch_size, replicas)


def warn_about_devices(strategy: StrategySettings, devices: Devices) -> None:
    """Warn about simulated devices, and about an `all_reduce` that is not used."""
    if devices.simulated:
        shared = "share a machine" if devices.hosts else f"are simulated on one {devices.kind}"
        warn(f"The {devices.replicas} devices {shared}, so they add no speed.")
    if strategy.all_reduce != "auto" and strategy.name not in ALL_REDUCES:
        warn(f"strategy={strategy.name} does not read strategy.all_reduce.")
    elif strategy.all_reduce == "hierarchical_copy" and devices.all_reduce != "hierarchical_copy":
        warn(
            "strategy.all_reduce=hierarchical_copy needs an even number of devices, "
            f"so these {devices.replicas} use {devices.all_reduce}."
        )


def check_batch_splits(batch_size: int, devices: int, set_by: str | None = "strategy.devices") -> None:
    """Refuse a batch size that the devices cannot split evenly. `set_by` is the key that sets their count."""
    if batch_size % devices == 0:
        return
    below = batch_size // devices * devices
    sizes = " or ".join(str(size) for size in (below, below + devices) if size)
    counts = [str(count) for count in range(1, devices) if batch_size % count == 0][-2:]
    fewer = f", or set {set_by}={' or '.join(counts)}" if set_by else ""
    raise InputError(
        f"train.batch_size={batch_size} cannot be split over {devices} devices. Use {sizes}{fewer}."
    )


def ranks_want_gpus(parallel: ParallelSettings) -> bool:
    return parallel.device == "auto"


def plan_ranks(
    parallel: ParallelSettings, machines: Sequence[Machine], batch_size: int | None, precision: str
) -> Devices:
    """Return the devices of a PyTorch job. `machines` is what each of its processes sees."""
    gpus = [gpu for machine in machines for gpu in machine.gpus] if ranks_want_gpus(parallel) else []
    backends = {gpu.backend for gpu in gpus}
    on_cuda = "cuda" in backends
    on_gpus = on_cuda or ("mps" in backends and parallel.processes == 1)  # Apple's has no collectives.
    per_machine = Counter(machine.identity for machine in machines)
    if on_gpus:
        for machine in machines:
            _check_enough_gpus(per_machine[machine.identity], len(machine.gpus))
    generation = min(gpu.generation for gpu in gpus) if on_gpus else 0
    if on_cuda and precision == "mixed_bfloat16" and generation < MIN_BFLOAT16_GENERATION:
        raise InputError("train.precision=mixed_bfloat16 needs newer GPUs than these. Use mixed_float16.")
    return Devices(
        strategy=PYTORCH,
        kind="GPU" if on_gpus else "CPU",
        replicas=parallel.replicas,
        simulated=not on_gpus and len(per_machine) < parallel.processes,
        simulated_memory_mb=0,
        precision=_best_precision(generation) if precision == "auto" else precision,
        batch_per_replica=batch_size and batch_size // parallel.replicas,
        gpus=tuple(range(max(per_machine.values()))) if on_gpus else (),
        all_reduce=None if parallel.processes == 1 else "nccl" if on_gpus else "gloo",
        hosts=(),
        timeout_seconds=parallel.timeout_seconds,
        machines=tuple(machines),
        stages=tuple(parallel.layers_per_stage or ()),
        shard_optimizer=parallel.shard_optimizer and parallel.replicas > 1,
    )


def check_gpu_count_early(parallel: ParallelSettings, processes_here: int) -> None:
    """Check the GPU count without PyTorch, so that no data is fetched for a job that cannot run."""
    if ranks_want_gpus(parallel) and (available := count_visible_gpus()):
        _check_enough_gpus(processes_here, available)


def warn_about_ranks(parallel: ParallelSettings, devices: Devices) -> None:
    """Warn about simulated devices, an unused Apple GPU, and sharding that does nothing."""
    if devices.simulated:
        warn(f"The {devices.count} devices are simulated by processes that share CPUs.")
    if ranks_want_gpus(parallel) and not devices.gpus and devices.machines[0].gpus:
        warn(
            "Apple's GPU takes one process, so this job runs on the CPU. To use the GPU, set "
            "parallel.replicas=1 and parallel.layers_per_stage=null."
        )
    if parallel.shard_optimizer and not devices.shard_optimizer:
        warn("parallel.shard_optimizer does nothing with one replica.")


def resolve_stages(parallel: ParallelSettings, pretrained: Pretrained | None) -> ParallelSettings:
    """Return `parallel` with a layer count for each stage. The counts add up to the model's layers."""
    counts = parallel.layers_per_stage
    if not counts or counts == [REST]:
        return parallel.model_copy(update={"layers_per_stage": None})
    if pretrained is None or pretrained.layers is None:
        raise InputError(
            f"{pretrained} does not say how many layers it has. Set parallel.layers_per_stage=null."
        )
    open_stages = [stage for stage, count in enumerate(counts) if count == REST]
    left = pretrained.layers - sum(count for count in counts if count != REST)
    if left < 0 or (left and not open_stages):
        even = _split_evenly(pretrained.layers, len(counts))
        raise InputError(
            f"parallel.layers_per_stage={_format_counts(counts)} places {pretrained.layers - left} layers, "
            f"and {pretrained} has {pretrained.layers}. Use {_format_counts(even)}, or null for no pipeline."
        )
    filled = dict(zip(open_stages, _split_evenly(left, len(open_stages)), strict=True))
    counts = [filled.get(stage, count) for stage, count in enumerate(counts)]
    if 0 in counts[1:-1]:
        raise InputError(
            f"parallel.layers_per_stage={_format_counts(counts)} leaves a middle stage with nothing to do."
        )
    return parallel.model_copy(update={"layers_per_stage": counts if len(counts) > 1 else None})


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
    fallback = "ring" if strategy.name == "multi_worker" else "reduction_to_one_device"
    if strategy.all_reduce == "auto":
        return "nccl" if on_real_gpus else fallback
    if strategy.all_reduce == "nccl" and not on_real_gpus:
        raise InputError(f"strategy.all_reduce=nccl needs a real GPU for each replica. Use {fallback}.")
    if strategy.all_reduce == "hierarchical_copy" and replicas % 2:  # It would drop the last one's gradient.
        return fallback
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


def _best_precision(generation: int) -> str:
    if generation >= MIN_BFLOAT16_GENERATION:
        return "mixed_bfloat16"
    return "mixed_float16" if generation == 7 else "float32"


def _check_enough_gpus(processes: int, available: int) -> None:
    if processes > available:
        raise InputError(
            f"The job has {processes} processes on a machine with {available} GPU(s), and each needs one. "
            "Lower parallel.replicas, list fewer stages in parallel.layers_per_stage (null is one), "
            "or set parallel.device=cpu."
        )


def _split_evenly(layers: int, stages: int) -> list[int]:
    """Split layers over stages. The first stage has the embeddings too, so it gets a spare layer last."""
    return [(layers + stage) // stages for stage in range(stages)]


def _format_counts(counts: list[int]) -> str:
    return f"[{','.join(map(str, counts))}]"
