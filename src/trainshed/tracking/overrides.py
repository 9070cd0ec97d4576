"""Decides when a version is judged again, in such a way that no run undoes a choice made by hand."""

from datetime import datetime
from typing import TYPE_CHECKING

from trainshed.gate.settings import HoldSettings
from trainshed.records import Dataset
from trainshed.store.dependencies import content_digest
from trainshed.tracking.versions import DIGEST_TAG, JOB_TAG, LONGEST_DATASET_DIGEST, Version

if TYPE_CHECKING:  # A dry run does not wait for MLflow's import.
    from trainshed.tracking.registry import Registry

# The parts of a key that an upgrade changes. Training data may be features, and is compared as the data set.
UPGRADED = ("library ", "code trainshed.", "input the training data")


def needs_verdict(registry: "Registry", version: Version, dataset: Dataset, settings: HoldSettings) -> bool:
    """A verdict belongs to a version, a champion and a day's data. A hold also belongs to its thresholds."""
    last, champion = version.judgement, registry.champion()
    if last is None:
        return True
    is_current = (last.champion, last.data) == (champion, dataset.digest[:LONGEST_DATASET_DIGEST])
    if champion == version.number or (
        is_current and (not last.held or last.thresholds == settings.thresholds())
    ):
        return False
    return not _is_overruled(version, champion, registry.versions())


def _is_overruled(version: Version, champion: int | None, versions: list[Version]) -> bool:
    assert version.judgement
    by_hand = [
        (datetime.fromisoformat(each.promoted_by_hand), each.number)
        for each in versions
        if each.promoted_by_hand
    ]
    if by_hand:
        moment, chosen = max(by_hand)
        if chosen != version.number and version.created.replace(microsecond=0) <= moment:
            return True  # Whoever promoted could have chosen this one.
    by_gate = [(each.judgement.health.time, each.number) for each in versions if each.judgement and each.won]
    moves = [*by_hand, *by_gate]
    was_moved_in_mlflow = champion not in _latest(moves)
    return was_moved_in_mlflow and (version.won or version.judgement.champion != champion)


def _latest(moves: list[tuple[datetime, int]]) -> set[int | None]:
    """Return the versions of the last second's promotions, since one by hand is recorded no finer."""
    last = max((moment.replace(microsecond=0) for moment, _ in moves), default=None)
    return {number for moment, number in moves if last and moment >= last} or {None}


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
