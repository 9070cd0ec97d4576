"""The UNet against its twin in Flax, and checkpoints that fit it less well."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from support import REPOSITORY, command, prepared, ran, write_photos
from trainer import Trainer
from trainshed.config.loading import load_config
from trainshed.errors import InputError
from trainshed.problems.generation.unet_settings import RANKS
from trainshed.runtime.resolution import resolve_pretrained
from trainshed.weights.opening import open_weights


@pytest.fixture(scope="module")
def twins(tmp_path_factory, slow_setup):
    root = tmp_path_factory.mktemp("twins")
    script = [sys.executable, REPOSITORY / "tests/helpers" / "flax_twin.py", root]
    subprocess.run(script, env=os.environ | {"JAX_PLATFORMS": "cpu"}, check=True)
    return root


@pytest.fixture(scope="module")
def build(twins, tmp_path_factory):
    def built(*overrides, inputs=None):
        config = load_config("train/unet", overrides)
        return trainer.group().call(
            "on_generator:built",
            dataset=trainer.dataset,
            model=resolve_pretrained(config.model, config.data),
            settings=config.train,
            inputs=inputs,
        )

    with Trainer(prepared(write_photos(twins / "photos"), twins), tmp_path_factory) as trainer:
        yield built


@pytest.fixture(scope="module")
def weights(twins):
    opened = open_weights(twins / "as_ours")
    return {name.removesuffix(".value"): opened.read(name) for name in opened.arrays}


@pytest.fixture
def saved(tmp_path):
    def save(arrays):
        save_file(arrays, tmp_path / "unet.safetensors")
        return f"model.pretrained={tmp_path / 'unet.safetensors'}"

    return save


def test_the_keras_model_has_the_83_names_and_the_shapes_of_the_flax_one(build, weights):
    sizes = "model.widths=[4,16,24]", "model.class_width=6", "model.cond_widths=[10,7]"
    parameters, _ = build(*sizes)
    assert len(parameters) == 83
    assert {name: value.ndim for name, value in parameters.items()} == RANKS
    assert {name: value.shape for name, value in parameters.items()} == {
        name: value.shape for name, value in weights.items()
    }


@pytest.mark.parametrize("twin", ["as_ours", "other_way"])
def test_it_answers_as_the_twin_does_with_nothing_set_but_the_folder(twins, build, twin):
    *inputs, theirs = np.load(twins / f"{twin}.npz").values()
    _, ours = build(f"model.pretrained={twins / twin}", inputs=inputs)
    assert theirs.std() > 0.3
    assert np.abs(ours - theirs).max() < 1e-4


def test_a_network_whose_time_runs_backwards_is_turned_round(twins, build):
    images, times, labels, theirs = np.load(twins / "as_ours.npz").values()
    inputs = [images[:1], 1 - times[:1], labels[:1]]
    _, ours = build(f"model.pretrained={twins / 'as_ours/1/state'}", "train.noise_at=1", inputs=inputs)
    assert np.abs(ours + theirs[:1]).max() < 1e-4


def test_the_shapes_win_over_an_override_and_the_rest_of_the_checkpoint_is_mentioned(twins):
    config = load_config("train/unet", [f"model.pretrained={twins / 'other_way/1'}", "model.widths=[8,8,8]"])
    assert config.redacted()["model"]["widths"] == [6, 12, 20]
    beside, overruled = config.warnings
    assert "from its subtree model, and its 2 other array(s) are not" in beside
    assert overruled.startswith("model.widths is [6, 12, 20] in model.pretrained")


def test_missing_and_surplus_names_are_listed(weights, saved):
    more = weights | {"attention.kernel": np.zeros(2), "attention.bias": np.zeros(2)}
    (warning,) = load_config("train/unet", [saved(more)]).warnings
    assert warning.endswith("2 surplus name(s), which are not read: attention.bias, attention.kernel.")
    fewer = {name: value for name, value in more.items() if not name.startswith("out_gn")}
    with pytest.raises(
        InputError, match=r"lacks 2 .*: out_gn.scale, out_gn.bias\..*surplus: attention.bias, "
    ):
        load_config("train/unet", [saved(fewer)])


def test_of_two_copies_one_must_be_chosen(weights, saved, build):
    both = {
        f"{copy}.{name}": factor * value
        for name, value in weights.items()
        for copy, factor in (("ema", 2), ("raw", 1))
    }
    with pytest.raises(InputError, match=r"2 times. Choose one: model.subtree=ema, model.subtree=raw"):
        load_config("train/unet", [saved(both)])
    with pytest.raises(InputError, match="Did you mean ema"):
        load_config("train/unet", [saved(both), "model.subtree=emma"])
    parameters, _ = build(saved(both), "model.subtree=ema")
    assert all(np.array_equal(value, 2 * weights[name]) for name, value in parameters.items())


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"out_conv.kernel": np.zeros((3, 3))}, r"out_conv.kernel has the shape \(3, 3\), and should have 4"),
        ({"down3_block1.gn2.bias": np.zeros(5)}, r"gn2.bias is \(5,\) and should be \(24,\)"),
        ({"out_gn.bias": np.full(4, np.nan)}, "out_gn.bias holds NaN"),
        ({"out_conv.bias": np.zeros(1)}, "Set data.channels=1"),
    ],
)
def test_a_checkpoint_that_is_built_otherwise_is_refused(weights, saved, build, changed, message):
    with pytest.raises(InputError, match=message):
        build(saved(weights | changed))


def test_other_classes_get_a_new_embedding_and_keep_the_rest(weights, saved, build):
    parameters, _ = build(saved(weights | {"class_emb.embedding": np.zeros((11, 6))}))
    assert parameters["class_emb.embedding"].shape == (4, 6)
    assert parameters["class_emb.embedding"].std() > 0.3
    assert np.array_equal(parameters["up1_transpose.kernel"], weights["up1_transpose.kernel"])


def test_a_manifest_another_model_and_an_optimizer_alone_are_refused(twins, weights, saved):
    with pytest.raises(InputError, match="holds names and no weights"):
        load_config("train/unet", [f"model.pretrained={twins / 'as_ours/1/state/_sharding'}"])
    with pytest.raises(InputError, match=r"is another model: .* It has linear\.kernel\."):
        load_config("train/unet", [saved({"linear.kernel": np.zeros(2)})])
    with pytest.raises(InputError, match=r"moments \(opt_state\.0\.mu\), and no weights"):
        load_config("train/unet", [saved({f"opt_state.0.mu.{name}": weights[name] for name in weights})])


def test_a_run_starts_from_orbax_and_is_keyed_by_its_content(twins, project, tmp_path, capsys):
    def run(folder, **options):
        data = "data.image_size=8", "data.channels=3", f"model.pretrained={folder}"
        return project.run(*data, "train.epochs=0", "evaluate.steps=1", recipe="train/unet", **options)

    summary = run(twins / "other_way")
    assert summary["model"]["version"] == 1
    assert any("evaluate.guidance is taken as 1" in warning for warning in summary["warnings"])
    listed = json.loads(command(capsys, "inspect", "unet/1", "--json").stdout)["arrays"]
    assert {array["name"] for array in listed} == {f"unet.{name}" for name in RANKS}
    moved = shutil.copytree(twins / "other_way", tmp_path / "moved")
    assert ran(run(moved, dry_run=True)) == []
    shutil.copytree(twins / "as_ours" / "1", moved / "2")
    assert ran(run(moved, dry_run=True))[0] == "train"
