import shutil

import numpy as np
import pytest

import muon_reference
from support import prepared, warnings, write_classes
from trainer import AUGMENT, RESNET, Trainer, largest_difference
from trainshed.config.loading import load_config
from trainshed.errors import InputError, RunError
from trainshed.events import Metrics


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """In batches of 8, the last training batch has 2 rows and the last validation batch 1."""
    root = tmp_path_factory.mktemp("loop")
    for split, each in (("train", 6), ("val", 3), ("test", 1)):
        write_classes(root / "photos" / split, each, first_seed=100 * each)
    return prepared(root / "photos", root)


@pytest.fixture(scope="module")
def on_one(dataset, tmp_path_factory, slow_setup):
    with Trainer(dataset, tmp_path_factory) as trainer:
        yield trainer


def test_a_warm_worker_repeats_a_job_exactly_and_the_seed_matters(on_one):
    first, other_seed, again = on_one("noisy"), on_one("noisy", seed=1), on_one("noisy")
    assert largest_difference(first, again) == 0
    assert largest_difference(first, other_seed) > 0.01


@pytest.mark.parametrize(
    "change",
    [{"augment": AUGMENT}, {"label_smoothing": 0.2}, {"weight_decay": 0.5}, {"class_weights": [9, 1, 1]}],
)
def test_a_setting_has_an_effect(on_one, change):
    assert largest_difference(on_one(), on_one(**change)) > 1e-3


@pytest.mark.parametrize("weight_decay", [0, 0.3])
def test_the_fused_adam_makes_keras_own_updates(on_one, weight_decay):
    fused, plain = on_one.group().call("on_worker:fused_and_keras_adam", weight_decay=weight_decay)
    assert abs(plain - 1).max() > 0.2
    assert fused == pytest.approx(plain, abs=1e-4)


@pytest.mark.parametrize("stop_after", [4, 6])
def test_a_resumed_job_ends_exactly_like_an_unbroken_one(on_one, tmp_path, heard, stop_after):
    job = {"model": "noisy", "epochs": 3, "augment": AUGMENT, "patience": 3, "checkpoint_seconds": 0}
    unbroken = on_one(**job)
    assert on_one(**job, checkpoints=tmp_path, stop_after=stop_after) is None
    heard.clear()
    resumed = on_one(**job, checkpoints=tmp_path)
    assert resumed["resumed_from_step"] == stop_after
    assert largest_difference(unbroken, resumed) == 0
    assert resumed["curves"] == unbroken["curves"]
    assert [event.step for event in heard if isinstance(event, Metrics) and "lr" in event.values] == [1, 2, 3]


def test_a_damaged_newest_checkpoint_falls_back_to_the_one_before(on_one, tmp_path):
    on_one(checkpoints=tmp_path, stop_after=5, checkpoint_seconds=0)
    _, newest = sorted(tmp_path.glob("*.npz"))
    newest.write_bytes(newest.read_bytes()[:-100])
    resumed = on_one(checkpoints=tmp_path)
    assert resumed["resumed_from_step"] == 4
    assert largest_difference(on_one(), resumed) == 0


@pytest.fixture(scope="module")
def misleading(tmp_path_factory):
    """Its validation labels are rotated, so the validation loss rises as the model learns."""
    root = tmp_path_factory.mktemp("misleading")
    write_classes(root / "photos" / "train", 6)
    write_classes(root / "photos" / "test", 1, first_seed=50)
    honest = write_classes(root / "honest", 3, first_seed=100)
    for colour, label in (("red", "green"), ("green", "blue"), ("blue", "red")):
        shutil.copytree(honest / colour, root / "photos" / "val" / label)
    return prepared(root / "photos", root)


def test_early_stopping_restores_the_best_weights(on_one, misleading):
    result = on_one(on=misleading, epochs=30, patience=2, schedule="constant")
    losses = result["curves"]["val_loss"]
    assert len(losses) == result["kept_epoch"] + 2 < 30
    assert result["val_loss"] == pytest.approx(min(losses), abs=1e-5)
    assert result["val_loss"] < losses[-1] - 0.01


def test_without_early_stopping_every_epoch_runs_and_the_last_is_kept(on_one, misleading):
    result = on_one(on=misleading, epochs=4, schedule="constant")
    assert result["kept_epoch"] == 4
    assert result["val_loss"] == pytest.approx(result["curves"]["val_loss"][3], abs=1e-5)


def test_with_no_validation_split_the_last_epoch_is_kept(on_one, tmp_path):
    dataset = prepared(write_classes(tmp_path / "photos"), tmp_path, val_share=0)
    result = on_one(on=dataset, epochs=3, patience=1)
    assert result["kept_epoch"] == len(result["curves"]["train_loss"]) == 3
    assert "val_loss" not in result["curves"]


def test_the_rate_warms_up_and_then_falls_along_a_cosine(on_one):
    rates = on_one(epochs=4, warmup_share=0.5)["curves"]["lr"]
    assert rates == pytest.approx([0.0052, 0.01, 0.005, 0], abs=1e-6)
    assert on_one(schedule="constant")["curves"]["lr"] == pytest.approx([0.01, 0.01])


@pytest.mark.parametrize("precision", ["mixed_bfloat16", "mixed_float16"])
def test_mixed_precision_learns_and_yields_a_float32_model(on_one, precision):
    mixed, full = on_one(precision=precision, optimizer="sgd"), on_one(precision="float32", optimizer="sgd")
    assert 0 < largest_difference(mixed, full) < 0.01
    assert mixed["curves"]["lr"] == pytest.approx(full["curves"]["lr"])
    assert mixed["compute_types"] == {"float32"}


