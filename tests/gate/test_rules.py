from types import SimpleNamespace

import numpy as np
import pytest

from trainshed.config.loading import load_config
from trainshed.errors import InputError
from trainshed.gate.comparison import compare
from trainshed.gate.records import Comparison, NoComparison, as_markdown
from trainshed.gate.regressions import ChampionFacts, bootstrap_interval
from trainshed.gate.rules import decide_against, decide_first
from trainshed.gate.settings import GateSettings
from trainshed.problems.interface import ExampleScores
from trainshed.problems.registered import EvaluationSet
from trainshed.records import Scores

GOOD = Scores(metrics={"test_accuracy": 0.8, "test_loss": 0.5}, beats_baseline=True)
METRICS = {"accuracy": "maximize", "loss": "minimize", "rmse": "minimize", "avoided_loss": "maximize"}


def settings(**given):
    return GateSettings(**given).among(METRICS, "accuracy")


def comparison(theirs, ours, groups=None, seen=((), ()), **given):
    """From each model's score for each example."""
    digests = list(map(str, range(len(ours))))
    champion, challenger = (
        SimpleNamespace(correct=np.array(correct, float), examples=set(map(str, examples)))
        for correct, examples in zip((theirs, ours), seen, strict=True)
    )

    def score(model, rows):
        return ExampleScores(lambda metric, counts: float(model.correct[rows] @ counts / counts.sum()))

    evaluation_set = EvaluationSet(digests, groups or digests, score)
    return compare(evaluation_set, champion, challenger, 1, ChampionFacts(), settings(**given))[0]


def outcomes(both, only_champion, only_challenger, neither=0):
    counts = [both, only_champion, only_challenger, neither]
    return np.repeat([1, 1, 0, 0], counts), np.repeat([1, 0, 1, 0], counts)


@pytest.mark.parametrize(
    ("counts", "given", "newer", "alias", "reason"),
    [
        ((80, 0, 20), {}, False, "champion", "it is better"),
        ((80, 20, 0), {}, True, "challenger", "it is worse"),
        ((90, 4, 6), {}, True, "challenger", "tie"),
        ((90, 0, 0, 10), {}, True, "challenger", "tie"),
        ((10, 0, 10), {}, True, "challenger", "20 test examples are too few to tell"),
        ((10, 0, 10), {"min_examples": 20}, True, "champion", "it is better"),
        ((80, 0, 20), {"min_gain": 0.15}, True, "challenger", "register.min_gain=0.15"),
        ((80, 6, 14), {}, True, "challenger", "tie"),
        ((80, 6, 14), {"confidence": 0.8}, True, "champion", "it is better"),
        ((60, 0, 20, 20), {"floor": 0.9}, True, "challenger", "misses register.floor=0.9"),
        ((60, 0, 20, 20), {"floor": 0.8}, True, "champion", "it is better"),
        ((80, 0, 20), {"policy": "manual"}, True, "challenger", "promotes nothing"),
        (
            (18, 1, 1),
            {"policy": "not_worse"},
            True,
            "champion",
            "does not score lower; 20 test examples are too few",
        ),
        ((19, 1, 0), {"policy": "not_worse"}, True, "challenger", "scores lower"),
        ((18, 1, 1), {"policy": "not_worse"}, False, "challenger", "no newer"),
        ((80, 0, 20), {"policy": "not_worse"}, False, "champion", "it is better"),
    ],
)
def test_the_verdict(counts, given, newer, alias, reason):
    verdict = decide_against(1, comparison(*outcomes(*counts), **given), newer, GOOD, settings(**given))
    assert (verdict.alias, reason in verdict.text) == (alias, True), verdict.text


def test_of_a_loss_the_lower_is_better_and_the_floor_is_a_ceiling():
    found = comparison([0.9] * 40, [0.5] * 40, metric="test_loss")
    assert (found.gain, found.interval) == (0.4, (0.4, 0.4))
    for floor, alias in ((0.6, "champion"), (0.4, "challenger")):
        assert decide_against(1, found, False, GOOD, settings(metric="test_loss", floor=floor)).alias == alias


