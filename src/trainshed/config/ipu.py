"""Reads an Optimum Graphcore `ipu_config.json` as settings for other devices."""

import json
from pathlib import Path
from typing import Any

from trainshed.data.formats.text import read_text
from trainshed.data.locations import expand_home
from trainshed.errors import InputError

# The keys of Graphcore's ipu_config.json that have an equivalent setting.
EQUIVALENTS = {
    "layers_per_ipu": "parallel.layers_per_stage",
    "replication_factor": "parallel.replicas",
    "replicated_tensor_sharding": "parallel.shard_optimizer",
    "recompute_checkpoint_every_layer": "train.recompute",
    "seed": "seed",
}
STAGES, ACCUMULATION = "ipus_per_replica", "gradient_accumulation_steps"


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
