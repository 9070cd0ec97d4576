"""The `finetune` flow's config: its `parallel` and `hub` sections."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trainshed.config.ipu import IpuPlan
from trainshed.config.overrides import typed_keys
from trainshed.config.validation import validate
from trainshed.data.settings import DataSettings
from trainshed.engines.planning import check_batch_splits
from trainshed.engines.settings import FinetuneSettings, TrainSettings
from trainshed.errors import InputError
from trainshed.settings import ModelSettings
from trainshed.tracking.hub import HubSettings
from trainshed.workers.strategies import ParallelSettings
from trainshed.workers.torchrun import current_launch


@dataclass(frozen=True)
class Finetuning:
    """The sections that only a finetune recipe has."""

    parallel: ParallelSettings
    hub: HubSettings


def finetune_settings(
    composed: dict[str, Any], data: DataSettings, model: ModelSettings, train: TrainSettings
) -> Finetuning:
    """Validate the `parallel` and `hub` sections, and check that the rest can be fine-tuned."""
    if "pretrained" not in model.options:
        raise InputError(f"{model.target} has no model.pretrained to fine-tune. Use model=encoder.")
    if data.test_share == 1 and train.epochs:
        raise InputError("data.test_share=1 leaves nothing to train on. Lower it, or set train.epochs=0.")
    parallel = _under_torchrun(_parallel(composed))
    check_batch_splits(train.batch_size, parallel.replicas, None if current_launch() else "parallel.replicas")
    return Finetuning(parallel, validate(HubSettings, _section(composed, "hub"), "hub"))


def with_ipu_plan(composed: dict[str, Any], typed: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """Return the config with `parallel.ipu_config` applied, and any warnings.

    The file wins over the recipe, and a typed override wins over both.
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
    batch_size = composed["train"].get("batch_size", FinetuneSettings().batch_size)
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
    return validate(ParallelSettings, _section(composed, "parallel"), "parallel")


def _section(composed: dict[str, Any], name: str) -> Any:
    return {} if composed.get(name) is None else composed[name]
