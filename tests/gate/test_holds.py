"""Which changes of the data, and which differences between two models, hold a version."""

from types import SimpleNamespace

import numpy as np
import pytest

from trainshed.data.manifest import Manifest, Row
from trainshed.gate.comparison import compare, score_champion
from trainshed.gate.data_changes import Changes
from trainshed.gate.records import Health
from trainshed.gate.regressions import ChampionFacts, Regressions
from trainshed.gate.settings import GateSettings
from trainshed.problems.classification.metrics import Predictions
from trainshed.problems.classification.scorer import score_examples
from trainshed.problems.evaluation import cached_outputs
from trainshed.problems.interface import ExampleScores
from trainshed.problems.problem import Problem
from trainshed.problems.registered import EvaluationSet

PETS = ["cat", "dog", "fox", "owl"]
METRICS = Problem("trainshed.images").metrics(None)
SETTINGS = GateSettings().among(METRICS, "accuracy")


def manifest(rows):
    return Manifest(rows, sorted({row.target for row in rows}))


def pets(numbers=range(80), classes=PETS):
    return [
        Row(f"{name}{number}", f"{name}/{number}.jpg", name, "", "train" if number % 5 else "test")
        for name in classes
        for number in numbers
    ]


def relabelled(rows, labels, most=80):
    return [
        row._replace(target=labels.get(row.target, row.target)) if int(row.digest[3:]) < most else row
        for row in rows
    ]


def without(rows, is_gone):
    return [row for row in rows if not is_gone(row)]


def of_the_release(rows):
    seen = [Row(row.digest, "", None, "", "train") for row in rows if row.split != "test"]
    return Manifest(seen, manifest(rows).classes)


HEALTHY = {
    "more examples": pets(range(300)),
    "a new class": pets(classes=[*PETS, "elk"]),
    "mended labels": relabelled(pets(), {"cat": "dog", "owl": "fox"}, most=4),
    "a rolling window": pets(range(30, 110)),
    "a window that has rolled most of the way": pets(range(70, 150)),
    "a window that has rolled all the way": pets(range(100, 180)),
    "renamed files": [row._replace(name=f"2026/{row.name}") for row in pets()],
}


@pytest.mark.parametrize("change", HEALTHY)
@pytest.mark.parametrize("recorded", [manifest, of_the_release])
def test_a_healthy_change_is_not_held(change, recorded):
    assert Changes(recorded(pets()), manifest(HEALTHY[change])).reasons_to_hold(SETTINGS) == []


@pytest.mark.parametrize(
    ("today", "reason"),
    [
        (pets(classes=["cat", "fox", "owl"]), "class dog had 80 examples, and has none"),
        (
            pets(classes=["cat", "fox", "owl"]) + pets(range(3), ["dog"]),
            "class dog had 80 examples, and has 3",
        ),
        (
            without(pets(), lambda row: (row.target, row.split) == ("dog", "test")),
            "class dog had 16 test examples, and has none",
        ),
        (
            pets(range(20, 100), ["cat", "fox", "owl"]) + pets(range(100, 180), ["dog"]),
            "80 of class dog's 80 examples were replaced by others",
        ),
        (pets(range(30)), "the data had 256 training examples, and has 96"),
        (
            relabelled(pets(), {"cat": "dog", "dog": "cat"}),
            "80 of class cat's 80 examples have changed label, to dog",
        ),
        (
            relabelled(pets(), {"cat": "dog"}, most=20),
            "20 of class cat's 80 examples have changed label, to dog",
        ),
        (pets() + relabelled(pets(classes=["cat"]), {"cat": "dog"}), "have changed label, to cat + dog"),
        (
            pets(classes=["elk", "bee"]),
            "it is another task: the champion's classes are cat, dog, fox and 1 more",
        ),
        (pets() + pets(range(9), ["Dog"]), "the new class 'Dog' looks like another spelling of 'dog'"),
        (
            [
                row._replace(copy_of="x") if row.split == "test" and row.digest[3:] != "0" else row
                for row in pets()
            ],
            "the data had 64 test examples, and has 4, besides 60 with a copy in the training data",
        ),
    ],
)
def test_damage_is_held_with_its_figures(today, reason):
    assert reason in "\n".join(Changes(manifest(pets()), manifest(today)).reasons_to_hold(SETTINGS))


@pytest.mark.parametrize("left", [0, 3])
def test_a_champion_with_no_manifest_is_known_by_its_classes_and_digests(left):
    today = manifest(pets(classes=["cat", "fox", "owl"]) + pets(range(1, 1 + left), ["dog"]))
    changes = Changes(of_the_release(pets()), today)
    assert changes.total().model_dump() == {"added": 0, "removed": 64 - left, "relabelled": 0}
    [reason] = changes.reasons_to_hold(SETTINGS)
    assert reason.startswith(f"class dog has {left or 'no'} training examples")


