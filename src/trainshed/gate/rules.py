"""From the scores to the verdict."""

from trainshed.gate.records import Comparison, NoComparison, Verdict
from trainshed.gate.settings import GateSettings
from trainshed.records import Scores

ROUNDING = 1e-6  # Of a score, where two predictors batch or order their arithmetic differently.


def decide_first(scores: Scores, settings: GateSettings) -> Verdict:
    """For a name that has no champion."""
    if flaw := _flaw(scores, settings):
        return Verdict(None, f"not promoted: {flaw}")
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
    """A repackaged version has the champion's weights, and another predictor."""
    if isinstance(comparison, NoComparison):
        return Verdict(
            "challenger", f"challenger: version {champion} stays champion, since {comparison.reason}"
        )
    if flaw := _flaw(scores, settings):
        wins, reason = False, flaw
    elif settings.policy == "manual":
        wins, reason = False, "register.policy=manual promotes nothing"
    elif is_repackaged:  # A mend seldom shows on the test examples.
        wins = comparison.gain >= -ROUNDING * abs(comparison.champion_score)
        reason = (
            f"it has the same weights and a new predictor, and {'does not score' if wins else 'scores'} lower"
        )
    else:
        wins, reason = _is_better(comparison, settings)
        if settings.policy == "not_worse" and not wins:
            wins = has_newer_data and comparison.gain >= 0
            if has_newer_data:
                reason = "it has newer data, and does not score lower" if wins else "it scores lower"
                reason += f"; {too_few}" if (too_few := _too_few(comparison, settings)) else ""
            else:
                reason = f"its data is no newer, and {reason}"
    if wins:
        return Verdict("champion", f"champion in place of version {champion}: {reason}", comparison)
    return Verdict(
        "challenger", f"challenger to version {champion}, which stays champion: {reason}", comparison
    )


def with_holds(verdict: Verdict, reasons: list[str], champion: int | None) -> Verdict:
    """A version that has a reason to be held is not promoted, however it scores."""
    if not reasons:
        return verdict
    text = f"{verdict.text}; it is also held, since {reasons[0]}"
    if verdict.alias == "champion":
        text = f"challenger to version {champion}, which stays champion" if champion else "challenger"
        text += f": it is held, since {reasons[0]}"
    return Verdict("challenger", text, verdict.comparison, tuple(reasons))


def _flaw(scores: Scores, settings: GateSettings) -> str | None:
    if not scores.beats_baseline:
        return "it does not beat the baseline"
    if settings.floor is not None:
        score = scores.metrics[str(settings.metric)]
        if settings.sign * (score - settings.floor) < 0:
            return f"its {settings.metric} of {score:.4f} misses register.floor={settings.floor:g}"
    return None


def _is_better(comparison: Comparison, settings: GateSettings) -> tuple[bool, str]:
    if too_few := _too_few(comparison, settings):
        return False, too_few
    low, high = comparison.interval
    if low > settings.min_gain:
        return True, "it is better"
    if low > 0:
        return False, f"it is better, but not surely by more than register.min_gain={settings.min_gain:g}"
    return False, "it is worse" if high < 0 else "the two tie, within chance"


def _too_few(comparison: Comparison, settings: GateSettings) -> str | None:
    if comparison.groups >= settings.min_examples:
        return None
    counted = "test examples" if comparison.groups == comparison.examples else "groups of test examples"
    return (
        f"{comparison.groups} {counted} are too few to tell which is better "
        f"(register.min_examples={settings.min_examples})"
    )
