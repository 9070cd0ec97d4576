"""What the gate found and decided. A version stores these, so fields may only be added, with defaults."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from trainshed.errors import list_some
from trainshed.formatting import markdown_table, markdown_text
from trainshed.records import Record

ALREADY_REGISTERED = "already registered, so no alias was moved"


class Comparison(BaseModel):
    """A challenger's score against the champion's, on the test examples that neither has seen."""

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
    seen_by_champion: int  # Examples that either model has seen are dropped.
    seen_by_challenger: int
    unknown_classes: dict[str, int]


@dataclass(frozen=True)
class NoComparison:
    reason: str


@dataclass(frozen=True)
class Verdict:
    """The alias that a version gets, and why."""

    alias: Literal["champion", "challenger"] | None
    text: str
    comparison: Comparison | None = None
    held: tuple[str, ...] = ()


class Health(BaseModel):
    """A version's score on one test set."""

    format: int = 1
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    data: str  # The digest of the test set.
    metric: str
    score: float | None = None  # None where it could not be scored.
    examples: int = 0
    reference: float | None = None  # Its score when it got its verdict.
    reference_examples: int = 0
    degraded: bool = False
    unknown_examples: int = 0  # Examples of classes that it does not know are not in the score.
    unknown_classes: str = ""  # The first few, for a message.

    def relative_drop(self, sign: int) -> float:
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


class VerdictBasis(BaseModel):
    """What a verdict was based on. It stands until the champion or the data changes."""

    format: int = 1
    champion: int | None
    data: str
    manifest_digest: str = ""
    run_id: str | None = None  # The run that holds the manifest with the examples' names.
    held: list[str] = []
    thresholds: dict[str, float] = {}
    health: Health


@dataclass(frozen=True)
class Champion:
    """A name's champion, as a run finds it."""

    version: int = 0  # 0 where there is none.
    created: str = ""  # A name that was deleted and registered again repeats its numbers.
    manifest_digest: str = ""
    fitted_to: str = ""  # The digest of its training data.
    warm_start: dict[str, Any] | None = None  # Its own, as a `WarmStart`.


class ChangeCounts(BaseModel):
    """Counts of the examples that differ from the champion's data."""

    added: int = 0
    removed: int = 0
    relabelled: int = 0

    def describe(self) -> str:
        return f"{self.added:,} added, {self.removed:,} removed, {self.relabelled:,} relabelled"


class Validation(ChangeCounts, Record):
    """The result of the `validate` task."""

    by_class: dict[str, ChangeCounts] = {}
    drift: dict[str, float] = {}  # The population stability index of each column that has drifted.


class Registration(Record):
    """The result of the `register` task."""

    name: str
    version: int
    model_id: str | None
    is_new: bool  # Whether this run gave it its verdict.
    promoted: bool
    verdict: str
    comparison: Comparison | None
    held: list[str]
    refit_of: int | None = None


def describe_comparison(comparison: Comparison | None) -> list[str]:
    """Return the comparison's figures and method as sentences."""
    if comparison is None:
        return []
    low, high = comparison.interval
    return [
        f"{comparison.metric} {comparison.challenger_score:.4f} against version "
        f"{comparison.champion_version}'s {comparison.champion_score:.4f}: a gain of {comparison.gain:+.4f}, "
        f"{_interval_name(comparison)} {low:+.4f} to {high:+.4f}.",
        *_describe_method(comparison),
    ]


def as_markdown(
    name: str, version: int, verdict: str, comparison: Comparison | None, held: Sequence[str] = ()
) -> str:
    """Describe a verdict for MLflow's and Prefect's UI."""
    parts = [f"**{markdown_text(name)}, version {version}:** {markdown_text(verdict)}."]
    if held:
        parts += [
            "Held, until `trainshed promote` accepts it:",
            "\n".join(f"- {markdown_text(each)}" for each in held),
        ]
    if comparison:
        low, high = comparison.interval
        rows = [
            ["", comparison.metric],
            [f"version {version}", f"{comparison.challenger_score:.4f}"],
            [
                f"version {comparison.champion_version}, the champion before it",
                f"{comparison.champion_score:.4f}",
            ],
            ["gain", f"{comparison.gain:+.4f}"],
            [_interval_name(comparison), f"{low:+.4f} to {high:+.4f}"],
        ]
        parts += [markdown_table(rows), markdown_text(" ".join(_describe_method(comparison)))]
    return "\n\n".join(parts)


def _interval_name(comparison: Comparison) -> str:
    return f"{100 * comparison.confidence:g}% interval"


def _describe_method(comparison: Comparison) -> list[str]:
    is_grouped = comparison.groups < comparison.examples
    groups = f", resampled in {comparison.groups:,} related groups" if is_grouped else ""
    sentences = [
        f"Both were scored on the same {comparison.examples:,} test examples{groups}, "
        "each with its own preprocessing."
    ]
    for who, count in (
        ("the champion", comparison.seen_by_champion),
        ("this version", comparison.seen_by_challenger),
    ):
        if count:
            sentences.append(f"{count:,} more were dropped, since {who} was trained or chosen on them.")
    if unknown := comparison.unknown_classes:
        sentences.append(
            f"{sum(unknown.values()):,} count as the champion's errors, "
            f"since it does not know their class: {list_some(unknown, 5)}."
        )
    return sentences
