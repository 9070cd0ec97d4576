import shutil

import numpy as np
import pytest

from support import cautions, prepared, write_classes
from trainshed.engines.settings import ModelSettings, StrategySettings
from trainshed.errors import InputError, RunError
from trainshed.events import Metrics
from trainshed.images.settings import Train
from trainshed.workers.worker import Worker

PLAN = "trainshed.engines.keras.devices:plan_devices"
AUGMENT = {"flip": True, "shift": 0.25}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """In batches of 8, the last training batch has 2 rows and the last validation batch 1."""
    root = tmp_path_factory.mktemp("loop")
    for split, each in (("train", 6), ("val", 3), ("test", 1)):
        write_classes(root / "photos" / split, each, first_seed=100 * each)
    return prepared(root / "photos", root)


def trainer(strategy, dataset, tmp_path_factory):
    worker = Worker(tmp_path_factory.mktemp("worker") / "log")

    def train(model="plain", options=None, checkpoints=None, seed=0, stop_after=None, on=dataset, **settings):
        settings = Train(**{"epochs": 2, "batch_size": 8, "lr": 0.01, "patience": None, **settings})
        target = model if "." in model else f"on_worker.{model}"
        return worker.call(
            "on_worker:train",
            dataset=on,
            devices=worker.call(PLAN, strategy=strategy, batch_size=8, precision=settings.precision),
            model=ModelSettings(target=target, options=options or {}),
            settings=settings,
            checkpoints=checkpoints or tmp_path_factory.mktemp("checkpoints"),
            seed=seed,
            stop_after=stop_after,
        )

    train.worker = worker
    yield train
    worker.close()


@pytest.fixture(scope="module")
def on_one(dataset, tmp_path_factory):
    yield from trainer(StrategySettings(name="one_device"), dataset, tmp_path_factory)


@pytest.fixture(scope="module")
def on_four(dataset, tmp_path_factory):
    yield from trainer(StrategySettings(name="mirrored", devices=4), dataset, tmp_path_factory)


def largest_difference(one, other):
    return max(np.abs(a - b).max() for a, b in zip(one["weights"], other["weights"], strict=True))


@pytest.mark.parametrize(
    ("model", "optimizer"), [("plain", "adam"), ("plain", "adamw"), ("plain", "sgd"), ("normalised", "sgd")]
)
def test_four_devices_give_one_devices_weights_and_metrics(on_one, on_four, model, optimizer):
    one, four = (train(model, optimizer=optimizer, augment=AUGMENT) for train in (on_one, on_four))
    assert largest_difference(one, four) < 1e-5
    assert one["curves"]["train_loss"][1] < one["curves"]["train_loss"][0]
    for name, values in one["curves"].items():
        assert four["curves"][name] == pytest.approx(values, abs=1e-5)


def test_devices_that_the_machine_lacks_are_simulated_and_called_so(on_four, heard):
    strategy = StrategySettings(name="mirrored", devices=4)
    devices = on_four.worker.call(PLAN, strategy=strategy, batch_size=8, precision="auto")
    if devices.kind == "GPU":
        pytest.skip("counts simulated CPUs")
    assert devices.describe() == "mirrored on 4 simulated CPUs, float32"
    assert devices.batch_per_replica == 2
    assert "simulated" in cautions(heard)
    on_four(epochs=0)
    assert on_four.worker.call("on_worker:logical_devices") == 4


def test_a_warm_worker_repeats_a_job_exactly_and_the_seed_matters(on_one):
    first, other_seed, again = on_one("noisy"), on_one("noisy", seed=1), on_one("noisy")
    assert largest_difference(first, again) == 0
    assert largest_difference(first, other_seed) > 0.01


@pytest.mark.parametrize("change", [{"augment": AUGMENT}, {"label_smoothing": 0.2}, {"weight_decay": 0.5}])
def test_a_setting_has_an_effect(on_one, change):
    assert largest_difference(on_one(), on_one(**change)) > 1e-3


@pytest.mark.parametrize(("devices", "stop_after"), [("on_one", 4), ("on_one", 6), ("on_four", 5)])
def test_a_resumed_job_ends_exactly_like_an_unbroken_one(request, tmp_path, heard, devices, stop_after):
    train = request.getfixturevalue(devices)
    job = {"model": "noisy", "epochs": 3, "augment": AUGMENT, "patience": 3, "checkpoint_seconds": 0}
    unbroken = train(**job)
    assert train(**job, checkpoints=tmp_path, stop_after=stop_after) is None
    heard.clear()
    resumed = train(**job, checkpoints=tmp_path)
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


def test_without_patience_every_epoch_runs_and_the_last_is_kept(on_one, misleading):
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


@pytest.mark.parametrize("devices", ["on_one", "on_four"])
@pytest.mark.parametrize("precision", ["mixed_bfloat16", "mixed_float16"])
def test_mixed_precision_learns_and_yields_a_float32_model(request, devices, precision):
    train = request.getfixturevalue(devices)
    mixed, full = train(precision=precision, optimizer="sgd"), train(precision="float32", optimizer="sgd")
    assert 0 < largest_difference(mixed, full) < 0.01
    assert mixed["curves"]["lr"] == pytest.approx(full["curves"]["lr"])
    assert mixed["compute_types"] == {"float32"}


def test_a_model_that_ends_in_softmax_trains_like_one_that_gives_logits(on_one):
    assert largest_difference(on_one(), on_one(options={"last_activation": "softmax"})) < 1e-5


RESNET = "trainshed.images.models.resnet.resnet", {"widths": [4, 8], "blocks": 1}


def test_the_resnet_is_the_same_on_four_devices(on_one, on_four):
    assert largest_difference(on_one(*RESNET, optimizer="sgd"), on_four(*RESNET, optimizer="sgd")) < 1e-5


def test_after_one_update_the_resnet_answers_as_it_did_in_training(on_one, tmp_path):
    for split in ("train", "val", "test"):
        write_classes(tmp_path / "photos" / split, 2)
    curves = on_one(*RESNET, on=prepared(tmp_path / "photos", tmp_path), epochs=1, lr=1e-9)["curves"]
    assert curves["val_loss"] == pytest.approx(curves["train_loss"], abs=1e-4)


def test_the_convnet_learns_with_fewer_rows_than_replicas(on_four):
    options = {"widths": [4], "hidden": 8, "dropout": 0.1}
    losses = on_four("trainshed.images.models.convnet.convnet", options, epochs=4)["curves"]["train_loss"]
    assert losses[-1] < 0.8 * losses[0]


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
    assert "Only 3 updates in all" in cautions(heard)


def test_a_loss_that_is_not_finite_stops_the_job(on_one):
    with pytest.raises(RunError, match=r"The loss became (nan|inf) at step \d+. Lower train.lr"):
        on_one(optimizer="sgd", lr=1e30)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("too_many_outputs", {}, r"each of the 3 classes, but its outputs have the shape \(4,\)"),
        ("broken", {}, r"on_worker.py, line \d+: ZeroDivisionError"),
        ("not_a_model", {}, "should return a keras.Model, not NoneType"),
        ("plane", {}, r"on_worker has no plane. Did you mean plain\?"),
        ("plain", {"depth": 3}, r"a function of \(input_shape, num_classes, depth\).*argument 'depth'"),
    ],
)
def test_a_fault_in_a_users_model_is_named(on_one, model, options, message):
    with pytest.raises(InputError, match=message):
        on_one(model, options)
