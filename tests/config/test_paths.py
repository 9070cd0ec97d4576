import random
import shlex
from pathlib import Path

import pytest

from support import write_files
from trainshed import InputError
from trainshed.config.composition import compose
from trainshed.config.folders import ConfigFolders
from trainshed.config.loading import load_config
from trainshed.config.overrides import PATH_KEYS
from trainshed.formatting import flatten

PIECES = [*"a1 é写=,()[]{}'\"~#?%:*$\\+\n", "${", "${seed}", "${oc.env:HOME}", "null"]
AWKWARD = ["'quoted'", "[a,b]", "${seed}", "a\\${b}", "ends in\\", "range(1,3)", "~no one", "???", "a,b"]


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_whatever_exists_under_the_typed_name_is_meant(tmp_path):
    generator, keys = random.Random(0), sorted(PATH_KEYS)
    invented = ["".join(generator.choices(PIECES, k=generator.randint(2, 7))) for _ in range(31)]
    names = [*AWKWARD, *invented]
    for start in range(0, len(names), len(keys)):  # Several at once, since Hydra is slow.
        typed = dict(zip(keys, names[start:], strict=False))
        for name in typed.values():
            (tmp_path / name).touch()
        overrides = [f"{key}={name}" for key, name in typed.items()]
        composed = flatten(compose("finetune/squad", overrides, ConfigFolders(None)))
        assert {key: Path(composed[key]) for key in typed} == {key: Path(typed[key]) for key in typed}


def test_a_path_that_is_not_there_yet_interpolates_only_settings_and_resolvers(tmp_path, monkeypatch):
    monkeypatch.setenv("PETS", "${pets}")
    config = load_config("train/mnist", ["data.source=${oc.env:PETS}/${seed}/${year}/${", "seed=0"])
    assert config.data.source == f"{tmp_path}/${{pets}}/0/${{year}}/${{"


def test_a_list_needs_no_quotes():
    typed = "data.source=[~/é (1).gz, https://host/b.gz?v=2,'/c,d.gz']"
    expected = [str(Path.home() / "é (1).gz"), "https://host/b.gz?v=2", "/c,d.gz"]
    assert load_config("train/mnist", [typed]).data.source == expected


def test_a_config_folder_and_a_models_own_path_work_as_typed(tmp_path):
    folder = "~my, conf=(é) [1] ${x} #?%41"
    model = "_target_: trainshed.problems.images.models.mlp.mlp\nweights: null\n"
    write_files(tmp_path / folder, {"model/own.yaml": model})
    (tmp_path / "w/a,b").mkdir(parents=True)
    config = load_config("train/digits", ["model=own", "model.weights=w/a,b"], folder)
    assert config.model.options == {"weights": "w/a,b"}
    with pytest.raises(InputError, match="~no one is not a folder"):
        load_config("train/digits", [], "~no one")


@pytest.mark.slow
def test_a_search_sweeps_no_path_and_its_best_command_leads_back_to_it(tmp_path):
    folder = tmp_path / "a,b ${seed}"
    folder.mkdir()
    recipe = "defaults: [images]\nseed: 7\ndata:\n  test_source: /b \\${seed}\n"
    write_files(tmp_path, {"conf/recipe/search/own.yaml": recipe})
    typed = [f"data.source={folder}", "search.recipe=digits", "search.space=null", "seed=0,1"]
    search = load_config("search/own", typed, "conf").search
    assert list(search.space) == ["seed"]
    words = shlex.split(shlex.join(search.train_overrides({"seed": 0})))
    again = load_config("train/digits", words)
    assert (again.seed, again.data.source, again.data.test_source) == (0, str(folder), "/b ${seed}")


def test_a_seed_of_0_wins_over_the_recipes_and_an_ipu_plans(tmp_path):
    write_files(tmp_path, {"plan.json": '{"seed": 5}', "zero.json": '{"seed": 0, "replication_factor": 1}'})
    write_files(tmp_path, {"conf/recipe/finetune/own.yaml": "defaults: [squad]\nseed: 7\n"})
    assert load_config("finetune/own", ["parallel.ipu_config=plan.json", "seed=0"], "conf").seed == 0
    assert load_config("finetune/own", ["parallel.ipu_config=zero.json"], "conf").seed == 0


@pytest.mark.parametrize(
    ("name", "cause"), [("caf\udce9", "is not UTF-8"), ("x" * 7000, "name too long")], ids=["Latin-1", "long"]
)
def test_a_name_that_cannot_be_used_is_refused_before_any_work(name, cause):
    with pytest.raises(InputError, match=cause):
        load_config("train/mnist", [f"data.source={name}"])
