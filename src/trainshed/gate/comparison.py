"""The overall comparison of a challenger with the champion, and the check of the champion's own score.

Runs on a worker. Both registered models predict the same raw test examples, each with its own preprocessing.
"""

import math
import textwrap
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from trainshed.engines.batches import Rows
from trainshed.errors import list_some
from trainshed.gate.records import Comparison, Health, NoComparison
from trainshed.gate.regressions import MIN_RESAMPLES, ChampionFacts, Regressions, bootstrap_interval
from trainshed.gate.settings import GateSettings
from trainshed.problems import evaluation
from trainshed.problems.interface import Counts, ExampleScores
from trainshed.problems.registered import EvaluationSet, RegisteredModel
from trainshed.problems.tracebacks import running_user_code

GAIN_DIGITS = 9  # A difference beyond these is rounding, and so a tie.


def compare(
    evaluation_set: EvaluationSet,
    champion: RegisteredModel,
    challenger: RegisteredModel,
    champion_version: int,
    facts: ChampionFacts,
    settings: GateSettings,
) -> tuple[Comparison | NoComparison, list[str]]:
    """Score both models on the test examples that neither has seen. Also return any reasons for a hold."""
    try:
        seen_by_champion, seen_by_challenger = map(evaluation_set.seen_by, (champion, challenger))
    except ValueError as error:
        return _unreadable(error), []
    rows = np.flatnonzero(~seen_by_champion & ~seen_by_challenger)
    if not len(rows):
        total = len(evaluation_set.digests)
        reason = f"one of the two was trained or chosen on each of the {total:,} test examples"
        return NoComparison(reason), []
    try:
        champion_scores = evaluation_set.score_model(champion, rows)
    except ValueError as error:
        return _unreadable(error), []
    challenger_scores = evaluation_set.score_model(challenger, rows)
    metric = str(settings.metric)

    def gain(counts: Counts) -> float:
        difference = challenger_scores.score(metric, counts) - champion_scores.score(metric, counts)
        return round(settings.sign * difference, GAIN_DIGITS) + 0.0  # The sum turns -0.0 into 0.0.

    ones, groups = np.ones(len(rows), np.int64), [evaluation_set.groups[row] for row in rows]
    if np.isnan(gain(ones)):
        return NoComparison(f"the {len(rows):,} test example(s) that neither has seen give no {metric}"), []
    comparison = Comparison(
        champion_version=champion_version,
        metric=metric,
        champion_score=champion_scores.score(metric, ones),
        challenger_score=challenger_scores.score(metric, ones),
        gain=gain(ones),
        interval=bootstrap_interval(gain, groups, settings.confidence),
        confidence=settings.confidence,
        examples=len(rows),
        groups=len(set(groups)),
        seen_by_champion=int(seen_by_champion.sum()),
        seen_by_challenger=int((seen_by_challenger & ~seen_by_champion).sum()),
        unknown_classes=champion_scores.unknown_classes,
    )
    shared_fraction = len(champion.examples & challenger.examples) / max(len(champion.examples), 1)
    regressions = Regressions(evaluation_set, rows, champion_scores, challenger_scores, facts, settings)
    return comparison, regressions.reasons_to_hold(shared_fraction)


def score_champion(
    evaluation_set: EvaluationSet,
    champion: RegisteredModel,
    unscored: Health,
    facts: ChampionFacts,
    settings: GateSettings,
) -> Health:
    """Fill in `unscored` with the champion's score on today's test set, and whether it has degraded.

    Examples of a class that the champion does not know are no decline of its own, and are counted apart.
    """
    classes = evaluation_set.classes or [""] * len(evaluation_set.digests)
    unknown = Counter(name for name in classes if facts.classes and name not in facts.classes)
    unscored = unscored.model_copy(
        update={
            "unknown_examples": unknown.total(),
            "unknown_classes": list_some(name[:50] for name in unknown),
        }
    )
    try:
        rows = np.flatnonzero(~evaluation_set.seen_by(champion) & [name not in unknown for name in classes])
        if not len(rows):
            return unscored
        scores = evaluation_set.score_model(champion, rows)
    except ValueError:  # The comparison says why.
        return unscored
    if math.isnan(score := scores.score(unscored.metric, np.ones(len(rows), np.int64))):
        return unscored
    health = unscored.model_copy(update={"score": score, "examples": len(rows)})
    is_degraded = health.relative_drop(settings.sign) > settings.max_score_drop and (
        _is_below_its_reference(evaluation_set, rows, scores, health, settings)
        or _is_worse_on_new_examples(evaluation_set, rows, scores, facts.old_test, settings)
    )
    return health.model_copy(update={"degraded": is_degraded})


def compare_versions(
    champion: Path,
    challenger: Path,
    champion_version: int,
    facts: ChampionFacts,
    settings: GateSettings,
    **today: Any,
) -> tuple[Comparison | NoComparison, list[str]]:
    """Load today's test set and both versions on a worker, and call `compare`."""
    models = RegisteredModel(champion), RegisteredModel(challenger)
    with running_user_code(traced=False):
        return compare(evaluation.evaluation_set(**today), *models, champion_version, facts, settings)


def check_champion(
    champion: Path, unscored: Health, facts: ChampionFacts, settings: GateSettings, **today: Any
) -> Health:
    """Load today's test set and the champion on a worker, and call `score_champion`."""
    with running_user_code(traced=False):
        return score_champion(
            evaluation.evaluation_set(**today), RegisteredModel(champion), unscored, facts, settings
        )


def _unreadable(error: ValueError) -> NoComparison:
    return NoComparison(f"it cannot read today's examples ({textwrap.shorten(str(error), 300).rstrip('.')})")


def _is_below_its_reference(
    evaluation_set: EvaluationSet, rows: Rows, scores: ExampleScores, health: Health, settings: GateSettings
) -> bool:
    """Test the drop against chance, taking the two test sets as independent and equally variable."""
    assert health.score is not None and health.reference is not None
    groups = [evaluation_set.groups[row] for row in rows]
    low, high = bootstrap_interval(
        lambda counts: scores.score(health.metric, counts), groups, settings.confidence
    )
    margin = (high - low) / 2 * math.sqrt(1 + len(rows) / (health.reference_examples or len(rows)))
    return len(set(groups)) > 1 and settings.sign * (health.reference - health.score) > margin


def _is_worse_on_new_examples(
    evaluation_set: EvaluationSet,
    rows: Rows,
    scores: ExampleScores,
    old_test: set[str],
    settings: GateSettings,
) -> bool:
    """Run a permutation test, which finds a bad batch that many old examples would hide."""
    _, group_of = np.unique([evaluation_set.groups[row] for row in rows], return_inverse=True)
    is_new = np.bincount(group_of, [evaluation_set.digests[row] not in old_test for row in rows]) > 0
    if is_new.all() or not is_new.any():
        return False
    random = np.random.default_rng(0)
    choices = [is_new, *(random.permutation(is_new) for _ in range(MIN_RESAMPLES // 2))]
    sampled = settings.sign * np.array(
        [scores.score(str(settings.metric), chosen[group_of].astype(np.int64)) for chosen in choices]
    )
    return bool(np.mean(~(sampled > sampled[0])) < (1 - settings.confidence) / 2)
