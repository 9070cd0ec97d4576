"""The hardware does not change the answer."""

import functools
import sys

import pytest

from made_jets import make_jets, prepared_jets, write_jets
from support import prepared, warnings, write_classes
from trainer import AUGMENT, RESNET, Trainer, largest_difference
from trainshed.engines.planning import warn_about_devices
from trainshed.errors import InputError, RunError
from trainshed.workers.strategies import StrategySettings

STRATEGIES = {
    "mirrored": StrategySettings(name="mirrored", devices=4),
    "central_storage": StrategySettings(name="central_storage", devices=4),
    "multi_worker": StrategySettings(name="multi_worker", devices=2),
}
# Of 17 training rows, batches of 8 leave fewer rows than replicas and batches of 12 leave uneven shares.
JOBS = {
    "adamw, augmented": {"model": "plain", "augment": AUGMENT, "class_weights": [1, 2, 3]},
    "batch norm on uneven shares": {"model": "normalised", "optimizer": "sgd", "batch_size": 12},
    "batch norm on one row": {"model": "normalised", "optimizer": "sgd"},
    "penalties": {"model": "penalised", "optimizer": "adam", "batch_size": 12},
    "overflow": {"model": "steep", "optimizer": "sgd", "precision": "mixed_float16"},
    "muon": {
        "model": RESNET[0],
        "options": RESNET[1] | {"stem": "whitening"},
        "optimizer": "muon",
        "batch_size": 12,
    },
    "resnet": {"model": RESNET[0], "options": RESNET[1], "optimizer": "sgd"},
}


@pytest.fixture(scope="module")
def trainer(tmp_path_factory, slow_setup):
    root = tmp_path_factory.mktemp("strategies")
    for split, each in (("train", 6), ("val", 3), ("test", 1)):
        write_classes(root / "photos" / split, each, first_seed=100 * each)
    (root / "photos/train/blue/600.png").unlink()
    with Trainer(prepared(root / "photos", root), tmp_path_factory) as trainer:
        yield trainer


@pytest.fixture(scope="module")
def on_one(trainer, tmp_path_factory):
    with Trainer(trainer.dataset, tmp_path_factory) as train:
        yield functools.cache(lambda job: train(**JOBS[job]))


@pytest.fixture(scope="module", params=STRATEGIES)
def distributed(request, trainer):
    trainer.strategy = STRATEGIES[request.param]
    return trainer


def assert_alike(one, other, within=1e-5):
    assert largest_difference(one, other) < within
    assert one["curves"]["train_loss"][1] < one["curves"]["train_loss"][0]
    for name, values in one["curves"].items():
        assert other["curves"][name] == pytest.approx(values, abs=within)


def test_each_device_multiplies_and_each_copy_of_a_variable_gets_every_update(distributed):
    devices = distributed.devices()
    by_worker = distributed.group().call_each(
        "trainshed.engines.keras.diagnostics:verify_devices", devices=devices
    )
    rows = [
        (row["replica"], row["product on"], row["variable on"], row["variable"])
        for w in by_worker
        for row in w
    ]
    assert (
        rows
        == {
            "mirrored": [(n, f"CPU:{n}", f"CPU:{n}", 10) for n in range(4)],
            "central_storage": [(n, f"CPU:{n}", "CPU:0", 10) for n in range(4)],
            "multi_worker": [(n, "CPU:0", "CPU:0", 3) for n in range(2)],
        }[devices.strategy]
    )


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can confine a socket that is already bound")
def test_no_other_machine_can_reach_local_workers(distributed):
    distributed.group().call(
        "trainshed.engines.keras.diagnostics:verify_devices", devices=distributed.devices()
    )
    expected = [[b"lo\0"]] * 2 if distributed.strategy.name == "multi_worker" else [[]]
    assert distributed.group().call_each("on_worker:interfaces_listened_on") == expected


@pytest.mark.parametrize(
    "job", ["adamw, augmented", "batch norm on uneven shares", "batch norm on one row", "muon"]
)
def test_the_weights_and_metrics_are_one_devices(on_one, distributed, job):
    assert_alike(on_one(job), distributed(**JOBS[job]))


