"""Holds for regressions: finds where a challenger is significantly worse, whatever its overall score."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from trainshed.engines.batches import Rows
from trainshed.gate.data_changes import MIN_EXAMPLES, Changes, limit_reasons
from trainshed.gate.records import Health
from trainshed.gate.settings import MAX_CONFIDENCE, GateSettings
from trainshed.problems.interface import Counts, ExampleScores
from trainshed.problems.registered import EvaluationSet

MIN_RESAMPLES = 2000
MIN_RESAMPLES_PER_TAIL = 20

# A new class may fairly cost the old ones something, up to this many times the usual margin.
NEW_CLASS_ALLOWANCE = 2
# The champion won on the old test examples, partly by luck, and meets a challenger on them every night.
OLD_EXAMPLES_CORRECTION = 10
# A champion that gets no more than this of a class right has learnt something else under that name.
MAX_RECALL_IF_MISLABELLED = 0.2
# It is another task if hardly any examples are shared, and the champion's score falls by this fraction.
MAX_SHARED_WITH_ANOTHER_TASK, MIN_DROP_ON_ANOTHER_TASK = 0.05, 0.25
# Of the score above chance, what must be left on the rows that only a refit trains on. Drift takes less.
MIN_SKILL_KEPT = 0.25

Mask = NDArray[np.bool_]
Values = NDArray[np.float64]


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
    """Compares the two models' per-example scores, on the test examples that neither has seen."""

    def __init__(
        self,
        evaluation_set: EvaluationSet,
        rows: Rows,
        champion: ExampleScores,
        challenger: ExampleScores,
        facts: ChampionFacts,
        settings: GateSettings,
    ) -> None:
        self.facts, self.settings, self.task = facts, settings, evaluation_set.task
        classes = evaluation_set.classes
        self.classes = np.array([classes[row] if classes else "" for row in rows], object)
        self.groups = np.array([evaluation_set.groups[row] for row in rows])
        self.weights = np.ones(len(rows)) if challenger.weights is None else challenger.weights
        self.is_known = np.array([not facts.classes or name in facts.classes for name in self.classes])
        is_in_old_test = np.array([evaluation_set.digests[row] in facts.old_test for row in rows])
        self.is_old = self.is_known & is_in_old_test
        self.champion = champion
        self.challenger = self.unrestricted = challenger
        # Choosing among more classes is harder, so the challenger is restricted to the champion's.
        if challenger.restricted_to and facts.classes:
            self.challenger = challenger.restricted_to(facts.classes)
        self.allowance = 1 if self.is_known.all() else NEW_CLASS_ALLOWANCE
        self.alpha = (1 - settings.confidence) / 2
        # If the champion has degraded, the new labels are suspect, and the correction is dropped.
        self.is_degraded = bool(facts.health and facts.health.degraded)
        self.old_alpha = self.alpha / (1 if self.is_degraded else OLD_EXAMPLES_CORRECTION)

    def reasons_to_hold(self, shared_fraction: float) -> list[str]:
        """Run every check. The challenger has `shared_fraction` of the champion's training data."""
        return [
            *self._another_task(shared_fraction),
            *limit_reasons(self._mislabelled_classes()),
            *limit_reasons(self._worse_classes()),
            *limit_reasons(self._duplicate_classes()),
            *self._worse_loss(),
            *self._worse_on_old_examples(),
            *(self._unlearnt_new_examples() if self.settings.refit else ()),
        ]

    def _another_task(self, shared_fraction: float) -> Iterator[str]:
        """Catch unrelated data under the same class names: few shared examples, and a champion that fails."""
        health = self.facts.health
        is_unrelated = shared_fraction < MAX_SHARED_WITH_ANOTHER_TASK
        if health and is_unrelated and health.relative_drop(self.settings.sign) > MIN_DROP_ON_ANOTHER_TASK:
            yield (
                f"it is another task: it has {shared_fraction:.0%} of the champion's training examples, "
                f"and {health.describe()}"
            )

    def _mislabelled_classes(self) -> Iterator[str]:
        """Catch swapped labels that the manifests cannot show, as when every file was written anew."""
        health, correct = self.facts.health, self.champion.correct
        if correct is None or not health:
            return
        if health.relative_drop(self.settings.sign) <= self.settings.max_score_drop:
            return
        for name in self.facts.unverified_classes:
            of_class = correct[self.classes == name]
            if len(of_class) >= MIN_EXAMPLES - 1 and of_class.mean() <= MAX_RECALL_IF_MISLABELLED:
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
        if not self.is_degraded or self.champion.predicted is None:
            return None
        is_new_mistake = self.is_known & ~self.is_old & (self.champion.predicted != self.classes)
        return _most_common(self.champion.predicted[is_new_mistake])

    def _duplicate_classes(self) -> Iterator[str]:
        """Find new classes that are an old one under a second name."""
        predicted = self.unrestricted.predicted
        if predicted is None or self.champion.predicted is None:
            return
        for name in dict.fromkeys(self.classes[~self.is_known]):
            old = _most_common(self.champion.predicted[self.classes == name])
            of_new, of_old = self.classes == name, self.classes == old
            confused = int(np.sum(of_new & (predicted == old)) + np.sum(of_old & (predicted == name)))
            both = int(np.sum(of_new | of_old))
            is_learnt = (predicted == name).any()  # Else it costs the old class nothing.
            allowed = NEW_CLASS_ALLOWANCE * self.settings.max_class_drop * both
            if is_learnt and confused >= MIN_EXAMPLES and confused > allowed:
                yield (
                    f"it cannot tell the new class {name} from {old}: "
                    f"it confuses {confused:,} of their {both:,} test examples"
                )

    def _worse_class(self, name: str, alpha: float) -> str | None:
        """Compare one class's recall, or its loss for a problem with no right and wrong answers."""
        of_class, margin = self.classes == name, self.settings.max_class_drop
        checks = [
            (self.challenger, of_class, "", margin),
            (self.challenger, of_class & self.is_old, "old ", margin),
            (self.unrestricted, of_class, "", NEW_CLASS_ALLOWANCE * margin),
        ]
        for challenger, mask, old, allowed in checks:
            if challenger.correct is not None and self.champion.correct is not None:
                what, before, now = "recall", self.champion.correct, challenger.correct
                is_worse = self._is_significant(before - now, mask, allowed, alpha)
            elif challenger.losses is not None and self.champion.losses is not None:
                what, before, now = "loss", self.champion.losses, challenger.losses
                is_worse = self._is_significant(now - before, mask, allowed * self._mean(before, mask), alpha)
            else:
                return None
            if is_worse:
                return f"on class {name}, {self._describe_means(what, now, before, mask, old)}"
        return None

    def _worse_loss(self) -> Iterator[str]:
        before, now = self.champion.losses, self.challenger.losses
        if before is None or now is None:
            return
        margin = self.allowance * self.settings.max_loss_rise
        for mask, old, alpha in ((self.is_known, "", self.alpha), (self.is_old, "old ", self.old_alpha)):
            if self._is_significant(now - before, mask, margin, alpha):
                yield self._describe_means("loss", now, before, mask, old)
                return

    def _worse_on_old_examples(self) -> Iterator[str]:
        """Compare the scores on the champion's own test examples, where their labels are unchanged."""
        old, metric, sign = np.flatnonzero(self.is_old), str(self.settings.metric), self.settings.sign
        if len(old) < MIN_EXAMPLES:
            return

        def scores(of_old: Counts) -> tuple[float, float]:
            counts = np.zeros(len(self.is_old), np.int64)
            counts[old] = of_old
            return self.champion.score(metric, counts), self.challenger.score(metric, counts)

        def gain(counts: Counts) -> float:
            before, now = scores(counts)
            return sign * (now - before)

        before, now = scores(np.ones(len(old), np.int64))
        if sign * (before - now) > self.allowance * self.settings.max_score_drop * abs(before):
            confidence = min(1 - 2 * self.old_alpha, MAX_CONFIDENCE)
            _, high = bootstrap_interval(gain, self.groups[old].tolist(), confidence)
            if high < 0:
                yield _describe(metric, now, before, f"{len(old):,} old")

    def _unlearnt_new_examples(self) -> Iterator[str]:
        """Catch damaged labels in the newest rows, which no comparison shows and a refit would learn."""
        metric = "r2" if self.task == "regression" else "auc"
        is_new, chance = self.is_known & ~self.is_old, 0 if metric == "r2" else 0.5
        if min(is_new.sum(), self.is_old.sum()) < self.settings.min_examples:
            return

        def score(of_new: Counts | int, mask: Mask = is_new) -> float:
            counts = np.zeros(len(mask), np.int64)
            counts[mask] = of_new
            return self.unrestricted.score(metric, counts)

        before, now = score(1, self.is_old), score(1)
        floor = chance + MIN_SKILL_KEPT * (before - chance)
        if (
            now < floor < before
            and bootstrap_interval(score, self.groups[is_new].tolist(), self.settings.confidence)[1] < floor
        ):
            yield (
                f"the newest rows do not follow what it has learnt, and a refit would train on them: its "
                f"{metric} is {now:.3f} on those {is_new.sum():,}, and {before:.3f} on older test examples"
            )

    def _is_significant(self, harm: Values, mask: Mask, margin: float, alpha: float) -> bool:
        """Return whether the mean harm is above `margin`, and above 0 by more than chance.

        This is a paired sign-flip test over the groups, by the normal approximation. For right and wrong
        answers it is McNemar's test.
        """
        if not self._mean(harm, mask) > margin:
            return False
        _, group_of = np.unique(self.groups[mask], return_inverse=True)
        by_group = np.bincount(group_of, (harm * self.weights)[mask])
        return bool(by_group.sum() > NormalDist().inv_cdf(1 - alpha) * math.sqrt(np.square(by_group).sum()))

    def _mean(self, values: Values, mask: Mask) -> float:
        weights = self.weights[mask]
        return float(np.average(values[mask], weights=weights)) if weights.any() else math.nan

    def _describe_means(self, what: str, now: Values, before: Values, mask: Mask, old: str) -> str:
        examples = f"{mask.sum():,} {old}".strip()
        return _describe(what, self._mean(now, mask), self._mean(before, mask), examples)


def bootstrap_interval(
    gain: Callable[[Counts], float], groups: Sequence[str], confidence: float
) -> tuple[float, float]:
    """Return a two-sided percentile bootstrap interval of `gain`, resampling whole groups.

    The seed is fixed, so the same two models always get the same verdict.
    """
    names, group_of = np.unique(groups, return_inverse=True)
    tail = (1 - confidence) / 2
    random = np.random.default_rng(0)
    gains = []
    for _ in range(max(MIN_RESAMPLES, math.ceil(MIN_RESAMPLES_PER_TAIL / tail))):
        counts = np.bincount(random.integers(len(names), size=len(names)), minlength=len(names))
        gains.append(gain(counts[group_of]))
    low, high = np.nanquantile(gains, [tail, 1 - tail])
    return float(low), float(high)


def _most_common(names: Iterable[str]) -> str | None:
    return next((name for name, _ in Counter(names).most_common(1)), None)


def _describe(what: str, now: float, before: float, examples: str) -> str:
    return f"its {what} is {now:.3f} against the champion's {before:.3f}, over {examples} test examples"
