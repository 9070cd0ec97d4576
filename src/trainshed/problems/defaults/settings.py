"""The settings of a problem on a table, and the default of every name that a `settings` module may have."""

import re
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from trainshed.data.settings import DataSettings
from trainshed.engines.settings import TrainSettings
from trainshed.records import Task

TASK: Task | None = None  # For a table, `data.task` says it.
MAIN_METRIC: str | None = None
PURPOSE: tuple[str, str] | None = None  # What its models do, and a recipe that shows it.
TUNING: dict[str, str] = {}  # Environment variables that make its workers faster.
EXAMPLE_SIZE = ""  # The setting to lower when memory runs out.
Train = TrainSettings
Evaluate = None

WINDOW_UNITS = {
    **dict.fromkeys(("h", "hour"), "hours"),
    **dict.fromkeys(("d", "day"), "days"),
    **dict.fromkeys(("w", "week"), "weeks"),
    **dict.fromkeys(("mo", "month"), "months"),
    **dict.fromkeys(("y", "year"), "years"),
    "": "",
}


def _as_list(given: Any) -> Any:
    return given if isinstance(given, list) else [] if given is None else [given]


Names = Annotated[list[str], BeforeValidator(_as_list)]  # Of columns. One name is a list of one.


def parse_window(text: str) -> tuple[int, str]:
    """Return the length and the unit of a window such as 90d. A plain number has no unit."""
    parts = re.fullmatch(r"([1-9]\d{0,17}) ?([a-z]*)", text.strip().lower())
    unit = WINDOW_UNITS.get(re.sub(r"(?<=\w{3})s$", "", parts[2])) if parts else None
    if not parts or unit is None or (unit and len(parts[1]) > 5):
        raise ValueError("should be like 48h, 90d, 8w, 6mo or 2y, or a whole number if data.time has numbers")
    return int(parts[1]), unit


class Data(DataSettings):
    column_roles: ClassVar[tuple[str, ...]] = ("split",)

    target: Annotated[str, Field(min_length=1)] | Annotated[list[str], Field(min_length=1)]
    task: Task | None = None
    ignore: Names = []
    time: str | None = None
    window: str | None = None
    day_first: bool | None = None

    @property
    def targets(self) -> list[str]:
        return [self.target] if isinstance(self.target, str) else self.target

    @field_validator("group_by")
    @classmethod
    def _is_a_pattern(cls, text: str | None) -> str | None:
        """Replaces the base class's check, since here it names a column."""
        return text

    @field_validator("window")
    @classmethod
    def _is_a_window(cls, text: str | None) -> str | None:
        if text is not None:
            parse_window(text)
        return text

    @model_validator(mode="after")
    def _columns_fit_together(self) -> Self:
        if self.window and not self.time:
            raise ValueError("data.window keeps the newest rows, so it needs data.time")
        if self.time in self.targets:
            raise ValueError("data.time should not be the target")
        if self.task and isinstance(self.target, list) != (self.task == "multilabel"):
            raise ValueError(
                "data.target is a list of columns for data.task=multilabel, and one column for other tasks"
            )
        return self
