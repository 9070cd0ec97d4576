import random
import re
from pathlib import Path

import pytest

from support import PROJECT_FILES, write_files
from trainshed import InputError
from trainshed.config.folders import ConfigFolders
from trainshed.config.loading import load_config

RECIPES = [recipe for recipe in ConfigFolders(None).recipes() if recipe.startswith("train/")]


@pytest.fixture
def conf(tmp_path):
    write_files(tmp_path, PROJECT_FILES)
    return tmp_path / "conf"


@pytest.mark.parametrize(
    "recipe", sorted(set(RECIPES) - {"train/jets", "train/table", "train/text", "train/unet"})
)
@pytest.mark.parametrize("model", ["mlp", "convnet", "resnet"])
def test_every_classifier_of_images_takes_every_such_model(recipe, model):
    config = load_config(recipe, [f"model={model}", "data.source=photos"])
    assert config.model.target.endswith(f".{model}")
    assert f"train/{config.register.name}" == recipe


def test_the_mlp_recipe_is_the_known_one():
    config = load_config("train/imagenette-mlp")
    train = config.train
    assert (config.data.image_size, config.model.options) == (128, {"hidden": [128, 64]})
    assert (train.optimizer, train.lr, train.schedule, train.batch_size, train.epochs) == (
        "adam",
        1e-3,
        "constant",
        256,
        6,
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("train.learning_rate=1", "train.learning_rate is not a setting. Did you mean train.lr?"),
        ("train.augment.flp=true", "Did you mean train.augment.flip?"),
        ("trian.lr=1", "trian is not a setting. Did you mean train?"),
        ("epochs=1", "epochs is not a setting. Did you mean train.epochs?"),
        ("train.zzz=1", "Choose from: train.augment, train.batch_size"),
        ("model.width=3", "model.width is not a setting of this model. Did you mean model.widths?"),
        ("+model.depth=3", "model.depth is not a setting."),
        ("model=mpl", "There is no model=mpl. Did you mean mlp?"),
        ("strategy=mirror", "Did you mean mirrored?"),
        ("train.epochs=many", "train.epochs=many: should be a valid integer"),
        ("train.epochs=true", "train.epochs=true: should not be true or false."),
        ("train.epochs=-1", "train.epochs=-1: should be greater than or equal to 0."),
        ("train.lr=nan", "train.lr=NaN: should be a finite number."),
        ("train.optimizer=adamax", "should be 'adam', 'adamw', 'muon' or 'sgd'."),
        ("model.dropout=1.5", "model.dropout=1.5: should be less than 1."),
        ("seed=-1", "seed=-1: should be greater"),
        ("train.augment=true", "It holds train.augment.flip, train.augment.shift."),
        ("train.augment=3", "It holds train.augment.flip, train.augment.shift."),
        ("model=tiny", "Your own would be DIR/model/tiny.yaml, with --config-dir DIR."),
        ("model._schema_=nowhere.Schema", "model._schema_=nowhere.Schema cannot be loaded"),
        ("train=3", "train is a group of settings"),
        ("train.lr=0.1,0.2", "names several values"),
        ("train.lr", "is not an override. Write KEY=VALUE"),
        ("train.lr=${nowhere}", "nowhere"),
        ("data.source=", "should name a folder, a file or a URL"),
        ("data.source=ftp://bucket/photos", "ftp:// is not supported"),
        ("~data.source", "data.source must be set."),
        ("data.sha256=abc", "64 hexadecimal digits"),
        ("data.group_by=(", "should be a regular expression"),
        ("data.val_share=0.5 data.test_share=0.5", "leave nothing to train on"),
        ("data.problem=nowhere", "there is no such module"),
        ("register.name=a/b", "register.name=a/b: should be letters"),
        ("model._target_=nowhere.build", "there is no module nowhere"),
        ("strategy=one_device strategy.devices=2", "Set strategy=mirrored"),
        (
            "strategy.devices=4 train.batch_size=6",
            "train.batch_size=6 cannot be split over 4 devices. Use 4 or 8, or set strategy.devices=2 or 3.",
        ),
    ],
)
def test_a_wrong_key_type_or_range_is_refused_by_name(overrides, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_config("train/digits", overrides.split())


@pytest.mark.parametrize("typed", ["train/digit", "digits"])
def test_an_unknown_recipe_names_the_nearest(typed):
    with pytest.raises(InputError, match=r"Did you mean train/digits\?"):
        load_config(typed)


def test_asking_for_several_devices_is_enough_to_mirror():
    assert load_config("train/digits").strategy.name == "one_device"
    assert load_config("train/digits", ["strategy.devices=4"]).strategy.name == "mirrored"


def test_the_official_checksum_goes_with_the_official_address():
    assert load_config("train/imagenette").data.locations()["source"][0].sha256.startswith("64d0c485")
    assert (
        load_config("train/imagenette", ["data.source=copy.tgz"]).data.locations()["source"][0].sha256 is None
    )


@pytest.mark.slow
def test_a_path_works_as_typed():
    generator = random.Random(0)
    invented = ["x" + "".join(generator.choices("a1 é=,()[]{}'\"~#:*\\+", k=8)) for _ in range(8)]
    for name in ["2024", "true", "1e3", "a,b", "[old] photos", "it's (new)", "写真", *invented]:
        assert load_config("train/mnist", [f"data.source={name}"]).data.source == str(Path.cwd() / name)


def test_a_home_path_a_quoted_path_and_a_list_are_understood():
    def source(text):
        return load_config("train/digits", [f"data.source={text}"]).data.source

    assert source("~/photos") == str(Path.home() / "photos")
    assert source("'/my photos'") == source("file:///my%20photos") == "/my photos"
    assert source("[/a.gz,/b.gz]") == ["/a.gz", "/b.gz"]


def test_a_users_file_wins_over_the_packaged_one_of_its_name(conf):
    write_files(conf, {"model/convnet.yaml": "_target_: own_model.build\nwidth: 3\n"})
    assert load_config("train/digits", [], conf).model.options == {"width": 3}


def test_a_users_recipe_can_extend_a_packaged_one(conf):
    recipe = "# @package _global_\ndefaults:\n  - digits\n  - override /model: own\ntrain: {epochs: 2}\n"
    write_files(conf, {"recipe/train/quick.yaml": recipe})
    config = load_config("train/quick", [], conf)
    assert (config.train.epochs, config.train.batch_size, config.model.options) == (2, 32, {"width": 8})
    assert config.register.name == "quick"


@pytest.mark.parametrize("encode", [lambda text: "\ufeff" + text, lambda text: text.replace("\n", "\r\n")])
def test_a_recipe_saved_on_windows_reads_the_same(conf, encode):
    clean = load_config("train/colours", ["data.source=x"], conf)
    write_files(conf.parent, {name: encode(text) for name, text in PROJECT_FILES.items()})
    assert load_config("train/colours", ["data.source=x"], conf) == clean


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ("# @package _global_\ndefaults:\n  - /model: mpl\n", r"asks for model: mpl.*Did you mean mlp\?"),
        ("# @package _global_\ntrain: {epochs: 1\n", r"mine\.yaml.*line \d"),
        ("# @package _global_\ndefaults:\n  - /data: digits\n", "model._target_ must name the function"),
        ("defaults:\n  - model: mlp\n", "Write `/model: mlp`, with the slash"),
    ],
)
def test_a_faulty_recipe_is_explained(conf, recipe, message):
    write_files(conf, {"recipe/train/mine.yaml": recipe})
    with pytest.raises(InputError, match=message):
        load_config("train/mine", [], conf)


