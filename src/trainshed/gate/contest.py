"""On a worker: the champion and the challenger answer the same raw examples, each in its own way."""

from pathlib import Path
from typing import Any

import numpy as np

from trainshed.events import listening
from trainshed.gate.bootstrap import interval_of
from trainshed.gate.exam import Counts, Exam
from trainshed.gate.health import score_champion
from trainshed.gate.records import Contest, Health, NoContest
from trainshed.gate.regressions import ChampionFacts, Regressions
from trainshed.gate.settings import GateSettings
from trainshed.problems import Step
from trainshed.records import Dataset, Devices, Source
from trainshed.served import Served
from trainshed.sources.fetch import open_source
from trainshed.sources.settings import DataSettings

DIGITS = 9  # A difference beyond these is rounding, and so a tie.


def check_champion(
    champion: Path, unscored: Health, facts: ChampionFacts, settings: GateSettings, **today: Any
) -> Health:
    return score_champion(_exam(**today), Served(champion), unscored, facts, settings)


def hold_contest(
    champion: Path,
    challenger: Path,
    champion_version: int,
    facts: ChampionFacts,
    settings: GateSettings,
    **today: Any,
) -> tuple[Contest | NoContest, list[str]]:
    return compare(_exam(**today), Served(champion), Served(challenger), champion_version, facts, settings)


def _exam(dataset: Dataset, source: Source, data: DataSettings, devices: Devices) -> Exam:
    with listening(lambda event: None):  # `prepare` has said what there is to say about these files.
        exam: Exam = Step(dataset.problem, "exam").load()(open_source(source, data), data, dataset, devices)
    return exam


def compare(
    exam: Exam,
    champion: Served,
    challenger: Served,
    champion_version: int,
    facts: ChampionFacts,
    settings: GateSettings,
) -> tuple[Contest | NoContest, list[str]]:
    """Return the overall comparison, and any reasons to hold the challenger."""
    by_champion, by_challenger = (
        np.array([digest in model.examples for digest in exam.digests]) for model in (champion, challenger)
    )
    rows = np.flatnonzero(~by_champion & ~by_challenger)
    if not len(rows):
        return NoContest(
            f"one of the two was trained or chosen on each of the {len(exam.digests):,} test examples"
        ), []
    try:
        theirs = exam.mark(champion, rows)
    except ValueError as error:
        return NoContest(f"it cannot read today's examples ({str(error).rstrip('.')})"), []
    ours = exam.mark(challenger, rows)
    metric = str(settings.metric)

    def gain(counts: Counts) -> float:
        return (
            round(settings.sign * (ours.score(metric, counts) - theirs.score(metric, counts)), DIGITS) + 0.0
        )

    once, groups = np.ones(len(rows), np.int64), [exam.groups[row] for row in rows]
    if np.isnan(gain(once)):
        return NoContest(f"the {len(rows):,} test example(s) that neither has seen give no {metric}"), []
    contest = Contest(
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
    return contest, Regressions(exam, rows, theirs, ours, facts, settings).reasons_to_hold(shared_fraction)
