"""The `register` settings: the gate's policy and thresholds, and the rules for a model's name."""

import re
import unicodedata
from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, PrivateAttr, field_validator

from trainshed.cache.digests import digest_of
from trainshed.errors import InputError, suggest
from trainshed.problems.interface import declared_metrics
from trainshed.settings import Direction, Settings

# These occur inside words: the joiners of Persian and of India's scripts, the middle dots of Japanese and
# Catalan, Hebrew's hyphen and abbreviation marks, Tibetan's syllable mark, and Japanese's space.
WORD_SIGNS = "\u200c\u200d\u30fb\u00b7\u05be\u05f3\u05f4\u0f0b\u3000"
MAX_NAME_LENGTH = 200
MAX_FILE_NAME_BYTES = 230  # File systems allow 255, and a version and an ending follow.

FRACTION_METRICS = ("accuracy", "balanced_accuracy", "auc")
MAX_CONFIDENCE = 0.999  # More would take too many resamples.


class HoldSettings(Settings):
    """The thresholds past which a version is held until a person promotes it."""

    max_removed: float = Field(0.5, ge=0, le=1)  # A fraction of a class's examples, or of all.
    max_relabelled: float = Field(0.2, ge=0, le=1)  # Also a fraction of a class's examples, or of all.
    max_class_drop: float = Field(0.1, ge=0)  # In one class's recall.
    max_loss_rise: float = Field(0.1, ge=0)
    max_score_drop: float = Field(0.02, ge=0)  # A fraction of the champion's score.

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
    _direction: Direction = PrivateAttr()  # The metric decides it, so it is not a setting.

    @property
    def sign(self) -> int:
        """1 if a higher score is better, and -1 if a lower one is."""
        return 1 if self._direction == "maximize" else -1

    def for_problem(self, problem: Any) -> Self:
        """Resolve `metric` against a problem's settings module. It may be typed with or without test_."""
        offered = declared_metrics(problem, "GATE_METRICS")
        bare = (self.metric or next(iter(offered))).lower().removeprefix("test_")
        if f"test_{bare}" not in offered:
            hint = suggest(bare, [name.removeprefix("test_") for name in offered], "test_")
            raise InputError(
                f"register.metric={self.metric} is not a score that the gate compares here. {hint}"
            )
        for name in ("floor", "min_gain") if bare in FRACTION_METRICS else ():
            if (given := getattr(self, name) or 0) > 1:
                raise InputError(
                    f"register.{name}={given:g} is out of reach, since test_{bare} goes from 0 to 1. "
                    f"Did you mean {given / 100:g}?"
                )
        chosen = self.model_copy(update={"metric": f"test_{bare}"})
        chosen._direction = offered[f"test_{bare}"]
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


def normalize_name(name: str) -> str:
    """Compose a name's accents, so that it is the same whether it was typed on macOS or on Linux."""
    return unicodedata.normalize("NFC", name)


def is_valid_name(name: str) -> bool:
    is_trimmed = name == name.strip() and name[:1] not in WORD_SIGNS
    return (
        is_trimmed
        and len(name) <= MAX_NAME_LENGTH
        and bool(re.fullmatch(r"\w([\w .-]*\w)?", _as_letters(name)))
    )


def fits_in_a_uri(name: str) -> bool:
    """Return whether a name works in models:/NAME and in MLflow's search. Other tools' names may not."""
    return bool(re.fullmatch(r"[\w .-]+", _as_letters(name)))


def file_stem(name: str, version: int) -> str:
    """Return NAME-VERSION. A name that is too long for a file ends in its digest."""
    if len(name.encode()) > MAX_FILE_NAME_BYTES:
        name = f"{name[:50]}~{digest_of(name)[:16]}"
    return f"{name}-{version}"


def _as_letters(name: str) -> str:
    """Replace what is part of a word, but not to Python's `\\w`: Hindi's vowel signs, for one."""
    return "".join(
        "a" if each in WORD_SIGNS or unicodedata.category(each)[0] == "M" else each for each in name
    )
