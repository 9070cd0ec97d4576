"""The `register` settings: the model's name, and the gate's policy and thresholds."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, PrivateAttr, field_validator

from trainshed.errors import InputError, suggest
from trainshed.gate.names import MAX_NAME_LENGTH, is_valid_name, normalize_name
from trainshed.records import Scores
from trainshed.settings import Direction, Settings

FRACTION_METRICS = ("accuracy", "balanced_accuracy", "macro_f1", "auc")
MAX_CONFIDENCE = 0.999  # More would take too many resamples.


class HoldSettings(Settings):
    """The thresholds past which a version is held until a person promotes it."""

    max_removed: float = Field(0.5, ge=0, le=1)  # A fraction of a class's examples, or of all.
    max_relabelled: float = Field(0.2, ge=0, le=1)  # Also a fraction of a class's examples, or of all.
    max_class_drop: float = Field(0.1, ge=0)  # In one class's recall.
    max_loss_rise: float = Field(0.1, ge=0)
    max_score_drop: float = Field(0.02, ge=0)  # A fraction of the champion's score.
    max_scale_change: float = Field(8, gt=1)  # A factor, in the size of a table's numbers.

    def thresholds(self) -> dict[str, float]:
        return self.model_dump(include=set(HoldSettings.model_fields))


class GateSettings(HoldSettings):
    """How a challenger is compared with the champion."""

    policy: Literal["better", "not_worse", "manual"] = "better"
    metric: str | None = None  # The config fills in the problem's own.
    confidence: float = Field(0.95, ge=0.5, le=MAX_CONFIDENCE)
    min_gain: float = Field(0, ge=0)
    floor: float | None = None
    min_examples: PositiveInt = 30  # With fewer, a bootstrap's interval is too narrow to be trusted.
    refit: bool | Literal["auto"] = False  # The config settles `auto`: a table with a data.time is refitted.
    _directions: dict[str, Direction] = PrivateAttr()  # The problem's metrics decide them.

    @property
    def sign(self) -> int:
        """1 if a higher score is better, and -1 if a lower one is."""
        return 1 if self._directions[str(self.metric).removeprefix("test_")] == "maximize" else -1

    def for_scores(self, scores: Scores) -> Self:
        """Settle `metric` where the config could not, since it follows from the task or the classes."""
        if self.metric and self.metric not in scores.metrics and self.metric != scores.main_metric:
            offered = [name for name in scores.metrics if name.removeprefix("test_") in self._directions]
            raise InputError(
                f"register.metric={self.metric} has no value here. Choose from: {', '.join(offered)}."
            )
        return self.among(self._directions, scores.main_metric)

    def among(self, offered: dict[str, Direction], default: str | None) -> Self:
        """Resolve `metric` against a problem's metrics. It may be typed with or without test_."""
        bare = (self.metric or default or "").removeprefix("test_")
        bare = bare if bare in offered else bare.lower().removeprefix("test_")
        if bare and bare not in offered:
            hint = suggest(bare, offered, "test_")
            raise InputError(
                f"register.metric={self.metric} is not a score that the gate compares here. {hint}"
            )
        for name in ("floor", "min_gain") if bare in FRACTION_METRICS else ():
            if (given := getattr(self, name) or 0) > 1:
                raise InputError(
                    f"register.{name}={given:g} is out of reach, since test_{bare} goes from 0 to 1. "
                    f"Did you mean {given / 100:g}?"
                )
        chosen = self.model_copy(update={"metric": f"test_{bare}" if bare else None})
        chosen._directions = offered
        return chosen


class RegisterSettings(GateSettings):
    name: str

    @field_validator("name")
    @classmethod
    def _fits_in_a_model_uri(cls, name: str) -> str:
        if not is_valid_name(name := normalize_name(name)):
            raise ValueError(
                "should be letters, digits and _, with spaces, dots or dashes between them, "
                f"and at most {MAX_NAME_LENGTH} characters"
            )
        return name
