import json
import re
import shutil
from contextlib import closing

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from forking import forked_workers
from support import PROJECT_FILES, prepared, ran, write_files, write_image, write_photos
from trainer import Trainer
from trainshed import InputError
from trainshed.config.loading import load_config
from trainshed.problems.images.settings import Train
from trainshed.runtime.resolution import resolve_pretrained
from trainshed.workers.group import Workers
from trainshed.workers.strategies import StrategySettings

KINDS = [(layout, bottleneck) for layout in ("timm", "transformers") for bottleneck in (False, True)]
SMALLEST = "transformers", False
# An even side is where Keras's padding differs from PyTorch's, and this one turns odd on the way down.
IMAGES = np.random.default_rng(0).integers(0, 256, (3, 44, 44, 3), np.uint8)


@pytest.fixture(scope="module")
def made(tmp_path_factory, slow_setup):
    """For each kind its folder, PyTorch's logits, and the last layer."""
    root, made = tmp_path_factory.mktemp("resnets"), {}
    with forked_workers("torch"), closing(Workers(root / "worker.log")) as workers:
        for layout, bottleneck in KINDS:
            options = {"folder": root / f"{layout}-{bottleneck}", "layout": layout, "bottleneck": bottleneck}
            answers = workers.any().call("torch_resnets:make", images=IMAGES, **options)
            made[layout, bottleneck] = options["folder"], *answers
    return made


@pytest.fixture(scope="module")
def trainer(tmp_path_factory, slow_setup):
    root = tmp_path_factory.mktemp("photos")
    with Trainer(prepared(write_photos(root / "photos"), root), tmp_path_factory) as trainer:
        yield trainer


@pytest.fixture
def checkpoint(made, tmp_path):
    return shutil.copytree(made[SMALLEST][0], tmp_path / "checkpoint")


def start_from(folder, *overrides):
    config = load_config("train/images", ["data.source=photos", f"model.pretrained={folder}", *overrides])
    return resolve_pretrained(config.model, config.data)


def features(trainer, folder, images=IMAGES):
    return trainer.group().call("keras_resnets:features", model=start_from(folder), images=images)


@pytest.mark.parametrize(("layout", "bottleneck"), KINDS)
def test_keras_gives_the_logits_of_the_same_weights_in_pytorch(made, trainer, layout, bottleneck):
    folder, logits, kernel, bias = made[layout, bottleneck]
    assert np.ptp(logits, axis=0).min() > 1e-3  # They do follow from the image.
    assert features(trainer, folder) @ kernel + bias == pytest.approx(logits, rel=1e-5, abs=1e-5)


def test_a_grey_image_counts_as_three_equal_colours(trainer, checkpoint):
    grey = IMAGES[..., :1]
    assert features(trainer, checkpoint, grey) == pytest.approx(
        features(trainer, checkpoint, grey.repeat(3, axis=-1)), abs=1e-6
    )


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "bert"}, "is a bert. Give a plain ResNet, such as timm/resnet18.a1_in1k"),
        ({"architecture": "resnet50d"}, "is a resnet50d."),
        ({"num_channels": 3}, "names no network"),
        ({"architecture": "resnet18", "model_args": {"stem_width": 32}}, "has model_args="),
        ({"model_type": "resnet", "depths": "deep"}, 'has depths="deep"'),
    ],
)
def test_another_network_is_refused_by_its_config(checkpoint, config, message):
    (checkpoint / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=re.escape(message)):
        start_from(checkpoint)


@pytest.mark.parametrize(
    "config", [{"model_type": "vit"}, {"hidden_act": "gelu"}, {"downsample_in_first_stage": True}]
)
def test_an_encoder_that_keras_cannot_rebuild_goes_to_pytorch(checkpoint, config):
    assert start_from(checkpoint).framework == "keras"
    file = checkpoint / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | config))
    assert start_from(checkpoint).framework == "torch"


def test_a_bare_networks_name_points_to_its_weights():
    with pytest.raises(InputError, match=r"try timm/resnet50\.a1_in1k"):
        start_from("ResNet-50")


def test_a_folder_with_no_checkpoint_points_to_the_one_inside(checkpoint):
    with pytest.raises(InputError, match=f"lacks config.json.*Did you mean {checkpoint}"):
        start_from(checkpoint.parent)


STEM = "resnet.embedder.embedder.convolution.weight"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda tensors: tensors.pop(STEM), "lacks the tensor that timm calls conv1.weight"),
        (lambda tensors: tensors.update({STEM: np.zeros((8, 3, 3, 3))}), r"shape \(8, 3, 3, 3\), not \(any"),
        (lambda tensors: tensors.update({"se.weight": np.zeros(3)}), "has no place for: se.weight"),
    ],
)
def test_weights_of_another_make_are_refused(trainer, checkpoint, spoil, message):
    tensors = load_file(checkpoint / "model.safetensors")
    spoil(tensors)
    save_file(tensors, checkpoint / "other")
    (checkpoint / "other").replace(checkpoint / "model.safetensors")
    with pytest.raises(InputError, match=message):
        features(trainer, checkpoint)


