"""What the gate found and decided. A version stores these, so fields may only be added, with defaults."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from trainshed.records import Record

ALREADY_REGISTERED = "already registered, so no alias was moved"


class Contest(BaseModel):
    format: int = 1
    champion_version: int
    metric: str
    champion_score: float
    challenger_score: float
    gain: float  # Above 0 where the challenger is better, for a loss too.
    interval: tuple[float, float]
    confidence: float
    examples: int
    groups: int
    seen_by_champion: int  # These and the next were dropped.
    seen_by_challenger: int
    unknown_classes: dict[str, int]


@dataclass(frozen=True)
class NoContest:
    reason: str


@dataclass(frozen=True)
class Verdict:
    alias: Literal["champion", "challenger"] | None
    text: str
    contest: Contest | None = None


class Registration(Record):
    name: str
    version: int
    model_id: str | None
    is_new: bool  # Whether this run judged it.
    promoted: bool
    verdict: str
    contest: Contest | None
