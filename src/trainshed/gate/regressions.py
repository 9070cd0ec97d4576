"""Finds where a challenger is surely worse than the champion, whatever its overall score."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from trainshed.gate.data_changes import MIN_EXAMPLES, Changes, first_few
from trainshed.gate.records import Health
from trainshed.gate.settings import MAX_CONFIDENCE, GateSettings
from trainshed.problems.interface import Counts, EvaluationSet, ExampleScores
from trainshed.problems.registered import Rows

FEWEST_RESAMPLES = 2000
FEWEST_IN_A_TAIL = 20

# A new class may fairly cost the old ones something, up to this many times the usual margin.
NEW_CLASS_ALLOWANCE = 2
# The champion won on the old test examples, partly by luck, and meets a challenger on them every night.
OLD_EXAMPLES_CORRECTION = 10
# A champion that gets no more than this of a class right has learnt something else under that name.
MAX_RIGHT_IF_MISLABELLED = 0.2
# It is another task if hardly any examples are shared, and the champion's score falls by this fraction.
MAX_SHARED_WITH_ANOTHER_TASK, MIN_FALL_ON_ANOTHER_TASK = 0.05, 0.25

Mask = NDArray[np.bool_]
Values = NDArray[np.float64]


def interval_of(
    gain: Callable[[Counts], float], groups: Sequence[str], confidence: float
) -> tuple[float, float]:
    """Two-sided, by percentiles. The seed is fixed, so the same two models always get the same verdict."""
    names, group_of = np.unique(groups, return_inverse=True)
    tail = (1 - confidence) / 2
    random = np.random.default_rng(0)
    gains = []
    for _ in range(max(FEWEST_RESAMPLES, math.ceil(FEWEST_IN_A_TAIL / tail))):
        drawn = np.bincount(random.integers(len(names), size=len(names)), minlength=len(names))
        gains.append(gain(drawn[group_of]))
    low, high = np.nanquantile(gains, [tail, 1 - tail])
    return float(low), float(high)


@dataclass(frozen=True)
class ChampionFacts:
    """What the champion's manifest and score history add to its predictions."""

    classes: list[str] = field(default_factory=list)
    old_test: set[str] = field(default_factory=set)
    unverified_classes: list[str] = field(default_factory=list)
    health: Health | None = None

    @classmethod
    def of(cls, changes: Changes | None, health: Health | None) -> "ChampionFacts":
        if changes is None:
            return cls(health=health)
        return cls(changes.before.classes, changes.old_test, changes.unverified_classes, health)


