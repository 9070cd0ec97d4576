"""Finds the versions that a person has passed over, and those that repeat an earlier one's training."""

import re
from datetime import datetime
from typing import TYPE_CHECKING

from trainshed.cache.dependencies import content_digest
from trainshed.tracking.versions import DIGEST_TAG, SOURCE_DIGEST_TAG, TRAINING_TAG, Version

if TYPE_CHECKING:  # A dry run does not wait for MLflow's import.
    from trainshed.tracking.registry import Registry

TARGET_PART = "setting model._target_"
# Training data may be a backbone's features, so the data set is compared in its place.
PARTS_THAT_UPGRADES_CHANGE = ("library ", "code trainshed.", "input the training data")


def is_overruled(version: Version, champion: int | None, versions: list[Version]) -> bool:
    """Return whether a person has chosen another champion, with `trainshed promote` or in MLflow's UI."""
    assert version.basis
    by_hand = [
        (datetime.fromisoformat(each.promoted_by_hand), each.number)
        for each in versions
        if each.promoted_by_hand
    ]
    if by_hand:
        moment, chosen = max(by_hand)
        if chosen != version.number and version.created.replace(microsecond=0) <= moment:
            return True  # Whoever promoted could have chosen this one.
    by_gate = [(each.basis.health.time, each.number) for each in versions if each.basis and each.won]
    moves = [*by_hand, *by_gate]
    was_moved_in_mlflow = champion not in _last_promoted(moves)
    return was_moved_in_mlflow and (version.won or version.basis.champion != champion)


def _last_promoted(moves: list[tuple[datetime, int]]) -> set[int | None]:
    """Return the versions of the last second's promotions, since one by hand is recorded no finer."""
    last = max((moment.replace(microsecond=0) for moment, _ in moves), default=None)
    return {number for moment, number in moves if last and moment >= last} or {None}


def first_with_same_training(registry: "Registry", version: Version) -> Version | None:
    """Return the oldest earlier version of the same training, whose weights may differ by rounding."""
    ours = _training_inputs(registry, version)
    for other in registry.versions():
        if other.number == version.number:
            break
        if any(other.tags.get(tag) == version.tags[tag] for tag in (DIGEST_TAG, TRAINING_TAG)):
            return other
        if ours and _has_same_data(registry, other, version) and _training_inputs(registry, other) == ours:
            return other
    return None


def _has_same_data(registry: "Registry", one: Version, other: Version) -> bool:
    """An upgrade may digest the same data otherwise, so equal files and settings count too."""
    if one.data_digest == other.data_digest:
        return True
    if one.tags.get(SOURCE_DIGEST_TAG) != other.tags.get(SOURCE_DIGEST_TAG):
        return False
    first, second = (registry.report(each, "prepare/result.json").get("key", {}) for each in (one, other))
    shared = [
        part for part in first.keys() & second.keys() if not part.startswith(PARTS_THAT_UPGRADES_CHANGE)
    ]
    return bool(shared) and all(first[part] == second[part] for part in shared)


def _training_inputs(registry: "Registry", version: Version) -> dict[str, str] | None:
    """Return the settings and files that the user gave it, but not the data. None for a search's winner.

    A search's own run has no `train` task, since its child runs train.
    """
    train, evaluate = (
        registry.report(version, f"{task}/result.json").get("key", {}) for task in ("train", "evaluate")
    )
    if not train:
        return None
    # A packaged model is known by its function's name, since an upgrade may move its module.
    train[TARGET_PART] = re.sub(r'^"trainshed\.[\w.]+\.', '"trainshed.', train[TARGET_PART])
    read = registry.report(version, "train/dependencies.json").get("dependencies", {})
    return {
        **{
            part: value
            for part, value in train.items()
            # An upgrade may add a setting, which is then off.
            if not part.startswith(PARTS_THAT_UPGRADES_CHANGE) and value not in ("null", "false")
        },
        **{part: value for part, value in evaluate.items() if part.startswith("setting evaluate.")},
        "files": content_digest(read),
    }
