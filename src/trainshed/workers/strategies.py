"""The settings that distribute a job over devices and hosts: `strategy` for Keras, `parallel` for PyTorch."""

import re
from collections import Counter
from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from trainshed.settings import Settings
from trainshed.workers.network import normalize_address

StrategyName = Literal["one_device", "mirrored", "central_storage", "multi_worker"]
AllReduce = Literal["auto", "nccl", "hierarchical_copy", "reduction_to_one_device", "ring"]

ALL_REDUCES: dict[StrategyName, tuple[AllReduce, ...]] = {
    "mirrored": ("nccl", "hierarchical_copy", "reduction_to_one_device"),
    "multi_worker": ("nccl", "ring"),
}
MAX_DEVICES = 64
TIMEOUT_SECONDS = 60
REST = -1  # A stage that takes an even part of the layers which the others leave.


class StrategySettings(Settings):
    """Data parallelism for a Keras job. Without a `name`, the devices and hosts imply one."""

    name: StrategyName
    devices: int | list[str] | None = None  # How many, or which.
    all_reduce: AllReduce = "auto"
    hosts: list[str] = []
    timeout_seconds: float = Field(TIMEOUT_SECONDS, ge=2, le=86_400)
    simulated_memory_mb: PositiveInt = 1024

    @property
    def count(self) -> int | None:
        """The number of devices or hosts. None leaves it to the machine."""
        if self.name == "one_device":
            return 1
        return len(self.hosts) or _count(self.devices)

    @property
    def count_key(self) -> str | None:
        """The setting that changes the count, if one does."""
        return None if self.hosts else "strategy.devices"

    @model_validator(mode="before")
    @classmethod
    def _infer_name(cls, given: dict[str, Any]) -> dict[str, Any]:
        devices = given.get("devices")
        several = len(devices) > 1 if isinstance(devices, list) else (_as_count(devices) or 1) > 1
        name = "multi_worker" if given.get("hosts") else "mirrored" if several else "one_device"
        return {"name": name, **given}

    @field_validator("devices", mode="before")
    @classmethod
    def _parse_devices(cls, given: Any) -> Any:
        if given is None:
            return None
        if (count := _as_count(given)) is not None:
            if not 1 <= count <= MAX_DEVICES:
                raise ValueError(f"should be a count from 1 to {MAX_DEVICES}, or name devices, as in [0,2]")
            return count
        names = _check_unique(
            [_device_name(item) for item in (given if isinstance(given, list) else [given])]
        )
        if len({name[:3] for name in names}) != 1:
            raise ValueError("should list GPUs, or else the CPU")
        return names

    @field_validator("hosts", mode="before")
    @classmethod
    def _parse_hosts(cls, given: Any) -> list[str]:
        listed = given if isinstance(given, list) else [] if given is None else [given]
        if len(listed) == 1 or len(listed) > MAX_DEVICES:
            raise ValueError(f"should list 2 to {MAX_DEVICES} hosts, with this machine first")
        return _check_unique([normalize_address(str(host)) for host in listed])

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        count = _count(self.devices)
        if self.name == "one_device" and count not in (None, 1):
            raise ValueError(f"strategy=one_device cannot use {count} devices. Set strategy=mirrored")
        if self.hosts and self.name != "multi_worker":
            raise ValueError(
                f"strategy={self.name} stays on one machine. For hosts, set strategy=multi_worker"
            )
        if self.hosts and self.devices not in (None, len(self.hosts)):
            raise ValueError("strategy.hosts makes one worker of each host. Leave strategy.devices out")
        offered = ALL_REDUCES.get(self.name)
        if offered and self.all_reduce not in ("auto", *offered):
            raise ValueError(
                f"strategy={self.name} has no all_reduce={self.all_reduce}. Choose from: {', '.join(offered)}"
            )
        return self


class ParallelSettings(Settings):
    """Data and pipeline parallelism for a PyTorch job, with a process for each stage of each replica."""

    replicas: PositiveInt = 1
    layers_per_stage: list[int] | None = None
    shard_optimizer: bool = False
    device: Literal["auto", "cpu"] = "auto"
    ipu_config: str | None = None
    timeout_seconds: float = Field(TIMEOUT_SECONDS, ge=2, le=86_400)

    @property
    def count(self) -> int:
        """The number of devices that share a batch, as in `StrategySettings`."""
        return self.replicas

    @property
    def stages(self) -> int:
        return len(self.layers_per_stage or ()) or 1

    @property
    def processes(self) -> int:
        return self.replicas * self.stages

    @field_validator("layers_per_stage", mode="before")
    @classmethod
    def _check_layer_counts(cls, given: Any) -> Any:
        if given is not None and not (
            isinstance(given, list) and all(type(count) is int and count >= REST for count in given)
        ):
            raise ValueError("should list the layers of each stage, as in [3,7,7,7], or be null")
        return given

    @model_validator(mode="after")
    def _check_device_count(self) -> Self:
        if self.processes > MAX_DEVICES:
            raise ValueError(
                f"parallel.replicas={self.replicas} of {self.stages} stage(s) needs {self.processes} "
                f"devices, and the most is {MAX_DEVICES}"
            )
        return self


Parallelism = StrategySettings | ParallelSettings


def _count(devices: int | list[str] | None) -> int | None:
    return len(devices) if isinstance(devices, list) else devices


def _as_count(given: Any) -> int | None:
    return int(float(given)) if re.fullmatch(r"\s*[+-]?\d+(\.0+)?\s*", str(given), re.ASCII) else None


def _device_name(given: Any) -> str:
    """Return GPU:N or CPU:N for a device as TensorFlow, PyTorch or nvidia-smi names it."""
    text = str(given).strip().lower()
    match = re.fullmatch(r"/?(?:device:)?(gpu|cuda|cpu)?:?(\d*)", text, re.ASCII)
    if not match or not any(match.groups()):
        raise ValueError("should be a count, a device such as GPU:1 or CPU, or a list such as [0,2]")
    return f"{'CPU' if match[1] == 'cpu' else 'GPU'}:{int(match[2] or 0)}"


def _check_unique(names: list[str]) -> list[str]:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"lists {repeated[0]} twice")
    return names
