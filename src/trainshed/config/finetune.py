"""The `finetune` flow's part of the config."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from trainshed.cluster.torchrun import launch
from trainshed.config.ipu import IpuPlan
from trainshed.config.overrides import typed_keys
from trainshed.config.validation import validate
from trainshed.engines.parallel import FinetuneSettings, ParallelSettings
from trainshed.engines.planning import check_batch_splits
from trainshed.errors import InputError
from trainshed.tracking.settings import HubSettings

if TYPE_CHECKING:
    from trainshed.config.schema import Config


@dataclass(frozen=True)
class Finetuning:
    parallel: ParallelSettings
    hub: HubSettings


def with_ipu_plan(composed: dict[str, Any], typed: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """The file wins over the recipe, and a typed override over both. Also returns warnings."""
    file = _parallel(composed).ipu_config
    if file is None:
        return composed, []
    plan, overridden = IpuPlan(file), typed_keys(typed)
    composed = copy.deepcopy(composed) | {"train": dict(composed.get("train") or {})}
    for key, value in plan.settings.items():
        section, _, name = key.rpartition(".")
        if key not in overridden:
            (composed[section] if section else composed)[name] = value
    warnings = [
        f"Ignored in {plan.name}, as they mean nothing off an IPU: {', '.join(plan.ignored)}."
    ] * bool(plan.ignored)
    try:
        replicas = _parallel(composed).replicas
    except InputError as error:
        raise InputError(f"{plan.name} gives {error}") from None
    batch_size = composed["train"].get("batch_size", FinetuneSettings().batch_size)
    if plan.passes and "train.micro_batch_size" not in overridden and isinstance(batch_size, int):
        rows = composed["train"]["micro_batch_size"] = max(
            math.ceil(batch_size / (replicas * plan.passes)), 1
        )
        if (theirs := rows * replicas * plan.passes) != batch_size:
            warnings.append(
                f"On IPUs, {plan.passes} passes of {rows} on {replicas} replica(s) would make a batch of "
                f"{theirs:,}. Here the batch stays train.batch_size={batch_size}, in fewer passes."
            )
    return composed, warnings


def finetuning(composed: dict[str, Any], config: "Config") -> Finetuning:
    if "pretrained" not in config.model.options:
        raise InputError(f"{config.model.target} has no model.pretrained to fine-tune. Use model=encoder.")
    if config.data.test_share == 1 and config.train.epochs:
        raise InputError("data.test_share=1 leaves nothing to train on. Lower it, or set train.epochs=0.")
    parallel = _under_torchrun(_parallel(composed))
    check_batch_splits(config.train.batch_size, parallel.replicas, None if launch() else "parallel.replicas")
    return Finetuning(parallel, validate(HubSettings, _section(composed, "hub"), "hub"))


def _under_torchrun(parallel: ParallelSettings) -> ParallelSettings:
    launched = launch()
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
