"""The settings of a table's trees."""

from typing import Literal

from pydantic import Field, PositiveInt, field_validator

from trainshed.problems.defaults import settings
from trainshed.problems.defaults.settings import Names
from trainshed.settings import Settings

PURPOSE = "predicts a table's column", "train/table"
# Freed memory goes back at once. A network's steps reuse theirs, and a table's stages do not.
TUNING = {"MALLOC_MMAP_MAX_": "65536", "MALLOC_TRIM_THRESHOLD_": str(2**24), "MIMALLOC_PURGE_DELAY": "0"}


class Data(settings.Data):
    keep: Names = []  # Columns that look like ids, and are none.

    @field_validator("target")
    @classmethod
    def _is_one_column(cls, target: str | list[str]) -> str | list[str]:
        if isinstance(target, list):
            raise ValueError("should be one column. Train a model for each, under a register.name of its own")
        return target


class Trees(Settings):
    """The `model` section. Those after `categorical` go to LightGBM as they are."""

    max_trees: PositiveInt
    patience: PositiveInt
    loss: Literal["l2", "l1", "poisson", "tweedie"]  # Of a regression.
    categorical: Names
    learning_rate: float = Field(gt=0, le=1)
    num_leaves: int = Field(ge=2, le=131_072)
    min_data_in_leaf: PositiveInt
    feature_fraction: float = Field(gt=0, le=1)
    lambda_l2: float = Field(ge=0)
