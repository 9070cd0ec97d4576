"""The `train` settings of the two loops."""

import math
import platform
from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from trainshed.settings import Backbone, ModelSettings, Settings

SHORT_PRECISIONS = {"fp32": "float32", "bf16": "mixed_bfloat16", "fp16": "mixed_float16"}
# The `TUNING` of the packaged networks, which train up to 1.5 times as fast with it. Other models keep
# TensorFlow's default: for some gradients, such as a dilated convolution's, oneDNN is far slower on AVX2.
ONEDNN = {"TF_ENABLE_ONEDNN_OPTS": "1"} if platform.machine() == "x86_64" else {}
LR_FACTOR = "lr_share"  # This attribute of a weight scales its learning rate, and turns off its decay.
PYTORCH_ONLY = ("max_grad_norm", "recompute")
MICRO_BATCHES_PER_STAGE = 4  # Keeps a pipeline's stages idle for under a fifth of the time.


ClassWeights = Literal["balanced"] | list[PositiveFloat] | None


class TrainSettings(Settings):
    """The `train` settings that both loops read."""

    epochs: NonNegativeInt = 10
    batch_size: PositiveInt = 64
    micro_batch_size: PositiveInt | None = None  # The most rows that a device takes at once.
    optimizer: Literal["adam", "adamw", "muon", "sgd"] = "adamw"
    lr: PositiveFloat = 1e-3
    muon_lr_factor: PositiveFloat = 5
    schedule: Literal["constant", "cosine", "linear"] = "cosine"
    warmup_share: float = Field(0.1, ge=0, lt=1)
    weight_decay: float = Field(0.01, ge=0)
    momentum: float = Field(0.9, ge=0, lt=1)
    patience: PositiveInt | None = 5
    precision: Literal["auto", "float32", "mixed_bfloat16", "mixed_float16"] = "auto"
    checkpoint_seconds: float = Field(60, ge=0)
    retries: NonNegativeInt = 2  # Of each task, after the death of a worker.
    warm_start: bool = False
    max_grad_norm: PositiveFloat | None = None
    recompute: bool = False
    compile: bool | None = None  # By default as Keras's `fit` has it, and never for PyTorch.

    @field_validator("precision", mode="before")
    @classmethod
    def _short_names(cls, given: Any) -> Any:
        return SHORT_PRECISIONS.get(str(given), given)

    def ignored_settings(self, model: ModelSettings) -> list[str]:
        """Return a warning for each setting that is changed, but that this model ignores."""
        if model.is_frozen and self.warm_start:
            return ["A frozen backbone does not read train.warm_start: its head is trained in seconds."]
        default = Backbone.model_fields["backbone_lr_share"].default
        if model.backbone and model.is_frozen and model.backbone.backbone_lr_share != default:
            return ["A frozen backbone does not read model.backbone_lr_share. Set model.frozen=false."]
        return []

    def for_cache_key(self) -> dict[str, Any]:
        """Return the settings that can change the trained model."""
        # The precision that `auto` resolved to is in the record of the devices.
        excluded = {"checkpoint_seconds", "retries", "precision", "recompute", "warm_start"}
        if self.optimizer not in ("adamw", "muon"):
            excluded.add("weight_decay")
        if self.optimizer not in ("sgd", "muon"):
            excluded.add("momentum")
        if self.optimizer != "muon":
            excluded.add("muon_lr_factor")
        if self.schedule == "constant":
            excluded.add("warmup_share")
        return self.model_dump(mode="json", exclude=excluded)

    def micro_batch_rows(self, replicas: int, stages: int) -> int:
        """Return the most rows that one PyTorch replica takes at once."""
        shard = self.batch_size // replicas
        default = math.ceil(shard / (MICRO_BATCHES_PER_STAGE * stages)) if stages > 1 else shard
        return min(self.micro_batch_size or default, shard)
