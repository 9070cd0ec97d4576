"""The base of every typed part of the config."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

from trainshed.records import Pretrained

Direction = Literal["minimize", "maximize"]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @field_validator("*", mode="before")
    @classmethod
    def _as_people_mean_it(cls, value: Any, info: ValidationInfo) -> Any:
        field = cls.model_fields[str(info.field_name)]
        if isinstance(value, bool) and field.annotation is not bool:  # pydantic would read it as 0 or 1.
            raise ValueError("should not be true or false")
        if value is None and isinstance(field.default, Settings | dict):  # A heading with nothing under it.
            return {}
        return value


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

    def to_config(self) -> dict[str, Any]:
        unread = {"pretrained"} if self.pretrained else set()
        unread |= {"backbone_lr_share"} if self.pretrained and self.is_frozen else set()
        holder = self.backbone or self.start
        own = holder.model_dump(exclude=unread) if holder else {}
        return {"_target_": self.target, **self.options, **own}
