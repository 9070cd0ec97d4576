"""The `model`, `train` and `evaluate` settings."""

import math
import platform
from typing import Any, ClassVar, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from trainshed.settings import Backbone, ModelSettings, Settings

SHORT_PRECISIONS = {"fp32": "float32", "bf16": "mixed_bfloat16", "fp16": "mixed_float16"}
# The `TUNING` of the packaged networks, which train up to 1.5 times as fast with it. Other models keep
# TensorFlow's default: for some gradients, such as a dilated convolution's, oneDNN is far slower on AVX2.
ONEDNN = {"TF_ENABLE_ONEDNN_OPTS": "1"} if platform.machine() == "x86_64" else {}
MICRO_BATCHES_PER_STAGE = 4  # Keeps a pipeline's stages idle for under a fifth of the time.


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

    def ignored_settings(self, model: ModelSettings) -> list[str]:
        """A warning for each setting that is changed, and that this model takes no notice of."""
        if not model.backbone or not model.is_frozen:
            return []
        is_changed = model.backbone.backbone_lr_share != Backbone.model_fields["backbone_lr_share"].default
        return [
            "A frozen backbone does not read model.backbone_lr_share. Set model.frozen=false."
        ] * is_changed

    def for_cache_key(self) -> dict[str, Any]:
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


class FinetuneSettings(TrainSettings):
    epochs: int = Field(2, ge=0)
    batch_size: PositiveInt = 12
    lr: PositiveFloat = 3e-5
    schedule: Literal["constant", "cosine", "linear"] = "linear"  # type: ignore[assignment]
    patience: PositiveInt | None = None
    checkpoint_seconds: float = Field(600, ge=0)  # BERT-Large's is 4 GB.
    max_grad_norm: PositiveFloat | None = 1.0
    recompute: bool = False
    compile: bool = False

    def micro_batch_rows(self, replicas: int, stages: int) -> int:
        share = self.batch_size // replicas
        default = math.ceil(share / (MICRO_BATCHES_PER_STAGE * stages)) if stages > 1 else share
        return min(self.micro_batch_size or default, share)

    def for_cache_key(self) -> dict[str, Any]:
        return {name: value for name, value in super().for_cache_key().items() if name != "recompute"}
