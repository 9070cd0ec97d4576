"""Scores the champion on today's test examples, and decides whether it has surely fallen."""

import math
from collections import Counter

import numpy as np

from trainshed.errors import some_of
from trainshed.gate.bootstrap import FEWEST_RESAMPLES, interval_of
from trainshed.gate.exam import Exam, Marks, Rows
from trainshed.gate.records import Health
from trainshed.gate.regressions import ChampionFacts
from trainshed.gate.settings import GateSettings
from trainshed.served import Served


def score_champion(
    exam: Exam, champion: Served, unscored: Health, facts: ChampionFacts, settings: GateSettings
) -> Health:
    """Fill in the score of `unscored`. A new class is no decline of the champion's, and is counted apart."""
    classes = exam.classes or [""] * len(exam.digests)
    unknown = Counter(name for name in classes if facts.classes and name not in facts.classes)
    unscored = unscored.model_copy(
        update={
            "unknown_examples": unknown.total(),
            "unknown_classes": some_of(name[:50] for name in unknown),
        }
    )
    rows = np.flatnonzero(
        [
            digest not in champion.examples and name not in unknown
            for digest, name in zip(exam.digests, classes, strict=True)
        ]
    )
    if not len(rows):
        return unscored
    try:
        marks = exam.mark(champion, rows)
    except ValueError:  # The comparison says why.
        return unscored
    if math.isnan(score := marks.score(unscored.metric, np.ones(len(rows), np.int64))):
        return unscored
    health = unscored.model_copy(update={"score": score, "examples": len(rows)})
    is_degraded = health.fall(settings.sign) > settings.max_score_drop and (
        _is_below_its_reference(exam, rows, marks, health, settings)
        or _is_worse_on_new_examples(exam, rows, marks, facts.old_test, settings)
    )
    return health.model_copy(update={"degraded": is_degraded})


def _is_below_its_reference(
    exam: Exam, rows: Rows, marks: Marks, health: Health, settings: GateSettings
) -> bool:
    """Treat the two test sets as independent samples that are equally variable."""
    assert health.score is not None and health.reference is not None
    groups = [exam.groups[row] for row in rows]
    low, high = interval_of(lambda counts: marks.score(health.metric, counts), groups, settings.confidence)
    margin = (high - low) / 2 * math.sqrt(1 + len(rows) / (health.reference_examples or len(rows)))
    return len(set(groups)) > 1 and settings.sign * (health.reference - health.score) > margin


def _is_worse_on_new_examples(
    exam: Exam, rows: Rows, marks: Marks, old_test: set[str], settings: GateSettings
) -> bool:
    """A permutation test, which sees a bad batch that many old examples would hide."""
    _, group_of = np.unique([exam.groups[row] for row in rows], return_inverse=True)
    is_new = np.bincount(group_of, [exam.digests[row] not in old_test for row in rows]) > 0
    if is_new.all() or not is_new.any():
        return False
    random = np.random.default_rng(0)
    choices = [is_new, *(random.permutation(is_new) for _ in range(FEWEST_RESAMPLES // 2))]
    scores = settings.sign * np.array(
        [marks.score(str(settings.metric), chosen[group_of].astype(np.int64)) for chosen in choices]
    )
    return bool(np.mean(~(scores > scores[0])) < (1 - settings.confidence) / 2)
