"""The `model`, `train` and `evaluate` settings."""

import platform
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from trainshed.records import Pretrained
from trainshed.settings import Settings

SHORT_PRECISIONS = {"fp32": "float32", "bf16": "mixed_bfloat16", "fp16": "mixed_float16"}
# The `TUNING` of the packaged networks, which train up to 1.5 times as fast with it. Other models keep
# TensorFlow's default: for some gradients, such as a dilated convolution's, oneDNN is far slower on AVX2.
ONEDNN = {"TF_ENABLE_ONEDNN_OPTS": "1"} if platform.machine() == "x86_64" else {}


class Backbone(Settings):
    """A model whose `_schema_` derives from this builds a pretrained network, and the problem ends it."""

    pretrained: str = Field(min_length=1)
    frozen: bool = True
    backbone_lr_share: float = Field(0.006, gt=0, le=1)

    def check(self, pretrained: Pretrained) -> None:
        """Refuse what the checkpoint's config shows to be wrong, before its weights are fetched."""


class Restorable(Settings):
    """A model whose `_schema_` derives from this can start from an Orbax or safetensors checkpoint."""

    pretrained: str | None = Field(None, min_length=1)
    subtree: str | None = None

    def check(self, data: Any) -> None:
        """Refuse data settings that it cannot be built for."""

    def fitted(self) -> tuple[Self, list[str]]:
        """With what the checkpoint's shapes tell in place of what was set. Also returns warnings."""
        return self, []


class ModelSettings(Settings):
    target: str  # The function that builds the model, as "module.name".
    options: dict[str, Any]
    folders: list[Path] = []  # Where a user's module is looked for before sys.path.
    pretrained: Pretrained | None = None  # Takes the place of the option of that name, once it is pinned.
    backbone: Backbone | None = None  # Holds its own options, which the function does not get.
    start: Restorable | None = None  # Likewise.
    tuning: dict[str, str] = {}  # Its schema's `TUNING`: environment variables that make its workers quicker.

    @property
    def module(self) -> str:
        return self.target.rpartition(".")[0]

    @property
    def named_checkpoint(self) -> str | None:
        """Any other Keras model's option `pretrained` is its own affair, and is passed on as it is."""
        holder = self.backbone or self.start
        return holder.pretrained if holder else None

    @property
    def is_frozen(self) -> bool:
        return bool(self.backbone and self.backbone.frozen)

    def as_written(self) -> dict[str, Any]:
        unread = {"pretrained"} if self.pretrained else set()
        unread |= {"backbone_lr_share"} if self.pretrained and self.is_frozen else set()
        holder = self.backbone or self.start
        own = holder.model_dump(exclude=unread) if holder else {}
        return {"_target_": self.target, **self.options, **own}


class TrainSettings(Settings):
    epochs: NonNegativeInt = 10
    batch_size: PositiveInt = 64
    micro_batch_size: PositiveInt | None = None  # The most rows that a device takes at once.
    optimizer: Literal["adam", "adamw", "sgd"] = "adamw"
    lr: PositiveFloat = 1e-3
    schedule: Literal["constant", "cosine"] = "cosine"
    warmup_share: float = Field(0.1, ge=0, lt=1)
    weight_decay: float = Field(0.01, ge=0)
    momentum: float = Field(0.9, ge=0, lt=1)
    patience: PositiveInt | None = 5
    precision: Literal["auto", "float32", "mixed_bfloat16", "mixed_float16"] = "auto"
    checkpoint_seconds: float = Field(60, ge=0)
    retries: NonNegativeInt = 2  # Of each task, after the death of a worker.

    @field_validator("precision", mode="before")
    @classmethod
    def _short_names(cls, given: Any) -> Any:
        return SHORT_PRECISIONS.get(str(given), given)

    def unread_by(self, model: ModelSettings) -> list[str]:
        """A warning for each setting that is changed, and that this model takes no notice of."""
        if not model.backbone or not model.is_frozen:
            return []
        is_changed = model.backbone.backbone_lr_share != Backbone.model_fields["backbone_lr_share"].default
        return [
            "A frozen backbone does not read model.backbone_lr_share. Set model.frozen=false."
        ] * is_changed

    def that_shape_the_model(self) -> dict[str, Any]:
        # The precision that `auto` came to is in the record of the devices.
        unread = {"checkpoint_seconds", "retries", "precision"}
        unread |= set() if self.optimizer == "adamw" else {"weight_decay"}
        unread |= set() if self.optimizer == "sgd" else {"momentum"}
        unread |= {"warmup_share"} if self.schedule == "constant" else set()
        return self.model_dump(mode="json", exclude=unread)


class EvaluateSettings(Settings):
    registered_models: ClassVar[tuple[str, ...]] = ()  # The settings that may name one.

    def check(self, signature: list[dict[str, Any]], data: Any) -> None:
        """Refuse such a model by the inputs in its MLflow signature, before any training."""
