"""The base class of every section of the config, and the `model` section."""

from pathlib import Path
from typing import Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

from trainshed.records import Framework, Pretrained

Direction = Literal["minimize", "maximize"]


class Settings(BaseModel):
    """A frozen section of the config, which refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @field_validator("*", mode="before")
    @classmethod
    def _undo_yaml_surprises(cls, value: Any, info: ValidationInfo) -> Any:
        field = cls.model_fields[str(info.field_name)]
        is_flag = bool in (field.annotation, *get_args(field.annotation))
        if isinstance(value, bool) and not is_flag:  # pydantic would read it as 0 or 1.
            raise ValueError("should not be true or false")
        if value is None and isinstance(field.default, Settings | dict):  # A heading with nothing under it.
            return {}
        return value


class HookSettings(Settings):
    """The `hooks` section: a user's functions, each as "module.function"."""

    check_data: str | None = None
    after_promotion: str | None = None


class Backbone(Settings):
    """The base `_schema_` of a model that builds a pretrained network, to which the problem adds a head."""

    pretrained: str = Field(min_length=1)
    frozen: bool = True
    backbone_lr_share: float = Field(0.006, gt=0, le=1)

    def builder(self, pretrained: Pretrained, target: str) -> str:
        """Return the function that builds this checkpoint's network, or refuse it, from its config alone."""
        return target


class Restorable(Settings):
    """The base `_schema_` of a model that can start from an Orbax or safetensors checkpoint."""

    pretrained: str | None = Field(None, min_length=1)
    subtree: str | None = None

    def check(self, data: Any) -> None:
        """Refuse data settings that the model cannot be built for."""

    def matched_to_checkpoint(self) -> tuple[Self, list[str]]:
        """Return these settings with the values that the checkpoint's shapes dictate, and any warnings."""
        return self, []


class ModelSettings(Settings):
    """The `model` section: which function builds the model, and with which options."""

    target: str  # The function that builds the model, as "module.name".
    options: dict[str, Any]  # That function's keyword arguments.
    framework: Framework | None = "keras"
    folders: list[Path] = []  # Where a user's module is looked for before sys.path.
    pretrained: Pretrained | None = None  # Replaces the option of that name, once the checkpoint is pinned.
    backbone: Backbone | None = None  # A backbone's options, which the function does not get.
    start: Restorable | None = None  # The checkpoint to start from, which the function does not get either.
    tuning: dict[str, str] = {}  # Its schema's `TUNING`: environment variables that speed its workers up.

    @property
    def module(self) -> str:
        return self.target.rpartition(".")[0]

    @property
    def named_checkpoint(self) -> str | None:
        """The checkpoint that trainshed must resolve. Other Keras models get `pretrained` as it was typed."""
        typed = self.backbone or self.start
        return typed.pretrained if typed else None

    @property
    def is_frozen(self) -> bool:
        return bool(self.backbone and self.backbone.frozen)

    def to_config(self) -> dict[str, Any]:
        """Return the section as in YAML. Once the checkpoint is pinned, unread options are left out."""
        unread = {"pretrained"} if self.pretrained else set()
        if self.pretrained and self.is_frozen:
            unread.add("backbone_lr_share")
        typed = self.backbone or self.start
        own = typed.model_dump(exclude=unread) if typed else {}
        return {"_target_": self.target, **self.options, **own}