def test_thresholds_are_settings_and_changes_are_counted_by_class():
    today = relabelled(pets(range(10, 85), ["cat", "fox", "owl"]), {"cat": "owl"}, most=40)
    changes = Changes(manifest(pets()), manifest(today))
    assert changes.by_class()["cat"].model_dump() == {"added": 5, "removed": 10, "relabelled": 30}
    assert changes.total().model_dump() == {"added": 15, "removed": 110, "relabelled": 30}
    assert len(changes.reasons_to_hold(SETTINGS)) == 2
    assert changes.reasons_to_hold(GateSettings(max_removed=1, max_relabelled=1)) == []


def classifier(classes, said, confidence=0.95, examples=("shared",)):
    """A model that says these class numbers."""
    chances = np.full((len(said), len(classes)), (1 - confidence) / (len(classes) - 1))
    chances[np.arange(len(said)), said] = confidence
    return SimpleNamespace(classes=classes, outputs=np.log(chances), examples=set(examples))


def evaluation_set_of(labels, classes):
    def score(model, rows):
        return score_examples(model.classes, Predictions(labels[rows], model.outputs[rows]), classes)

    digests = list(map(str, range(len(labels))))
    return EvaluationSet(digests, digests, score, [classes[label] for label in labels])


def reasons(labels, champion, challenger, **facts):
    evaluation_set = evaluation_set_of(labels, challenger.classes)
    return compare(
        evaluation_set, champion, challenger, 1, ChampionFacts(champion.classes, **facts), SETTINGS
    )[1]


def wrong(labels, rows, classes=4):
    said = labels.copy()
    said[rows] = (said[rows] + 1) % classes
    return said


LABELS = np.arange(400) % 4


def test_a_model_that_is_better_overall_and_surely_worse_on_one_class_is_held():
    champion = classifier(PETS, wrong(LABELS, np.flatnonzero(LABELS != 1)[:90]))
    challenger = classifier(PETS, wrong(LABELS, np.flatnonzero(LABELS == 1)[:30]))
    assert reasons(LABELS, champion, challenger) == [
        "on class dog, its recall is 0.700 against the champion's 1.000, over 100 test examples"
    ]


def test_the_same_labels_from_a_model_that_has_hardly_left_its_start_are_held():
    found = reasons(LABELS, classifier(PETS, LABELS), classifier(PETS, LABELS, confidence=0.2501))
    assert found == ["its loss is 1.386 against the champion's 0.051, over 400 test examples"]


@pytest.mark.slow
def test_a_gain_on_new_examples_does_not_hide_a_loss_on_the_old():
    champion = classifier(PETS, wrong(LABELS, slice(200, 300)))
    challenger = classifier(PETS, wrong(LABELS, slice(0, 16)))
    assert reasons(LABELS, champion, challenger) == []
    found = reasons(LABELS, champion, challenger, old_test=set(map(str, range(200))))
    assert "its test_accuracy is 0.920 against the champion's 1.000, over 200 old test examples" in found


@pytest.mark.parametrize(("taken", "is_held"), [(15, False), (30, True)])
def test_a_new_class_may_take_some_of_a_similar_classs_examples(taken, is_held):
    labels = np.arange(500) % 5
    challenger = classifier([*PETS, "wolf"], labels)
    challenger.outputs[np.flatnonzero(labels == 1)[:taken]] = np.log([0.001, 0.4, 0.001, 0.001, 0.597])
    assert bool(reasons(labels, classifier(PETS, labels.clip(max=3)), challenger)) == is_held


def test_a_new_class_that_is_an_old_one_under_another_name_is_held():
    labels = np.arange(100) % 5
    said = np.where((labels == 4) & (np.arange(100) < 50), 1, labels)
    champion = classifier(PETS, np.where(labels == 4, 1, labels))
    assert reasons(labels, champion, classifier([*PETS, "new folder"], said)) == [
        "it cannot tell the new class new folder from dog: it confuses 10 of their 40 test examples"
    ]


@pytest.mark.slow
def test_a_misfiled_batch_is_held_on_less_evidence_once_the_champion_has_degraded():
    labels = np.r_[np.arange(48) % 4, [2] * 10]  # The last ten are dogs, filed as foxes.
    champion = classifier(PETS, np.r_[labels[:48], [1] * 10], confidence=0.6)
    challenger = classifier(PETS, wrong(labels, [1, 5, 9]), confidence=0.6)

    def found(degraded):
        health = Health(data="", metric="test_accuracy", degraded=degraded)
        return reasons(labels, champion, challenger, old_test=set(map(str, range(48))), health=health)

    assert found(False) == []
    assert found(True) == [
        "on class dog, its recall is 0.750 against the champion's 1.000, over 12 test examples"
    ]


