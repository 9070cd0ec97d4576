"""Holds replicas and stages against the model and the machines, and settles which devices a job gets."""

from collections import Counter
from collections.abc import Sequence

from trainshed.engines.hardware import gpus_in_sight
from trainshed.engines.parallel import REST, ParallelSettings
from trainshed.engines.planning import FIRST_WITH_BFLOAT16, best_precision
from trainshed.errors import InputError
from trainshed.events import Caution, emit
from trainshed.records import PYTORCH, Devices, Machine, Pretrained


def fitted_to(parallel: ParallelSettings, pretrained: Pretrained | None) -> ParallelSettings:
    """With a number of layers for each stage, which add up to the model's."""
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
        raise InputError(
            f"parallel.layers_per_stage={_spelled(counts)} places {pretrained.layers - left} layers, and "
            f"{pretrained} has {pretrained.layers}. Use {_spelled(_even(pretrained.layers, len(counts)))}, "
            "or null for no pipeline."
        )
    filled = dict(zip(open_stages, _even(left, len(open_stages)), strict=True))
    counts = [filled.get(stage, count) for stage, count in enumerate(counts)]
    if 0 in counts[1:-1]:
        raise InputError(
            f"parallel.layers_per_stage={_spelled(counts)} leaves a middle stage with nothing to do."
        )
    return parallel.model_copy(update={"layers_per_stage": counts if len(counts) > 1 else None})


def wants_gpus(parallel: ParallelSettings) -> bool:
    return parallel.device == "auto"


def plan_ranks(
    parallel: ParallelSettings, machines: Sequence[Machine], batch_size: int | None, precision: str
) -> Devices:
    """`machines` is what each process of the job sees."""
    backends = {gpu.backend for machine in machines for gpu in machine.gpus} if wants_gpus(parallel) else ()
    on_cuda = "cuda" in backends
    on_gpus = on_cuda or ("mps" in backends and parallel.processes == 1)  # Apple's has no collectives.
    sharing = Counter(machine.identity for machine in machines)
    for machine in machines if on_gpus else ():
        _check_enough_gpus(sharing[machine.identity], len(machine.gpus))
    generation = min(gpu.generation for machine in machines for gpu in machine.gpus) if on_gpus else 0
    if on_cuda and precision == "mixed_bfloat16" and generation < FIRST_WITH_BFLOAT16:
        raise InputError("train.precision=mixed_bfloat16 needs newer GPUs than these. Use mixed_float16.")
    return Devices(
        strategy=PYTORCH,
        kind="GPU" if on_gpus else "CPU",
        replicas=parallel.replicas,
        simulated=not on_gpus and len(sharing) < parallel.processes,
        simulated_memory_mb=0,
        precision=best_precision(generation) if precision == "auto" else precision,
        batch_per_replica=batch_size and batch_size // parallel.replicas,
        gpus=tuple(range(max(sharing.values()))) if on_gpus else (),
        all_reduce=None if parallel.processes == 1 else "nccl" if on_gpus else "gloo",
        hosts=(),
        timeout_seconds=parallel.timeout_seconds,
        machines=tuple(machines),
        stages=tuple(parallel.layers_per_stage or ()),
        shard_optimizer=parallel.shard_optimizer and parallel.replicas > 1,
    )


def refuse_too_few_gpus(parallel: ParallelSettings, processes_here: int) -> None:
    """Can be told without the framework, so that no data is fetched for a job that cannot run."""
    if wants_gpus(parallel) and (available := gpus_in_sight()):
        _check_enough_gpus(processes_here, available)


def caution_about_ranks(parallel: ParallelSettings, devices: Devices) -> None:
    if devices.simulated:
        emit(Caution(f"The {devices.count} devices are simulated by processes that share CPUs."))
    if wants_gpus(parallel) and not devices.gpus and devices.machines[0].gpus:
        emit(
            Caution(
                "Apple's GPU takes one process, so this job runs on the CPU. To use the GPU, set "
                "parallel.replicas=1 and parallel.layers_per_stage=null."
            )
        )
    if parallel.shard_optimizer and not devices.shard_optimizer:
        emit(Caution("parallel.shard_optimizer does nothing with one replica."))


def _check_enough_gpus(processes: int, available: int) -> None:
    if processes > available:
        raise InputError(
            f"The job has {processes} processes on a machine with {available} GPU(s), and each needs one. "
            "Lower parallel.replicas, list fewer stages in parallel.layers_per_stage (null is one), "
            "or set parallel.device=cpu."
        )


def _even(layers: int, stages: int) -> list[int]:
    """The first stage has the embeddings too, so it is the last to get a spare layer."""
    return [(layers + stage) // stages for stage in range(stages)]


def _spelled(counts: list[int]) -> str:
    return f"[{','.join(map(str, counts))}]"
