"""What the gate found and decided. A version stores these, so fields may only be added, with defaults."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, Field

from trainshed.errors import some_of
from trainshed.formatting import markdown_table, markdown_text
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
    held: tuple[str, ...] = ()


def _now() -> datetime:
    return datetime.now(UTC)


class Health(BaseModel):
    """A version's score on one test set."""

    format: int = 1
    time: datetime = Field(default_factory=_now)
    data: str  # The digest of the test set.
    metric: str
    score: float | None = None  # None where it could not be scored.
    examples: int = 0
    reference: float | None = None  # Its score when it was judged.
    reference_examples: int = 0
    degraded: bool = False
    unknown_examples: int = 0  # Of classes that it does not know. They are not in the score.
    unknown_classes: str = ""  # The first few, for a message.

    def fall(self, sign: int) -> float:
        """Return how much worse the score is than the reference, as a fraction of the reference."""
        if self.score is None or self.reference is None:
            return 0
        return sign * (self.reference - self.score) / (abs(self.reference) or 1e-9)

    def describe_unknown(self) -> str:
        return f"does not know {self.unknown_classes}, the class of {self.unknown_examples:,} test example(s)"

    def describe(self) -> str:
        return (
            f"the champion's {self.metric} has gone from {self.reference:.4f} to {self.score:.4f}, "
            f"on {self.examples:,} test examples"
        )


class Judgement(BaseModel):
    """What a verdict was reached on. It stands until the champion or the data is another."""

    format: int = 1
    champion: int | None
    data: str
    manifest_digest: str = ""
    run_id: str | None = None  # Of the run that has the manifest with its names.
    held: list[str] = []
    thresholds: dict[str, float] = {}
    health: Health


@dataclass(frozen=True)
class Champion:
    """A name's champion, as a run finds it."""

    version: int = 0  # 0 where there is none.
    created: str = ""  # Tells it from that number under a name that was deleted.
    manifest_digest: str = ""


class Changed(BaseModel):
    added: int = 0
    removed: int = 0
    relabelled: int = 0

    def describe(self) -> str:
        return f"{self.added:,} added, {self.removed:,} removed, {self.relabelled:,} relabelled"


class Validation(Changed, Record):
    by_class: dict[str, Changed] = {}


class Registration(Record):
    name: str
    version: int
    model_id: str | None
    is_new: bool  # Whether this run judged it.
    promoted: bool
    verdict: str
    contest: Contest | None
    held: list[str]


def explain(contest: Contest | None) -> list[str]:
    if contest is None:
        return []
    low, high = contest.interval
    return [
        f"{contest.metric} {contest.challenger_score:.4f} against version {contest.champion_version}'s "
        f"{contest.champion_score:.4f}: a gain of {contest.gain:+.4f}, "
        f"{_interval_name(contest)} {low:+.4f} to {high:+.4f}.",
        *_method(contest),
    ]


def as_markdown(
    name: str, version: int, verdict: str, contest: Contest | None, held: Sequence[str] = ()
) -> str:
    parts = [f"**{markdown_text(name)}, version {version}:** {markdown_text(verdict)}."]
    if held:
        parts += [
            "Held, until `trainshed promote` accepts it:",
            "\n".join(f"- {markdown_text(each)}" for each in held),
        ]
    if contest:
        low, high = contest.interval
        rows = [
            ["", contest.metric],
            [f"version {version}", f"{contest.challenger_score:.4f}"],
            [f"version {contest.champion_version}, the champion before it", f"{contest.champion_score:.4f}"],
            ["gain", f"{contest.gain:+.4f}"],
            [_interval_name(contest), f"{low:+.4f} to {high:+.4f}"],
        ]
        parts += [markdown_table(rows), markdown_text(" ".join(_method(contest)))]
    return "\n\n".join(parts)


def _interval_name(contest: Contest) -> str:
    return f"{100 * contest.confidence:g}% interval"


def _method(contest: Contest) -> list[str]:
    groups = f", resampled in {contest.groups:,} related groups" * (contest.groups < contest.examples)
    sentences = [
        f"Both were scored on the same {contest.examples:,} test examples{groups}, "
        "each with its own preprocessing."
    ]
    for who, count in (
        ("the champion", contest.seen_by_champion),
        ("this version", contest.seen_by_challenger),
    ):
        if count:
            sentences.append(f"{count:,} more were dropped, since {who} was trained or chosen on them.")
    if unknown := contest.unknown_classes:
        sentences.append(
            f"{sum(unknown.values()):,} count as the champion's errors, "
            f"since it does not know their class: {some_of(unknown, 5)}."
        )
    return sentences