def test_a_model_that_ends_in_softmax_trains_like_one_that_gives_logits(on_one):
    assert largest_difference(on_one(), on_one(options={"last_activation": "softmax"})) < 1e-5


def test_after_one_update_the_resnet_answers_as_it_did_in_training(on_one, tmp_path):
    for number, split in enumerate(("train", "val", "test")):
        write_classes(tmp_path / "photos" / split, 2, first_seed=2 * number)
    dataset = prepared(tmp_path / "photos", tmp_path)
    for ending in ("pixels", "json"):  # Afterwards, since `prepare` leaves copies out.
        (dataset.folder / f"val.{ending}").write_bytes((dataset.folder / f"train.{ending}").read_bytes())
    curves = on_one(*RESNET, on=dataset, epochs=1, lr=1e-9)["curves"]
    assert curves["val_loss"] == pytest.approx(curves["train_loss"], abs=1e-4)


@pytest.mark.parametrize("micro_batch_size", [1, 3])
def test_accumulation_gives_the_whole_batchs_update(on_one, micro_batch_size):
    whole, accumulated = on_one("penalised"), on_one("penalised", micro_batch_size=micro_batch_size)
    assert largest_difference(whole, accumulated) < 1e-5
    assert accumulated["curves"]["val_loss"] == pytest.approx(whole["curves"]["val_loss"], abs=1e-5)


def test_batch_norm_under_accumulation_gets_a_warning(on_one, heard):
    on_one("plain", micro_batch_size=1, epochs=0)
    on_one("normalised", micro_batch_size=8, epochs=0)
    assert warnings(heard) == ""
    on_one("normalised", micro_batch_size=1, epochs=0)
    assert "sees at most 1 of a batch's 8 examples at once, which may keep the model from" in warnings(heard)


def test_a_batch_that_does_not_fit_names_the_setting_that_makes_it_fit(on_one):
    with pytest.raises(RunError, match=r"out of memory on 8 examples at once. Set train.micro_batch_size=4"):
        on_one("cramped")
    assert largest_difference(on_one("cramped", micro_batch_size=4), on_one()) < 1e-5


def test_the_towers_network_has_the_classic_layers(on_one):
    options = load_config("benchmark/towers").model.options
    assert on_one.group().call("on_worker:describe_towers", options=options) == [
        "Conv2D (5, 5, 1, 64)",
        "MaxPooling2D",
        "Conv2D (3, 3, 64, 256)",
        "Conv2D (3, 3, 256, 512)",
        "MaxPooling2D",
        "Flatten",
        "Dense (8192, 2048)",
        "Dropout keeps 75%",
        "Dense (2048, 1024)",
        "Dropout keeps 75%",
        "Dense (1024, 10)",
    ]


@pytest.mark.parametrize(
    ("model", "right", "wrong"),
    [
        ("rescaling", "raw", "standardised"),
        ("brightening", "raw", "standardised"),
        ("plain", "standardised", "raw"),
    ],
)
def test_a_model_whose_layers_expect_raw_pixels_gets_them(on_one, model, right, wrong):
    chosen = on_one(model, epochs=1)
    assert largest_difference(chosen, on_one(model, epochs=1, pixels=right)) == 0
    assert largest_difference(chosen, on_one(model, epochs=1, pixels=wrong)) > 0


def test_a_job_of_a_few_updates_gets_a_warning(on_one, heard):
    on_one(epochs=1)
    assert "Only 3 updates in all" in warnings(heard)


def test_a_loss_that_is_not_finite_stops_the_job(on_one):
    with pytest.raises(RunError, match=r"The loss became (nan|inf) at step \d+. Lower train.lr"):
        on_one(optimizer="sgd", lr=1e30)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("too_many_outputs", {}, r"each of the 3 classes, but .* outputs have the shape \(4, 4\)"),
        ("broken", {}, r"on_worker.py, line \d+: ZeroDivisionError"),
        ("not_a_model", {}, "should return a keras.Model, not NoneType"),
        ("plane", {}, r"on_worker has no plane. Did you mean plain\?"),
        ("plain", {"depth": 3}, r"a function of \(input_shape, num_classes, depth\).*argument 'depth'"),
    ],
)
def test_a_fault_in_a_users_model_is_named(on_one, model, options, message):
    with pytest.raises(InputError, match=message):
        on_one(model, options)


@pytest.mark.parametrize("width", [4, 40])
def test_muon_moves_a_hidden_kernel_as_its_paper_does_and_keeps_its_norm(on_one, width):
    kernels, gradients = muon_reference.made_job(width)
    job = {"settings": muon_reference.SETTINGS, "kernels": kernels, "gradients": gradients}
    hidden, head = on_one.group().call("on_worker:muon_steps", **job)
    assert hidden == pytest.approx(muon_reference.expected_kernel(kernels, gradients), abs=1e-4)
    assert 0.02 < np.abs(head - kernels[1]).max() < 0.032  # Three of Adam's steps.


def test_xla_gives_the_same_weights_and_names_what_it_cannot_compile(on_one):
    job = {"model": "normalised", "optimizer": "sgd", "micro_batch_size": 4}
    assert largest_difference(on_one(**job, compile=True), on_one(**job)) < 1e-5
    with pytest.raises(RunError, match=r"XLA cannot compile the model's PyFunc. Set train.compile=false"):
        on_one("cramped", compile=True)
