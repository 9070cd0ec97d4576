"""The `search` settings."""

from typing import Any, Literal

from pydantic import Field, PositiveInt, field_validator, model_validator

from trainshed.settings import Settings

# What Ray Tune and Optuna call them.
OTHER_NAMES = {"num_samples": "trials", "n_trials": "trials", "mode": "direction", "n_jobs": "parallel"}


class SearchSettings(Settings):
    recipe: str
    space: dict[str, Any] = {}
    sampler: Literal["grid", "random", "tpe"] = "grid"
    trials: PositiveInt = 20  # For `random` and `tpe`.
    max_trials: PositiveInt = 256
    seed: int = Field(0, ge=0, lt=2**32)
    metric: str = "val_loss"
    direction: Literal["auto", "minimize", "maximize"] = "auto"  # The config fills in the metric's own.
    prune: bool = False
    prune_after_trials: PositiveInt = 3
    prune_from_epoch: PositiveInt = 2
    parallel: PositiveInt | None = None
    cpus_per_trial: PositiveInt | None = None
    trials_per_gpu: PositiveInt = 1
    dask: str | None = None  # A scheduler's address.

    @model_validator(mode="before")
    @classmethod
    def _not_another_tools_name(cls, given: dict[str, Any]) -> dict[str, Any]:
        for name in given.keys() & OTHER_NAMES.keys():
            raise ValueError(f"search.{name} is called search.{OTHER_NAMES[name]} here")
        return given

    @field_validator("sampler", "direction", mode="before")
    @classmethod
    def _any_usual_spelling(cls, given: Any) -> Any:
        word = given.lower() if isinstance(given, str) else given
        for stem in ("min", "max"):
            if word in (stem, f"{stem}imise"):
                return f"{stem}imize"
        return word

    @property
    def maximizes(self) -> bool:
        return self.direction == "maximize"