class Regressions:
    """The champion's marks and the challenger's, on the rows of an exam that neither has seen."""

    def __init__(
        self,
        evaluation_set: EvaluationSet,
        rows: Rows,
        theirs: ExampleScores,
        ours: ExampleScores,
        facts: ChampionFacts,
        settings: GateSettings,
    ) -> None:
        self.facts, self.settings = facts, settings
        self.classes = np.array(
            [evaluation_set.classes[row] if evaluation_set.classes else "" for row in rows], object
        )
        self.groups = np.array([evaluation_set.groups[row] for row in rows])
        self.weights = np.ones(len(rows)) if ours.weights is None else ours.weights
        self.is_known = np.array([not facts.classes or name in facts.classes for name in self.classes])
        self.is_old = (
            np.array([evaluation_set.digests[row] in facts.old_test for row in rows]) & self.is_known
        )
        # Choosing among more classes is harder, so it is compared on the champion's own choice.
        self.theirs, self.unrestricted = theirs, ours
        self.ours = ours.among(facts.classes) if ours.among and facts.classes else ours
        self.allowance = 1 if self.is_known.all() else NEW_CLASS_ALLOWANCE
        self.alpha = (1 - settings.confidence) / 2
        # If the champion has degraded there is reason to doubt the new labels, and no correction.
        self.is_degraded = bool(facts.health and facts.health.degraded)
        self.old_alpha = self.alpha / (1 if self.is_degraded else OLD_EXAMPLES_CORRECTION)

    def reasons_to_hold(self, shared_fraction: float) -> list[str]:
        """`shared_fraction` is how much of the champion's training data the challenger has too."""
        return [
            *self._another_task(shared_fraction),
            *first_few(self._mislabelled_classes()),
            *first_few(self._worse_classes()),
            *first_few(self._duplicate_classes()),
            *self._worse_loss(),
            *self._worse_on_old_examples(),
        ]

    def _another_task(self, shared_fraction: float) -> Iterator[str]:
        health = self.facts.health
        is_unrelated = shared_fraction < MAX_SHARED_WITH_ANOTHER_TASK
        if health and is_unrelated and health.fall(self.settings.sign) > MIN_FALL_ON_ANOTHER_TASK:
            yield (
                f"it is another task: it has {shared_fraction:.0%} of the champion's training examples, "
                f"and {health.describe()}"
            )

    def _mislabelled_classes(self) -> Iterator[str]:
        """Catch swapped labels that the manifests cannot show, as when every file was written anew."""
        health, correct = self.facts.health, self.theirs.correct
        if correct is None or not health or health.fall(self.settings.sign) <= self.settings.max_score_drop:
            return
        for name in self.facts.unverified_classes:
            of_class = correct[self.classes == name]
            if len(of_class) >= MIN_EXAMPLES - 1 and of_class.mean() <= MAX_RIGHT_IF_MISLABELLED:
                yield (
                    f"class {name} seems to hold something else now: the champion gets "
                    f"{int(of_class.sum()):,} of its {len(of_class):,} test examples right"
                )

    def _worse_classes(self) -> Iterator[str]:
        names = [name for name in self.facts.classes if name in self.classes]
        suspect = self._suspect_class()
        for name in names:
            # Bonferroni's correction, so that many classes do not make a false hold more likely.
            tests = 1 if name == suspect else len(names)
            if reason := self._worse_class(name, (1 - self.settings.confidence) / tests):
                yield reason

    def _suspect_class(self) -> str | None:
        """Return the class that a misfiled batch would come from: what a degraded champion takes it for."""
        if not self.is_degraded or self.theirs.predicted is None:
            return None
        is_new_mistake = self.is_known & ~self.is_old & (self.theirs.predicted != self.classes)
        return _commonest(self.theirs.predicted[is_new_mistake])

    def _duplicate_classes(self) -> Iterator[str]:
        """Find new classes that are an old one under a second name."""
        said = self.unrestricted.predicted
        if said is None or self.theirs.predicted is None:
            return
        for name in dict.fromkeys(self.classes[~self.is_known]):
            old = _commonest(self.theirs.predicted[self.classes == name])
            of_new, of_old = self.classes == name, self.classes == old
            confused = int(np.sum(of_new & (said == old)) + np.sum(of_old & (said == name)))
            both = int(np.sum(of_new | of_old))
            is_learnt = (said == name).any()  # Else it costs the old class nothing.
            allowed = NEW_CLASS_ALLOWANCE * self.settings.max_class_drop * both
            if is_learnt and confused >= MIN_EXAMPLES and confused > allowed:
                yield (
                    f"it cannot tell the new class {name} from {old}: "
                    f"it confuses {confused:,} of their {both:,} test examples"
                )

    def _worse_class(self, name: str, alpha: float) -> str | None:
        of_class, margin = self.classes == name, self.settings.max_class_drop
        checks = [
            (self.ours, of_class, "", margin),
            (self.ours, of_class & self.is_old, "old ", margin),
            (self.unrestricted, of_class, "", NEW_CLASS_ALLOWANCE * margin),
        ]
        for ours, mask, old, allowed in checks:
            if ours.correct is not None and self.theirs.correct is not None:
                what, before, now = "recall", self.theirs.correct, ours.correct
                is_worse = self._surely_exceeds(before - now, mask, allowed, alpha)
            elif ours.losses is not None and self.theirs.losses is not None:
                what, before, now = "loss", self.theirs.losses, ours.losses
                is_worse = self._surely_exceeds(now - before, mask, allowed * self._mean(before, mask), alpha)
            else:
                return None
            if is_worse:
                return f"on class {name}, {self._against(what, now, before, mask, old)}"
        return None

    def _worse_loss(self) -> Iterator[str]:
        before, now = self.theirs.losses, self.ours.losses
        if before is None or now is None:
            return
        margin = self.allowance * self.settings.max_loss_rise
        for mask, old, alpha in ((self.is_known, "", self.alpha), (self.is_old, "old ", self.old_alpha)):
            if self._surely_exceeds(now - before, mask, margin, alpha):
                yield self._against("loss", now, before, mask, old)
                return

    def _worse_on_old_examples(self) -> Iterator[str]:
        old, metric, sign = np.flatnonzero(self.is_old), str(self.settings.metric), self.settings.sign
        if len(old) < MIN_EXAMPLES:
            return

        def scores(of_old: Counts) -> tuple[float, float]:
            counts = np.zeros(len(self.is_old), np.int64)
            counts[old] = of_old
            return self.theirs.score(metric, counts), self.ours.score(metric, counts)

        def gain(counts: Counts) -> float:
            before, now = scores(counts)
            return sign * (now - before)

        before, now = scores(np.ones(len(old), np.int64))
        if sign * (before - now) > self.allowance * self.settings.max_score_drop * abs(before):
            _, high = interval_of(
                gain, self.groups[old].tolist(), min(1 - 2 * self.old_alpha, MAX_CONFIDENCE)
            )
            if high < 0:
                yield _compared(metric, now, before, f"{len(old):,} old")

    def _surely_exceeds(self, harm: Values, mask: Mask, margin: float, alpha: float) -> bool:
        """Whether the mean harm is above `margin`, and above 0 by more than chance.

        A paired sign-flip test over the groups, in its normal form. For right and wrong it is McNemar's.
        """
        if not self._mean(harm, mask) > margin:
            return False
        by_group = np.bincount(
            np.unique(self.groups[mask], return_inverse=True)[1], (harm * self.weights)[mask]
        )
        return bool(by_group.sum() > NormalDist().inv_cdf(1 - alpha) * math.sqrt(np.square(by_group).sum()))

    def _mean(self, values: Values, mask: Mask) -> float:
        weights = self.weights[mask]
        return float(np.average(values[mask], weights=weights)) if weights.any() else math.nan

    def _against(self, what: str, now: Values, before: Values, mask: Mask, old: str) -> str:
        return _compared(
            what, self._mean(now, mask), self._mean(before, mask), f"{mask.sum():,} {old}".strip()
        )


def _commonest(names: Iterable[str]) -> str | None:
    return next((name for name, _ in Counter(names).most_common(1)), None)


def _compared(what: str, now: float, before: float, examples: str) -> str:
    return f"its {what} is {now:.3f} against the champion's {before:.3f}, over {examples} test examples"
