"""One version of a registered model, and the tags that it is stored in."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, cast

from trainshed.gate.records import Comparison, Health, VerdictBasis
from trainshed.records import Dataset

if TYPE_CHECKING:  # A dry run does not wait for MLflow's import.
    from mlflow.entities.model_registry import ModelVersion

# Most pages of MLflow's UI hide the tags that begin with this. Version 0.1.0 did not use it.
HIDDEN_PREFIX = "mlflow."
# One JSON object of the tags that never change, since MLflow's table of versions gives each tag a line.
IDENTITY_TAG = "trainshed.identity"
DIGEST_TAG = "trainshed.model_digest"
MODEL_ID_TAG = "trainshed.model_id"
VERDICT_TAG = "trainshed.verdict"
COMPARISON_TAG = "trainshed.gate"
BASIS_TAG = "trainshed.judgement"
HEALTH_TAG = "trainshed.health."  # With a number after it. Each holds as many JSON lines as fit.
BY_HAND_TAG = "trainshed.promoted_by_hand"
TRAINING_TAG = "trainshed.job"
METRIC_TAG = "trainshed.metric"
DATA_TAG = "trainshed.data_digest"
SOURCE_TAG = "trainshed.source"
SOURCE_DIGEST_TAG = "trainshed.source_digest"
FITTED_TAG = "trainshed.fit_digest"
WARM_START_TAG = "trainshed.warm_start"
REFIT_TAG = "trainshed.refit_of"
MAX_TAG_LENGTH = 5000  # Newer servers take 8,000 characters, and cut the rest off without a word.
MAX_DATASET_DIGEST_LENGTH = 32  # MLflow takes no whole SHA-256 for a run's input.


def stored_key(tag: str) -> str:
    """Return a tag's stored key, which hides it from MLflow's UI unless it is a score or the verdict."""
    return HIDDEN_PREFIX + tag if tag.startswith("trainshed.") and tag != VERDICT_TAG else tag


@dataclass(frozen=True)
class Version:
    """A registered version, read from its tags."""

    number: int
    created: datetime
    run_id: str | None
    tags: dict[str, str]

    @classmethod
    def of(cls, version: "ModelVersion") -> "Version":
        created = datetime.fromtimestamp(version.creation_timestamp / 1000, UTC)
        # In this order, a hidden tag wins over the one that 0.1.0 wrote.
        stored = sorted(version.tags.items(), key=lambda tag: tag[0].startswith(HIDDEN_PREFIX))
        tags = {key.removeprefix(HIDDEN_PREFIX): value for key, value in stored}
        tags = json.loads(tags.pop(IDENTITY_TAG, "{}")) | tags
        # MLflow gives the number as text or as an integer, by call.
        return cls(int(version.version), created, version.run_id or None, tags)

    @property
    def model_id(self) -> str | None:
        return self.tags.get(MODEL_ID_TAG)

    @property
    def refit_of(self) -> int | None:
        """The version that this one repeats on all the rows, test rows included."""
        return int(self.tags[REFIT_TAG]) if REFIT_TAG in self.tags else None

    @property
    def warm_start(self) -> dict[str, Any] | None:
        return cast("dict[str, Any] | None", json.loads(self.tags.get(WARM_START_TAG, "null")))

    @property
    def origin(self) -> dict[str, str]:
        """The tags that name its data and its metric."""
        return {tag: self.tags[tag] for tag in (METRIC_TAG, DATA_TAG, SOURCE_TAG, SOURCE_DIGEST_TAG)}

    @property
    def verdict(self) -> str | None:
        return self.tags.get(VERDICT_TAG)

    @property
    def comparison(self) -> Comparison | None:
        stored = json.loads(self.tags.get(COMPARISON_TAG, "null"))
        return Comparison.model_validate(stored) if stored else None

    @property
    def won(self) -> bool:
        """Whether its last verdict made it the champion."""
        return (self.verdict or "").startswith("champion")

    @property
    def basis(self) -> VerdictBasis | None:
        """What its last verdict was based on, or None if it has no verdict."""
        if not self.verdict:
            return None
        if BASIS_TAG in self.tags:
            return VerdictBasis.model_validate_json(self.tags[BASIS_TAG])
        # Version 0.1.0 stored no basis, and gave its verdict on registering.
        return VerdictBasis(
            champion=self.comparison.champion_version if self.comparison else None,
            data=self.data_digest or "",
            health=Health(time=self.created, data="", metric=self.metric or "", score=self.score),
        )

    @property
    def held(self) -> list[str]:
        return self.basis.held if self.basis else []

    @property
    def health_tags(self) -> list[str]:
        return [text for key, text in sorted(self.tags.items()) if key.startswith(HEALTH_TAG)]

    @property
    def score_history(self) -> list[Health]:
        """Its score at its verdict, and on each test set that it met as champion, oldest first."""
        lines = "".join(self.health_tags).split("\n")  # A class's name may hold other line separators.
        later = [Health.model_validate_json(line) for line in lines if line]
        own = [self.basis.health] if self.basis else []
        return sorted([*own, *later], key=lambda health: health.time)

    @property
    def last_health(self) -> Health | None:
        return next(reversed(self.score_history), None)

    def is_scored_on(self, dataset: Dataset, metric: str) -> bool:
        last = self.last_health
        return last is not None and (last.data, last.metric) == (dataset.test_identity, metric)

    def reference_score(self, metric: str) -> tuple[float | None, int]:
        """Return its score at its verdict, and the number of test examples, or 0 if that is unknown."""
        if self.basis and (own := self.basis.health).metric == metric:
            return own.score, own.examples
        return (float(self.tags[metric]) if metric in self.tags else None), 0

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