def test_cut_or_pickled_weights_are_refused(trainer, checkpoint):
    file = checkpoint / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-5])
    with pytest.raises(InputError, match="its weights are damaged"):
        features(trainer, checkpoint)
    file.rename(checkpoint / "pytorch_model.bin")
    with pytest.raises(InputError, match=r"has no model\.safetensors"):
        features(trainer, checkpoint)


def test_settings_that_a_frozen_backbone_does_not_read_are_warned_of():
    changed = ["data.source=photos", "train.augment.flip=true", "model.backbone_lr_share=0.5"]
    warnings = load_config("train/images", changed).warnings
    assert [re.search(r"(train|model)\.\w+", text)[0] for text in warnings] == [
        "model.backbone_lr_share",
        "train.augment",
    ]
    assert not load_config("train/images", [*changed, "model.frozen=false"]).warnings


@pytest.mark.slow
def test_backbones_can_be_an_axis_unless_a_folder_has_that_name(tmp_path, monkeypatch):
    def backbones():
        search = ["search.recipe=train/images", "search.space=null", "data.source=photos"]
        config = load_config("search/images", [*search, "model.pretrained=a/x,b/y@v1"])
        return [trial.model.backbone.pretrained for trial in config.search.checked]

    monkeypatch.chdir(tmp_path)
    assert backbones() == ["a/x", "b/y@v1"]
    (tmp_path / "a/x,b/y@v1").mkdir(parents=True)
    assert backbones() == ["a/x,b/y@v1"]


def test_an_own_models_option_named_pretrained_is_passed_on(tmp_path):
    own = {"conf/model/own.yaml": "_target_: own_model.build\npretrained: imagenet\n"}
    write_files(tmp_path, PROJECT_FILES | own)
    config = load_config("train/digits", ["model=own"], tmp_path / "conf")
    model = resolve_pretrained(config.model, config.data)
    assert (model.options, model.pretrained) == ({"pretrained": "imagenet"}, None)


def test_fine_tuning_moves_the_backbone_by_its_fraction_on_any_devices(trainer, checkpoint, tmp_path_factory):
    def moves(on):
        return on.group().call(
            "keras_resnets:moves",
            dataset=trainer.dataset,
            devices=on.devices(),
            model=start_from(checkpoint, "model.frozen=false", "model.backbone_lr_share=0.1"),
            settings=Train(epochs=2, batch_size=64, lr=0.01, schedule="constant", patience=None),
            checkpoints=on.new_folder("checkpoints"),
        )

    *backbone, (_, last_kernel), _ = alone = moves(trainer)
    # Adam's step is as long as its rate. The backbone's first has no gradient, and the next is 0.744 of it.
    assert np.abs(last_kernel).max() == pytest.approx(0.02, rel=0.01)
    for name, move in backbone:
        assert np.abs(move).max() == pytest.approx(0.000744 if name == "kernel" else 0, rel=0.01)
    with Trainer(trainer.dataset, tmp_path_factory) as distributed:
        distributed.strategy = StrategySettings(name="mirrored", devices=2)
        # Not the last bias: with classes of one size its first gradient is rounding, which Adam scales up.
        for (_, one), (_, other) in zip(alone[:-1], moves(distributed)[:-1], strict=True):
            assert other == pytest.approx(one, abs=1e-5)


def test_only_new_photos_are_embedded_and_the_gate_compares_the_models(project, checkpoint, capsys):
    settings = [f"model.pretrained={checkpoint}", "data.image_size=12", "train.epochs=4", "train.lr=0.02"]

    def run(*more, **options):
        summary = project.run(*settings, *more, **{"recipe": "train/images", **options})
        return summary, project.mlflow.get_run(summary["mlflow_run_id"]).data.metrics

    first, metrics = run()
    assert (metrics["embedded_pictures"], metrics["test_accuracy"]) == (57, 1)
    said = capsys.readouterr().err
    assert "predicted 0 example(s), took 12 from stored features or outputs, and checked 12" in said
    assert first["model"]["promoted"]

    write_image(project.photos / "train/red/new.png", seed=500)
    rows = [
        f"{file.relative_to(project.photos)},{file.parent.name}" for file in project.photos.rglob("*.png")
    ]
    write_files(project.photos, {"labels.csv": "\n".join(["path,label", *rows])})
    table = f"data.source={project.photos / 'labels.csv'}"
    grown, metrics = run(table)
    assert (metrics["decoded_pictures"], metrics["embedded_pictures"]) == (1, 1)
    assert (metrics["gate_champion_score"], metrics["gate_challenger_score"]) == (1, 1)
    assert (grown["model"]["version"], grown["model"]["promoted"]) == (2, True)

    # A search's only trial is that same model.
    search = ["search.recipe=train/images", "search.space=null"]
    assert ran(run(table, *search, recipe="search/images")[0]) == ["context", "score", "rank"]
