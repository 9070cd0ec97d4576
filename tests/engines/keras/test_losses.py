"""A model is trained on the loss that it was compiled with, or is refused."""

import shutil

import numpy as np
import pytest

from support import prepared, warnings, write_classes
from trainer import Trainer, largest_difference
from trainshed.errors import InputError
from trainshed.events import Note
from trainshed.problems.images.settings import Train
from trainshed.settings import ModelSettings
from trainshed.workers.strategies import StrategySettings

COMPILED = "on_compiled.compiled"


@pytest.fixture(scope="module")
def trainer(tmp_path_factory, slow_setup):
    root = tmp_path_factory.mktemp("compiled")
    for split, each in (("train", 5), ("val", 1), ("test", 1)):
        write_classes(root / "photos" / split, each, first_seed=100 * each + len(split))
    with Trainer(prepared(root / "photos", root), tmp_path_factory) as trainer:
        shutil.copytree(root / "photos", root / "two", ignore=shutil.ignore_patterns("blue"))
        trainer.two_classes = prepared(root / "two", root)
        trainer.strategy = StrategySettings(devices=2)  # Their shares are uneven.
        yield trainer


def assert_trains_as_fit_does(trainer, target, options, loss, one_hot):
    start, ours, theirs, probabilities, outputs = trainer.group().call(
        "on_compiled:ours_and_keras_fit",
        dataset=trainer.two_classes if options.get("outputs") == 1 else trainer.dataset,
        devices=trainer.devices(),
        model=ModelSettings(target=target, options=options),
        settings=Train(epochs=1, batch_size=16, optimizer="sgd", momentum=0, lr=0.01, schedule="constant"),
        checkpoints=trainer.new_folder("checkpoints"),
        loss=loss,
        one_hot=one_hot,
    )
    assert np.abs(theirs[0] - start[0]).max() > 1e-4
    for mine, right in zip(ours, theirs, strict=True):
        assert mine == pytest.approx(right, abs=1e-6)
    assert probabilities.sum(axis=1) == pytest.approx(1, abs=1e-5)
    return probabilities, outputs


@pytest.mark.parametrize(
    ("activation", "loss", "one_hot"),
    [
        ("softmax", "focal", True),
        (None, "smoothed", True),
        (None, "categorical_hinge", True),
        ("softmax", "weighted mean", True),
        ("softmax", "by class number", False),
        ("sigmoid", "binary_crossentropy", True),
    ],
)
def test_the_update_is_that_of_keras_fit(trainer, heard, activation, loss, one_hot):
    options = {"activation": activation, "loss": loss}
    probabilities, outputs = assert_trains_as_fit_does(trainer, COMPILED, options, loss, one_hot)
    assert (probabilities.argmax(axis=1) == outputs.argmax(axis=1)).all()
    assert sum("the model's own loss" in event.text for event in heard if isinstance(event, Note)) == 1


@pytest.mark.parametrize("loss", [None, "binary focal"])
def test_one_sigmoid_is_the_probability_of_the_second_class(trainer, loss):
    options = {"activation": "sigmoid", "loss": loss, "outputs": 1}
    probabilities, outputs = assert_trains_as_fit_does(trainer, COMPILED, options, loss or "bce", False)
    assert probabilities[:, 1:] == pytest.approx(outputs, abs=1e-5)


def test_sigmoids_with_no_loss_get_the_binary_cross_entropy(trainer):
    assert_trains_as_fit_does(trainer, "on_compiled.sigmoid_of_its_own", {}, "binary_crossentropy", True)


def test_label_smoothing_goes_with_the_plain_cross_entropy_only(trainer, heard):
    def smoothed(loss):
        return trainer(COMPILED, {"loss": loss}, epochs=1, label_smoothing=0.2)

    assert largest_difference(smoothed(None), smoothed("sparse_categorical_crossentropy")) == 0
    assert "label_smoothing" not in warnings(heard)
    smoothed("mse")
    assert warnings(heard).count("train.label_smoothing is not read: the model has its own loss") == 1


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (COMPILED, {"loss": "focal"}, "ends in logits, but its loss .* has from_logits=False"),
        (COMPILED, {"loss": "backwards"}, "backwards, which does not fit .* no lower for right answers"),
        (COMPILED, {"loss": "summed"}, "neither a value for each example nor their mean"),
        (COMPILED, {"loss": "two"}, "compiled with 2 losses"),
        ("on_compiled.stepping", {}, "its own train_step"),
    ],
)
def test_a_loss_that_cannot_be_used_is_refused(trainer, target, options, message):
    with pytest.raises(InputError, match=message):
        trainer(target, options)


def test_a_generator_with_another_loss_is_refused(trainer):
    with pytest.raises(InputError, match="compiled with the loss mean_absolute_error, but flow matching"):
        trainer.on_generator(target="on_generator.absolute")
