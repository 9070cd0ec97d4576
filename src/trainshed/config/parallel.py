"""The `parallel` section of a PyTorch job, as torchrun or an IPU config changes it."""

import copy
import math
from collections.abc import Sequence
from typing import Any

from trainshed.config.ipu import IpuPlan
from trainshed.config.overrides import typed_keys
from trainshed.config.validation import validate
from trainshed.errors import InputError
from trainshed.workers.strategies import ParallelSettings
from trainshed.workers.torchrun import current_launch


def parallel_settings(composed: dict[str, Any]) -> ParallelSettings:
    return _under_torchrun(_parallel(composed))


def with_ipu_plan(
    composed: dict[str, Any], typed: Sequence[str], batch_size: Any
) -> tuple[dict[str, Any], list[str]]:
    """Return the config with `parallel.ipu_config` applied, and any warnings.

    The file wins over the recipe, and a typed override wins over both. `batch_size` is the default.
    """
    file = _parallel(composed).ipu_config
    if file is None:
        return composed, []
    plan, overridden = IpuPlan(file), typed_keys(typed)
    composed = copy.deepcopy(composed) | {"train": dict(composed.get("train") or {})}
    for key, value in plan.settings.items():
        section, _, name = key.rpartition(".")
        if key not in overridden:
            (composed[section] if section else composed)[name] = value
    warnings = []
    if plan.ignored:
        warnings.append(
            f"Ignored in {plan.name}, as they mean nothing off an IPU: {', '.join(plan.ignored)}."
        )
    try:
        replicas = _parallel(composed).replicas
    except InputError as error:
        raise InputError(f"{plan.name} gives {error}") from None
    batch_size = composed["train"].get("batch_size", batch_size)
    if plan.micro_batches and "train.micro_batch_size" not in overridden and isinstance(batch_size, int):
        size = max(math.ceil(batch_size / (replicas * plan.micro_batches)), 1)
        composed["train"]["micro_batch_size"] = size
        if (on_ipus := size * replicas * plan.micro_batches) != batch_size:
            warnings.append(
                f"On IPUs, {plan.micro_batches} micro-batches of {size} on {replicas} replica(s) would make "
                f"a batch of {on_ipus:,}. Here the batch stays train.batch_size={batch_size}, "
                "in fewer micro-batches."
            )
    return composed, warnings


def _under_torchrun(parallel: ParallelSettings) -> ParallelSettings:
    """Default the replicas to what torchrun has started, and refuse a number that does not match it."""
    launched = current_launch()
    if launched is None:
        return parallel
    if "replicas" not in parallel.model_fields_set:
        parallel = parallel.model_copy(update={"replicas": max(launched.processes // parallel.stages, 1)})
    if parallel.processes != launched.processes:
        raise InputError(
            f"torchrun started {launched.processes} processes, and {parallel.replicas} replica(s) of "
            f"{parallel.stages} stage(s) need {parallel.processes}. Change --nproc-per-node, "
            "parallel.replicas or parallel.layers_per_stage."
        )
    return parallel


def _parallel(composed: dict[str, Any]) -> ParallelSettings:
    return validate(
        ParallelSettings, {} if composed.get("parallel") is None else composed["parallel"], "parallel"
    )