def test_so_they_are_with_accumulation_penalties_and_sparse_gradients(on_one, distributed):
    assert_alike(on_one("penalties"), distributed(**JOBS["penalties"], micro_batch_size=2))


@pytest.fixture(scope="module")
def helper_on_one(tmp_path_factory):
    with Trainer(None, tmp_path_factory) as train:
        return train.with_the_helper()


def test_so_they_are_inside_a_users_fit_which_refuses_a_loss_that_cannot_be_shared(
    helper_on_one, distributed
):
    assert_alike(helper_on_one, distributed.with_the_helper())
    if distributed.strategy.name == "mirrored":
        with pytest.raises(InputError, match="neither a value for each example nor their mean"):
            distributed.with_the_helper(loss="summed")


def test_an_overflow_on_any_replica_makes_all_of_them_skip_the_update(on_one, distributed):
    assert on_one("overflow")["curves"]["lr"][-1] > 0  # The schedule has not reached its end.
    assert_alike(on_one("overflow"), distributed(**JOBS["overflow"]), within=1e-3)


@pytest.fixture(scope="module")
def jets(tmp_path_factory):
    """Weighed jets, the last batch of one, and what one device makes of them."""
    root, (padded, labels) = tmp_path_factory.mktemp("jets"), make_jets(40)
    padded[3] = 0
    source = write_jets(root / "jets.npz", X=padded, y=labels, w=1 + padded[:, 0, 0])
    dataset = prepared_jets(source, root, train_limit=17, val_share=0.2)
    with Trainer(None, tmp_path_factory) as train:
        return dataset, train.on_jets(dataset, class_weights="balanced")


def test_so_they_are_for_a_particle_flow_network(jets, distributed):
    dataset, on_one = jets
    assert_alike(on_one, distributed.on_jets(dataset, class_weights="balanced"))


@pytest.fixture(scope="module")
def generator_on_one(trainer, tmp_path_factory):
    with Trainer(trainer.dataset, tmp_path_factory) as train:
        return train.on_generator()


def test_so_they_are_for_a_generator_that_averages_its_weights_and_is_resumed(
    generator_on_one, distributed, tmp_path
):
    assert distributed.on_generator(tmp_path, stop_after=4, checkpoint_seconds=0) is None
    resumed = distributed.on_generator(tmp_path)
    assert resumed["resumed_from_step"] == 4
    assert_alike(generator_on_one, resumed)


def test_a_job_with_dropout_resumes_exactly(distributed, tmp_path):
    job = {"model": "dropping", "checkpoint_seconds": 0}
    assert distributed(**job, checkpoints=tmp_path, stop_after=4) is None
    resumed = distributed(**job, checkpoints=tmp_path)
    assert resumed["resumed_from_step"] == 4
    assert largest_difference(distributed(**job), resumed) == 0


def test_the_resnet_is_the_same_under_another_all_reduce(on_one, trainer):
    trainer.strategy = StrategySettings(devices=2, all_reduce="hierarchical_copy")
    assert_alike(on_one("resnet"), trainer(**JOBS["resnet"]))


def test_an_odd_number_of_devices_drops_no_gradient(on_one, trainer, heard):
    trainer.strategy = StrategySettings(devices=3, all_reduce="hierarchical_copy")
    warn_about_devices(trainer.strategy, trainer.devices())
    assert "needs an even number of devices, so these 3 use reduction_to_one_device" in warnings(heard)
    assert_alike(on_one("penalties"), trainer(**JOBS["penalties"]))


def test_the_proof_finds_a_reduction_that_drops_a_gradient(trainer):
    trainer.strategy = StrategySettings(devices=3)
    devices = trainer.devices().model_copy(update={"all_reduce": "hierarchical_copy"})
    with pytest.raises(RunError, match="holds 3 and should hold 6"):
        trainer.workers.on(devices).call(
            "trainshed.engines.keras.diagnostics:verify_devices", devices=devices
        )