@pytest.mark.parametrize("policy", ["better", "not_worse", "manual"])
def test_a_model_that_does_not_beat_the_baseline_is_never_promoted(policy):
    poor, given = GOOD.model_copy(update={"beats_baseline": False}), settings(policy=policy)
    assert decide_first(poor, given).alias is None
    assert decide_against(1, comparison(*outcomes(0, 0, 50, 50)), True, poor, given).alias == "challenger"
    assert decide_first(GOOD, given).alias == ("challenger" if policy == "manual" else "champion")


def test_examples_that_either_model_has_seen_are_dropped():
    theirs, ours = outcomes(50, 30, 20)
    found = comparison(theirs, ours, seen=(range(50, 80), range(75, 85)))
    assert (found.examples, found.seen_by_champion, found.seen_by_challenger) == (65, 30, 5)
    assert (found.champion_score, found.challenger_score) == (50 / 65, 1)
    nothing = comparison(theirs, ours, seen=(range(100), ()))
    assert isinstance(nothing, NoComparison)
    assert decide_against(1, nothing, True, GOOD, settings(policy="not_worse")).alias == "challenger"


def test_a_burst_of_related_examples_is_one_piece_of_evidence():
    theirs, ours = outcomes(380, 0, 20)
    assert comparison(theirs, ours).interval[0] > 0
    assert comparison(theirs, ours, groups=[str(row // 10) for row in range(400)]).interval[0] == 0


def test_the_interval_is_the_one_that_theory_gives_for_paired_differences():
    differences = np.random.default_rng(0).normal(0.1, 1, 1000)
    found = bootstrap_interval(lambda counts: differences @ counts / 1000, list(map(str, range(1000))), 0.95)
    margin = 1.96 * differences.std() / 1000**0.5
    assert found == pytest.approx((differences.mean() - margin, differences.mean() + margin), abs=0.005)


@pytest.mark.slow
def test_equally_good_models_are_seldom_told_apart():
    random = np.random.default_rng(0)
    lows = [comparison(*(random.random((2, 100)) < 0.8)).interval[0] for _ in range(40)]
    assert sum(low > 0 for low in lows) <= 3


def test_a_stored_comparison_opens_and_class_names_stay_text():
    stored = (
        '{"format": 1, "champion_version": 1, "metric": "test_accuracy", "champion_score": 0.5, '
        '"challenger_score": 1.0, "gain": 0.5, "interval": [0.3, 0.7], "confidence": 0.95, "examples": 40, '
        '"groups": 40, "seen_by_champion": 2, "seen_by_challenger": 0, "unknown_classes": {"[a](b)": 20}}'
    )
    text = as_markdown("pets", 2, "champion", Comparison.model_validate_json(stored))
    assert "+0.3000 to +0.7000" in text.replace("\\", "")
    assert r"\[a](b)" in text


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("register.metric=acuracy", "Did you mean test_accuracy"),
        ("register.metric=bleu", "Choose from"),
        ("register.floor=90", "Did you mean 0.9"),
        ("register.confidence=95", "register.confidence"),
        ("register.policy=best", "register.policy"),
    ],
)
def test_a_wrong_setting_is_refused_before_any_work(override, message):
    with pytest.raises(InputError, match=message):
        load_config("train/digits", [override])


@pytest.mark.parametrize(("metric", "better", "worse"), [("rmse", 56, 68), ("avoided_loss", 68, 56)])
def test_a_metrics_direction_is_declared_and_not_read_from_its_name(metric, better, worse):
    def alias(theirs, ours, **given):
        found = comparison([theirs] * 40, [ours] * 40, metric=metric)
        scores = Scores(metrics={f"test_{metric}": ours}, beats_baseline=True)
        return decide_against(1, found, True, scores, settings(metric=metric, **given)).alias

    assert (alias(better, worse), alias(worse, better)) == ("challenger", "champion")
    assert alias(better, worse, policy="not_worse") == "challenger"
    assert (alias(worse, better, floor=worse), alias(worse, better, floor=2 * better - worse)) == (
        "champion",
        "challenger",
    )
