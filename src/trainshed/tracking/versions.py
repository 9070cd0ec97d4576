"""One version of a registered model, and the tags that it is stored in."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from trainshed.gate.records import Contest

if TYPE_CHECKING:  # A dry run does not wait for MLflow's import.
    from mlflow.entities.model_registry import ModelVersion

DIGEST_TAG = "trainshed.model_digest"
MODEL_ID_TAG = "trainshed.model_id"
VERDICT_TAG = "trainshed.verdict"
CONTEST_TAG = "trainshed.gate"
BY_HAND_TAG = "trainshed.promoted_by_hand"
JOB_TAG = "trainshed.job"
METRIC_TAG = "trainshed.metric"
DATA_TAG = "trainshed.data_digest"
SOURCE_TAG = "trainshed.source"
SOURCE_DIGEST_TAG = "trainshed.source_digest"
LONGEST_DATASET_DIGEST = 32  # MLflow takes no whole SHA-256 for a run's input.


@dataclass(frozen=True)
class Version:
    number: int
    created: datetime
    run_id: str | None
    tags: dict[str, str]

    @classmethod
    def of(cls, version: "ModelVersion") -> "Version":
        created = datetime.fromtimestamp(version.creation_timestamp / 1000, UTC)
        # MLflow gives the number as text or as an integer, by call.
        return cls(int(version.version), created, version.run_id or None, version.tags)

    @property
    def model_id(self) -> str | None:
        return self.tags.get(MODEL_ID_TAG)

    @property
    def verdict(self) -> str | None:
        return self.tags.get(VERDICT_TAG)

    @property
    def contest(self) -> Contest | None:
        return Contest.model_validate_json(self.tags[CONTEST_TAG]) if CONTEST_TAG in self.tags else None

    @property
    def promoted_by_hand(self) -> str | None:
        return self.tags.get(BY_HAND_TAG)

    @property
    def metric(self) -> str | None:
        return self.tags.get(METRIC_TAG)

    @property
    def source(self) -> str | None:
        return self.tags.get(SOURCE_TAG)

    @property
    def data_digest(self) -> str | None:
        return self.tags.get(DATA_TAG)

    @property
    def score(self) -> float | None:
        return float(self.tags[self.metric]) if self.metric and self.metric in self.tags else None