def test_numbers_as_text_and_empty_headings_read_as_they_are_meant(conf, monkeypatch):
    monkeypatch.setenv("EPOCHS", "7")
    recipe = """
defaults: [mnist]
data: {image_size: "16", class_titles: {0: T-shirt}}
train:
  epochs: ${oc.env:EPOCHS}
  augment:
strategy:
register: {name: 2024}
"""
    write_files(conf, {"recipe/train/mine.yaml": recipe})
    config = load_config("train/mine", [], conf)
    assert (config.data.image_size, config.data.class_titles) == (16, {"0": "T-shirt"})
    assert (config.train.epochs, config.train.augment.flip, config.register.name) == (7, False, "2024")


def test_a_users_schema_is_found_where_their_model_is(conf):
    schema = "import pydantic\nclass Own(pydantic.BaseModel):\n    width: pydantic.PositiveInt\n"
    model = "_target_: own_model.build\n_schema_: own_schema.Own\nwidth: 0\n"
    write_files(conf.parent, {"own_schema.py": schema, "conf/model/own.yaml": model})
    with pytest.raises(InputError, match=r"model\.width=0: should be greater than 0"):
        load_config("train/digits", ["model=own"], conf)


def test_an_override_does_not_hide_a_section_that_is_only_text(tmp_path):
    write_files(tmp_path, {"recipe/train/own.yaml": "defaults: [digits]\ntrain:\n  epochs:\xa03\n"})
    with pytest.raises(InputError, match=r"train should hold settings, but is the text 'epochs:.xa03'"):
        load_config("train/own", ["train.lr=0.1"], tmp_path)


def test_the_towers_benchmark_points_to_the_one_that_takes_a_recipe():
    with pytest.raises(InputError, match=r"chooses its own model.* benchmark/strategies takes any recipe"):
        load_config("benchmark/towers", ["benchmark.recipe=digits"])


def test_a_missing_config_folder_is_an_error(tmp_path):
    with pytest.raises(InputError, match="is not a folder"):
        load_config("train/digits", [], tmp_path / "absent")
