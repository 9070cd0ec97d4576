"""The `finetune` flow's config: its `parallel` and `hub` sections, and the import of an ipu_config.json."""

import copy
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainshed.config.overrides import typed_keys
from trainshed.config.validation import validate
from trainshed.data.formats.text import read_text
from trainshed.data.locations import expand_home
from trainshed.data.settings import DataSettings
from trainshed.engines.planning import check_batch_splits
from trainshed.engines.settings import FinetuneSettings, TrainSettings
from trainshed.errors import InputError
from trainshed.settings import ModelSettings
from trainshed.tracking.hub import HubSettings
from trainshed.workers.strategies import ParallelSettings
from trainshed.workers.torchrun import current_launch

# The keys of Graphcore's ipu_config.json that have an equivalent setting.
EQUIVALENTS = {
    "layers_per_ipu": "parallel.layers_per_stage",
    "replication_factor": "parallel.replicas",
    "replicated_tensor_sharding": "parallel.shard_optimizer",
    "recompute_checkpoint_every_layer": "train.recompute",
    "seed": "seed",
}
STAGES, ACCUMULATION = "ipus_per_replica", "gradient_accumulation_steps"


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


class IpuPlan:
    """A Graphcore ipu_config.json, translated into trainshed's settings."""

    def __init__(self, given: str) -> None:
        path = expand_home(given)
        self.name = f"parallel.ipu_config={given}"
        self.keys = self._read(path / "ipu_config.json" if path.is_dir() else path)
        self.ignored = sorted(self.keys.keys() - {*EQUIVALENTS, STAGES, ACCUMULATION})
        self.micro_batches = self._count(ACCUMULATION)
        self.settings = {
            ours: self._value(key) for key, ours in EQUIVALENTS.items() if self._value(key) is not None
        }
        layers, stages = self._value("layers_per_ipu") or [-1], self._count(STAGES)
        if stages and layers == [-1]:
            self.settings["parallel.layers_per_stage"] = [-1] * stages
        elif stages and isinstance(layers, list) and len(layers) != stages:
            raise InputError(
                f"{self.name} has {STAGES}={stages}, but its layers_per_ipu lists {len(layers)}."
            )
        if not self.settings and not self.micro_batches:
            raise InputError(f"{self.name} holds no plan: it has none of {', '.join(EQUIVALENTS)}.")

    def _read(self, path: Path) -> dict[str, Any]:
        try:
            keys = json.loads(read_text(path, self.name))
        except OSError as error:
            raise InputError(f"{self.name} cannot be read: {error.strerror}.") from None
        except ValueError as error:
            raise InputError(f"{self.name} is not valid JSON: {error}.") from None
        if not isinstance(keys, dict):
            raise InputError(f"{self.name} should hold one JSON object.")
        return keys

    def _value(self, key: str) -> Any:
        value = self.keys.get(key)
        if not isinstance(value, dict):
            return value
        if "default" not in value:  # Such a key has a value for each size of IPU machine.
            raise InputError(
                f"{self.name}: {key} has values for {', '.join(value)}, and no default. Give one."
            )
        return value["default"]

    def _count(self, key: str) -> int | None:
        value = self._value(key)
        if value is not None and (type(value) is not int or value < 1):
            raise InputError(
                f"{self.name}: {key} should be a whole number above 0, but is {json.dumps(value)}."
            )
        return value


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
