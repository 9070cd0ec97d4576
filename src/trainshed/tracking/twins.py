"""Recognises a training that has been done before, so that repeating it cannot undo a rollback."""

from typing import TYPE_CHECKING

from trainshed.store.dependencies import content_digest
from trainshed.tracking.versions import DIGEST_TAG, JOB_TAG, Version

if TYPE_CHECKING:  # A dry run does not wait for MLflow's import.
    from trainshed.tracking.registry import Registry

# The parts of a key that an upgrade changes. Training data may be features, and is compared as the data set.
UPGRADED = ("library ", "code trainshed.", "input the training data")


def first_twin(registry: "Registry", version: Version) -> Version | None:
    """Return the oldest earlier version of the same training, whose weights may differ by rounding."""
    ours = _training_of(registry, version)
    for other in registry.versions():
        if other.number == version.number:
            break
        if any(other.tags.get(tag) == version.tags[tag] for tag in (DIGEST_TAG, JOB_TAG)):
            return other
        if ours and other.data_digest == version.data_digest and _training_of(registry, other) == ours:
            return other
    return None


def _training_of(registry: "Registry", version: Version) -> dict[str, str] | None:
    """Return all that the user gave it but the data. None for a search, whose child runs train."""
    train, evaluate = (
        registry.report(version, f"{task}/result.json").get("key", {}) for task in ("train", "evaluate")
    )
    if not train:
        return None
    read = registry.report(version, "train/dependencies.json").get("dependencies", {})
    return {
        **{part: value for part, value in train.items() if not part.startswith(UPGRADED)},
        **{part: value for part, value in evaluate.items() if part.startswith("setting evaluate.")},
        "files": content_digest(read),
    }
