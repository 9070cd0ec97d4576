"""The gate's rules, from scores to a verdict.

A version becomes the champion when all of these hold:

1. It beats the trivial baseline, and reaches any `register.floor`.
2. It wins under `register.policy`. `better` needs the whole interval of its gain above `register.min_gain`.
   `not_worse` also accepts newer data with a score that is no lower. `manual` promotes nothing.
3. It is not held for damaged data (data_changes.py, drift.py) or for a regression (regressions.py).

The first version has no champion to beat. `better` needs `register.min_examples` test examples. A version
with the champion's weights and a new predictor wins on a tie.
"""

from trainshed.gate.records import Comparison, NoComparison, Verdict
from trainshed.gate.settings import GateSettings
from trainshed.records import Scores

TOLERANCE = 1e-6  # A fraction of a score. Two predictors may batch or order their arithmetic differently.


def decide_first(scores: Scores, settings: GateSettings) -> Verdict:
    """Return the verdict on a version when there is no champion to compare it with."""
    if missed := _missed_minimum(scores, settings):
        return Verdict(None, f"not promoted: {missed}")
    if settings.policy == "manual":
        return Verdict("challenger", "challenger: register.policy=manual promotes nothing")
    return Verdict("champion", "champion: the first version that beats the baseline")


def decide_against(
    champion: int,
    comparison: Comparison | NoComparison,
    has_newer_data: bool,
    scores: Scores,
    settings: GateSettings,
    is_repackaged: bool = False,
) -> Verdict:
    """Return the verdict on a challenger. A repackaged one has the champion's weights and a new predictor."""
    if isinstance(comparison, NoComparison):
        return Verdict(
            "challenger", f"challenger: version {champion} stays champion, since {comparison.reason}"
        )
    if missed := _missed_minimum(scores, settings):
        wins, reason = False, missed
    elif settings.policy == "manual":
        wins, reason = False, "register.policy=manual promotes nothing"
    elif is_repackaged:
        wins, reason = _wins_repackaged(comparison)
    elif settings.policy == "not_worse":
        wins, reason = _wins_not_worse(comparison, has_newer_data, settings)
    else:
        wins, reason = _wins_better(comparison, settings)
    if wins:
        return Verdict("champion", f"champion in place of version {champion}: {reason}", comparison)
    return Verdict(
        "challenger", f"challenger to version {champion}, which stays champion: {reason}", comparison
    )


def with_holds(verdict: Verdict, reasons: list[str], champion: int | None) -> Verdict:
    """Make the version a challenger if there is a reason to hold it, however well it scores."""
    if not reasons:
        return verdict
    text = f"{verdict.text}; it is also held, since {reasons[0]}"
    if verdict.alias == "champion":
        text = f"challenger to version {champion}, which stays champion" if champion else "challenger"
        text += f": it is held, since {reasons[0]}"
    return Verdict("challenger", text, verdict.comparison, tuple(reasons))


def _missed_minimum(scores: Scores, settings: GateSettings) -> str | None:
    """Say why the model is unfit whatever the champion scores, or return None."""
    if not scores.beats_baseline:
        return "it does not beat the baseline"
    if settings.floor is not None:
        score = scores.metrics[str(settings.metric)]
        if settings.sign * (score - settings.floor) < 0:
            return f"its {settings.metric} of {score:.4f} misses register.floor={settings.floor:g}"
    return None


def _wins_better(comparison: Comparison, settings: GateSettings) -> tuple[bool, str]:
    if too_few := _too_few_examples(comparison, settings):
        return False, too_few
    low, high = comparison.interval
    if low > settings.min_gain:
        return True, "it is better"
    if low > 0:
        return False, f"it is better, but not surely by more than register.min_gain={settings.min_gain:g}"
    return False, "it is worse" if high < 0 else "the two tie, within chance"


def _wins_not_worse(comparison: Comparison, has_newer_data: bool, settings: GateSettings) -> tuple[bool, str]:
    wins, reason = _wins_better(comparison, settings)
    if wins:
        return True, reason
    if not has_newer_data:
        return False, f"its data is no newer, and {reason}"
    wins = comparison.gain >= 0
    reason = "it has newer data, and does not score lower" if wins else "it scores lower"
    too_few = _too_few_examples(comparison, settings)
    return wins, f"{reason}; {too_few}" if too_few else reason


def _wins_repackaged(comparison: Comparison) -> tuple[bool, str]:
    """Accept a tie, since a fix to the predictor seldom shows on the test examples."""
    if comparison.gain >= -TOLERANCE * abs(comparison.champion_score):
        return True, "it has the same weights and a new predictor, and does not score lower"
    return False, "it has the same weights and a new predictor, and scores lower"


def _too_few_examples(comparison: Comparison, settings: GateSettings) -> str | None:
    if comparison.groups >= settings.min_examples:
        return None
    counted = "test examples" if comparison.groups == comparison.examples else "groups of test examples"
    return (
        f"{comparison.groups} {counted} are too few to tell which is better "
        f"(register.min_examples={settings.min_examples})"
    )