@pytest.mark.slow
@pytest.mark.parametrize("classes", [4, 50])
def test_equally_good_models_are_seldom_held_however_many_classes_there_are(classes):
    random, labels, names = (
        np.random.default_rng(0),
        np.arange(40 * classes) % classes,
        list(map(str, range(classes))),
    )

    def model():
        return classifier(names, wrong(labels, random.random(len(labels)) < 0.2, classes), confidence=0.8)

    def is_held():
        evaluation_set, rows = evaluation_set_of(labels, names), np.arange(len(labels))
        theirs, ours = (evaluation_set.score_model(model(), rows) for _ in range(2))
        return bool(
            Regressions(evaluation_set, rows, theirs, ours, ChampionFacts(names), SETTINGS).reasons_to_hold(1)
        )

    assert sum(is_held() for _ in range(100)) <= 10


def test_swapped_classes_and_another_task_show_in_the_champions_fall_where_no_digest_is_shared():
    fallen = Health(data="", metric="test_accuracy", score=0.5, examples=400, reference=0.98)
    champion = classifier(PETS, np.array([1, 0, 2, 3])[LABELS], examples=["others"])
    found = reasons(LABELS, champion, classifier(PETS, LABELS), unverified_classes=PETS, health=fallen)
    assert [reason.partition(":")[0] for reason in found] == [
        "it is another task",
        "class cat seems to hold something else now",
        "class dog seems to hold something else now",
    ]


def test_a_generator_is_held_by_its_loss_on_one_class():
    losses = np.random.default_rng(0).uniform(0.1, 0.2, 400)
    champion, challenger = (
        SimpleNamespace(losses=each, examples=set())
        for each in (losses, losses * np.where(LABELS == 2, 1.3, 0.8))
    )

    def score(model, rows):
        return ExampleScores(
            lambda metric, counts: np.average(model.losses, weights=counts), losses=model.losses
        )

    evaluation_set = EvaluationSet(
        list(map(str, range(400))), list(map(str, range(400))), score, [PETS[each] for each in LABELS]
    )
    comparison, [reason] = compare(
        evaluation_set,
        champion,
        challenger,
        1,
        ChampionFacts(PETS),
        GateSettings(metric="loss").among(METRICS, "accuracy"),
    )
    assert (comparison.gain > 0, reason.startswith("on class fox, its loss is")) == (True, True)


@pytest.mark.parametrize(
    ("mistakes", "old", "is_degraded"),
    [
        (slice(0, 108), 0, True),
        (slice(0, 40), 0, False),
        ([*range(29), *range(386, 400)], 360, True),  # A bad batch, which the old examples would hide.
        ([*range(39), *range(396, 400)], 360, False),
    ],
)
def test_a_champion_is_degraded_only_when_it_has_surely_fallen(mistakes, old, is_degraded):
    unscored = Health(data="", metric="test_accuracy", reference=0.92, reference_examples=360)
    champion, facts = (
        classifier(PETS, wrong(LABELS, mistakes)),
        ChampionFacts(PETS, set(map(str, range(old)))),
    )
    health = score_champion(evaluation_set_of(LABELS, PETS), champion, unscored, facts, SETTINGS)
    assert (health.score, health.degraded) == (pytest.approx(1 - len(LABELS[mistakes]) / 400), is_degraded)


def test_a_new_class_does_not_degrade_the_champion():
    labels, unscored = np.arange(500) % 5, Health(data="", metric="test_accuracy", reference=1)
    champion = classifier(PETS, labels.clip(max=3))
    health = score_champion(
        evaluation_set_of(labels, [*PETS, "elk"]), champion, unscored, ChampionFacts(PETS), SETTINGS
    )
    assert (health.score, health.examples, health.degraded) == (1, 400, False)
    assert health.describe_unknown() == "does not know elk, the class of 100 test example(s)"


def test_a_model_predicts_each_example_once_and_a_damaged_cache_is_rebuilt(home):
    asked = []

    def outputs(uuid, keys):
        def predict(rows):
            asked.extend(keys[row] for row in rows)
            return np.array([[ord(keys[row]), len(uuid)] for row in rows])

        return cached_outputs(home / uuid / "outputs.npz", keys, np.arange(len(keys)), predict).tolist()

    assert outputs("one", "ab") == [[97, 3], [98, 3]]
    assert outputs("one", "cba") == [[99, 3], [98, 3], [97, 3]]
    [file] = home.rglob("outputs.npz")
    file.write_bytes(file.read_bytes()[:100])
    assert (outputs("one", "a"), outputs("other", "b")) == ([[97, 3]], [[98, 5]])
    assert "".join(asked) == "abcab"
