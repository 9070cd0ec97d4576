"""On a worker: the champion and the challenger answer the same raw examples, each in its own way."""

import math
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from trainshed.data.settings import DataSettings
from trainshed.data.sources.fetch import open_source
from trainshed.errors import list_some
from trainshed.events import listening
from trainshed.gate.records import Comparison, Health, NoComparison
from trainshed.gate.regressions import FEWEST_RESAMPLES, ChampionFacts, Regressions, interval_of
from trainshed.gate.settings import GateSettings
from trainshed.problems.interface import Counts, EvaluationSet, ExampleScores, Step
from trainshed.problems.registered import RegisteredModel, Rows
from trainshed.records import Dataset, Devices, Source

DIGITS = 9  # A difference beyond these is rounding, and so a tie.


def score_champion(
    evaluation_set: EvaluationSet,
    champion: RegisteredModel,
    unscored: Health,
    facts: ChampionFacts,
    settings: GateSettings,
) -> Health:
    """Fill in the score of `unscored`. A new class is no decline of the champion's, and is counted apart."""
    classes = evaluation_set.classes or [""] * len(evaluation_set.digests)
    unknown = Counter(name for name in classes if facts.classes and name not in facts.classes)
    unscored = unscored.model_copy(
        update={
            "unknown_examples": unknown.total(),
            "unknown_classes": list_some(name[:50] for name in unknown),
        }
    )
    rows = np.flatnonzero(
        [
            digest not in champion.examples and name not in unknown
            for digest, name in zip(evaluation_set.digests, classes, strict=True)
        ]
    )
    if not len(rows):
        return unscored
    try:
        marks = evaluation_set.mark(champion, rows)
    except ValueError:  # The comparison says why.
        return unscored
    if math.isnan(score := marks.score(unscored.metric, np.ones(len(rows), np.int64))):
        return unscored
    health = unscored.model_copy(update={"score": score, "examples": len(rows)})
    is_degraded = health.fall(settings.sign) > settings.max_score_drop and (
        _is_below_its_reference(evaluation_set, rows, marks, health, settings)
        or _is_worse_on_new_examples(evaluation_set, rows, marks, facts.old_test, settings)
    )
    return health.model_copy(update={"degraded": is_degraded})


def _is_below_its_reference(
    evaluation_set: EvaluationSet, rows: Rows, marks: ExampleScores, health: Health, settings: GateSettings
) -> bool:
    """Treat the two test sets as independent samples that are equally variable."""
    assert health.score is not None and health.reference is not None
    groups = [evaluation_set.groups[row] for row in rows]
    low, high = interval_of(lambda counts: marks.score(health.metric, counts), groups, settings.confidence)
    margin = (high - low) / 2 * math.sqrt(1 + len(rows) / (health.reference_examples or len(rows)))
    return len(set(groups)) > 1 and settings.sign * (health.reference - health.score) > margin


def _is_worse_on_new_examples(
    evaluation_set: EvaluationSet,
    rows: Rows,
    marks: ExampleScores,
    old_test: set[str],
    settings: GateSettings,
) -> bool:
    """A permutation test, which sees a bad batch that many old examples would hide."""
    _, group_of = np.unique([evaluation_set.groups[row] for row in rows], return_inverse=True)
    is_new = np.bincount(group_of, [evaluation_set.digests[row] not in old_test for row in rows]) > 0
    if is_new.all() or not is_new.any():
        return False
    random = np.random.default_rng(0)
    choices = [is_new, *(random.permutation(is_new) for _ in range(FEWEST_RESAMPLES // 2))]
    scores = settings.sign * np.array(
        [marks.score(str(settings.metric), chosen[group_of].astype(np.int64)) for chosen in choices]
    )
    return bool(np.mean(~(scores > scores[0])) < (1 - settings.confidence) / 2)


def check_champion(
    champion: Path, unscored: Health, facts: ChampionFacts, settings: GateSettings, **today: Any
) -> Health:
    return score_champion(_evaluation_set(**today), RegisteredModel(champion), unscored, facts, settings)


def compare_versions(
    champion: Path,
    challenger: Path,
    champion_version: int,
    facts: ChampionFacts,
    settings: GateSettings,
    **today: Any,
) -> tuple[Comparison | NoComparison, list[str]]:
    return compare(
        _evaluation_set(**today),
        RegisteredModel(champion),
        RegisteredModel(challenger),
        champion_version,
        facts,
        settings,
    )


def _evaluation_set(dataset: Dataset, source: Source, data: DataSettings, devices: Devices) -> EvaluationSet:
    with listening(lambda event: None):  # `prepare` has said what there is to say about these files.
        evaluation_set: EvaluationSet = Step(dataset.problem, "evaluation_set").load()(
            open_source(source, data), data, dataset, devices
        )
    return evaluation_set


def compare(
    evaluation_set: EvaluationSet,
    champion: RegisteredModel,
    challenger: RegisteredModel,
    champion_version: int,
    facts: ChampionFacts,
    settings: GateSettings,
) -> tuple[Comparison | NoComparison, list[str]]:
    """Return the overall comparison, and any reasons to hold the challenger."""
    by_champion, by_challenger = (
        np.array([digest in model.examples for digest in evaluation_set.digests])
        for model in (champion, challenger)
    )
    rows = np.flatnonzero(~by_champion & ~by_challenger)
    if not len(rows):
        return NoComparison(
            f"one of the two was trained or chosen on each of the "
            f"{len(evaluation_set.digests):,} test examples"
        ), []
    try:
        theirs = evaluation_set.mark(champion, rows)
    except ValueError as error:
        return NoComparison(f"it cannot read today's examples ({str(error).rstrip('.')})"), []
    ours = evaluation_set.mark(challenger, rows)
    metric = str(settings.metric)

    def gain(counts: Counts) -> float:
        return (
            round(settings.sign * (ours.score(metric, counts) - theirs.score(metric, counts)), DIGITS) + 0.0
        )

    once, groups = np.ones(len(rows), np.int64), [evaluation_set.groups[row] for row in rows]
    if np.isnan(gain(once)):
        return NoComparison(f"the {len(rows):,} test example(s) that neither has seen give no {metric}"), []
    comparison = Comparison(
        champion_version=champion_version,
        metric=metric,
        champion_score=theirs.score(metric, once),
        challenger_score=ours.score(metric, once),
        gain=gain(once),
        interval=interval_of(gain, groups, settings.confidence),
        confidence=settings.confidence,
        examples=len(rows),
        groups=len(set(groups)),
        seen_by_champion=int(by_champion.sum()),
        seen_by_challenger=int((by_challenger & ~by_champion).sum()),
        unknown_classes=theirs.unknown_classes,
    )
    shared_fraction = len(champion.examples & challenger.examples) / max(len(champion.examples), 1)
    return comparison, Regressions(evaluation_set, rows, theirs, ours, facts, settings).reasons_to_hold(
        shared_fraction
    )
