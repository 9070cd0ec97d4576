"""The settings of a problem on a table, and the default of every name that a `settings` module may have."""

from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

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


class Data(DataSettings):
    column_roles = ("split",)

    target: Annotated[str, Field(min_length=1)] | Annotated[list[str], Field(min_length=1)]
    task: Task | None = None
    ignore: list[str] = []

    @property
    def targets(self) -> list[str]:
        return [self.target] if isinstance(self.target, str) else self.target

    @field_validator("ignore", mode="before")
    @classmethod
    def _one_is_a_list_of_one(cls, given: Any) -> Any:
        return given if isinstance(given, list) else [] if given is None else [given]

    @field_validator("group_by")
    @classmethod
    def _is_a_pattern(cls, text: str | None) -> str | None:
        """Replaces the base class's check, since here it names a column."""
        return text

    @model_validator(mode="after")
    def _targets_fit_the_task(self) -> Self:
        if self.task and isinstance(self.target, list) != (self.task == "multilabel"):
            raise ValueError(
                "data.target is a list of columns for data.task=multilabel, and one column for other tasks"
            )
        return self
