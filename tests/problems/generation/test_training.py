"""The objective, its baseline, and the average of the weights."""

import numpy as np
import pytest

from support import prepared, write_photos
from trainer import Trainer, largest_difference
from trainshed.data.prepared import PixelSplit
from trainshed.problems.generation.flow_matching import (
    Baseline,
    evaluation_points,
    mean_squared_errors,
    scale_pixels,
)
from trainshed.problems.generation.settings import Train
from trainshed.settings import ModelSettings


@pytest.fixture(scope="module")
def trainer(tmp_path_factory, slow_setup):
    root = tmp_path_factory.mktemp("generation")
    with Trainer(prepared(write_photos(root / "photos"), root, val_share=0.2), tmp_path_factory) as trainer:
        yield trainer


def batches(trainer, *asked, **settings):
    model = ModelSettings(target="on_generator.small", options={})
    arguments = {"dataset": trainer.dataset, "model": model, "settings": Train(**settings)}
    return trainer.group().call("on_generator:batches", asked=asked, **arguments)


def made_up(count, first=0):
    pixels = np.random.default_rng(0).normal(150, 35, (count, 4, 4, 1)).clip(0, 255).astype(np.uint8)
    names = [f"{row:064x}" for row in range(first, first + count)]
    return PixelSplit(pixels, np.zeros(count, np.int64), names, names, names)


def test_a_point_lies_on_the_line_from_its_noise_to_its_image():
    split = made_up(500)
    noisy, times, _, velocities = evaluation_points(split, np.arange(500))
    along = times[:, None, None, None]
    assert noisy + (1 - along) * velocities == pytest.approx(scale_pixels(split.pixels[:]), abs=1e-5)
    noise = noisy - along * velocities
    assert (noise.mean(), noise.std(), times.mean()) == pytest.approx((0, 1, 0.5), abs=0.04)


def test_held_out_noise_follows_the_images_content_and_not_its_place():
    early, late = (
        evaluation_points(made_up(9), np.array([5, 6])),
        evaluation_points(made_up(9, first=5), np.array([1])),
    )
    assert early.times[1] == late.times[0] != early.times[0]


@pytest.mark.slow
def test_on_gaussian_pixels_the_baseline_has_the_least_possible_loss():
    split = made_up(4000)
    asked = evaluation_points(split, np.arange(4000))
    loss = mean_squared_errors(Baseline(split).velocity(*asked[:3]), asked).mean()
    assert loss == pytest.approx(scale_pixels(split.pixels[:]).std() * np.pi / 2, rel=0.03)


def test_training_noise_follows_the_seed_the_epoch_and_the_row(trainer):
    rows = np.arange(6)
    whole, part, later, reseeded = batches(
        trainer, (0, 0, rows), (0, 0, rows[4:]), (0, 1, rows), (1, 0, rows)
    )
    assert all(np.array_equal(all_rows[4:], some) for all_rows, some in zip(whole, part, strict=True))
    assert len({*whole[1], *later[1], *reseeded[1]}) == 18


def test_the_class_is_hidden_as_often_as_asked_and_logit_normal_times_favour_the_middle(trainer):
    asked = [(0, epoch, np.arange(30)) for epoch in range(30)]
    found = batches(trainer, *asked, label_dropout=0.3, times="logit_normal")
    times, labels = (np.concatenate([batch[part] for batch in found]) for part in (1, 2))
    assert np.mean(labels == 3) == pytest.approx(0.3, abs=0.05)
    assert np.mean(abs(times - 0.5) < 0.25) == pytest.approx(0.73, abs=0.05)


def test_the_average_is_validated_and_kept_and_does_not_disturb_the_training(trainer):
    job = {"batch_size": 64, "schedule": "constant", "lr": 0.1}  # One step an epoch.
    start, first, second = (trainer.on_generator(epochs=n, average_decay=0, **job) for n in (0, 1, 2))
    averaged = trainer.on_generator(epochs=2, average_decay=0.15, patience=5, **job)
    # The first step's decay is the warm-up's 1/10, and the second's is the setting, which is below 2/11.
    expected = [
        0.15 * (0.1 * a + 0.9 * b) + 0.85 * c
        for a, b, c in zip(start["weights"], first["weights"], second["weights"], strict=True)
    ]
    assert largest_difference(averaged, {"weights": expected}) < 1e-6 < largest_difference(averaged, second)
    assert averaged["curves"]["train_loss"] == second["curves"]["train_loss"]
    assert averaged["curves"]["val_loss"][-1] == pytest.approx(averaged["val_loss"], abs=1e-5)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_its_layers_train_in_half_precision(trainer, precision):
    mean_squared_errors = trainer.on_generator(precision=precision)["curves"]["train_loss"]
    assert mean_squared_errors[1] < mean_squared_errors[0]
