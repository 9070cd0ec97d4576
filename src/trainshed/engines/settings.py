"""The `model`, `strategy` and `train` settings."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from trainshed.errors import InputError
from trainshed.settings import Settings


class ModelSettings(Settings):
    target: str  # The function that builds the model, as "module.name".
    options: dict[str, Any]
    folders: list[Path] = []  # Where a user's module is looked for before sys.path.

    @property
    def module(self) -> str:
        return self.target.rpartition(".")[0]


class StrategySettings(Settings):
    name: Literal["one_device", "mirrored"]
    devices: int | None = Field(None, ge=1, le=64)
    simulated_memory_mb: PositiveInt = 1024

    @model_validator(mode="before")
    @classmethod
    def _name_follows_devices(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {"name": "one_device" if given.get("devices") in (None, 1, "1") else "mirrored", **given}

    @model_validator(mode="after")
    def _one_is_one(self) -> "StrategySettings":
        if self.name == "one_device" and self.devices not in (None, 1):
            raise ValueError(f"strategy=one_device cannot use {self.devices} devices. Set strategy=mirrored")
        return self


class TrainSettings(Settings):
    epochs: NonNegativeInt = 10
    batch_size: PositiveInt = 64
    optimizer: Literal["adam", "adamw", "sgd"] = "adamw"
    lr: PositiveFloat = 1e-3
    schedule: Literal["constant", "cosine"] = "cosine"
    warmup_share: float = Field(0.1, ge=0, lt=1)
    weight_decay: float = Field(0.01, ge=0)
    momentum: float = Field(0.9, ge=0, lt=1)
    patience: PositiveInt | None = 5
    precision: Literal["auto", "float32", "mixed_bfloat16", "mixed_float16"] = "auto"
    checkpoint_seconds: float = Field(60, ge=0)

    def that_shape_the_model(self) -> dict[str, Any]:
        # The precision that `auto` came to is in the record of the devices.
        unread = {"checkpoint_seconds", "precision"}
        unread |= set() if self.optimizer == "adamw" else {"weight_decay"}
        unread |= set() if self.optimizer == "sgd" else {"momentum"}
        unread |= set() if self.schedule == "cosine" else {"warmup_share"}
        return self.model_dump(mode="json", exclude=unread)


def check_batch_splits(batch_size: int, devices: int) -> None:
    if batch_size % devices == 0:
        return
    below = batch_size // devices * devices
    sizes = " or ".join(str(size) for size in (below, below + devices) if size)
    counts = [str(count) for count in range(1, devices) if batch_size % count == 0][-2:]
    raise InputError(
        f"train.batch_size={batch_size} cannot be split over {devices} devices. "
        f"Use {sizes}, or set strategy.devices={' or '.join(counts)}."
    )
