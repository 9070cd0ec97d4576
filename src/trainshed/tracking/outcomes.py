"""How a flow run ended, as its MLflow run stores it. Fields may only be added, with defaults."""

from pydantic import BaseModel

from trainshed.gate.records import Changed
from trainshed.tracking.versions import MAX_TAG_LENGTH, as_stored

OUTCOME_TAG = "outcome"
RECORD_TAG = as_stored("trainshed.outcome")
NAME_TAG = "mlflow.runName"
MAX_ITEMS = 8


class DataChanges(Changed):
    by_class: dict[str, Changed] = {}  # The classes that changed most.


class Outcome(BaseModel):
    format: int = 1
    outcome: str  # docs/how-to/status.md lists them.
    version: int | None = None
    reasons: dict[str, str] = {}  # Why each task ran that was not cached.
    data: DataChanges | None = None  # Against the champion's.
    held: list[str] = []
    degraded: bool = False  # Whether the champion was, as the run ended.

    def describe(self) -> str:
        text = self.outcome
        if self.outcome in ("promoted", "held", "challenger", "not promoted"):
            text += f" v{self.version}"
        elif self.outcome == "still held":
            text = f"v{self.version} still held"
        return f"{text}, champion degraded" if self.degraded else text

    def as_tags(self, subject: str) -> dict[str, str]:
        """The subject is the model's name, or the recipe of a run that makes no model."""
        length = MAX_TAG_LENGTH
        while len(record := self._shortened(length).model_dump_json()) > MAX_TAG_LENGTH:
            length //= 2
        return {**name_tags(subject, self.outcome, self.describe()), RECORD_TAG: record}

    def _shortened(self, length: int) -> "Outcome":
        def cut(text: str) -> str:
            return text if len(text) <= length else f"{text[:length]}..."

        short = self.model_copy(deep=True)
        short.reasons = {task: cut(reason) for task, reason in self.reasons.items()}
        short.held = [cut(reason) for reason in self.held[:MAX_ITEMS]]
        if short.data:
            classes = sorted(short.data.by_class.items(), key=lambda each: -sum(dict(each[1]).values()))
            short.data.by_class = {cut(name): changed for name, changed in classes[:MAX_ITEMS]}
        return short


def name_tags(subject: str, outcome: str, text: str = "") -> dict[str, str]:
    """Return what MLflow's list of runs shows."""
    return {OUTCOME_TAG: outcome, NAME_TAG: f"{subject}: {text or outcome}"}


def outcome_of_verdict(verdict: str, is_held: bool) -> str:
    if verdict.startswith("champion"):
        return "promoted"
    return "held" if is_held else "challenger" if verdict.startswith("challenger") else "not promoted"
