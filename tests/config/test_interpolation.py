"""Hydra's own resolvers, in a config that no Hydra job runs."""

import re
from datetime import date

import hydra
import pytest
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

from support import write_files
from trainshed import InputError
from trainshed.config.composition import model_name
from trainshed.config.loading import load_config

RECIPE = """\
defaults: [digits]
data:
  source: ${oc.env:UNSET_FOLDER,${hydra:runtime.cwd}}/data
register:
  name: ${hydra:job.name}-${hydra:runtime.choices.model}-${now:%Y-%f}
"""


@pytest.fixture
def conf(tmp_path, monkeypatch):
    (here := tmp_path / "a, ${b} é").mkdir()
    monkeypatch.chdir(here)
    write_files(tmp_path, {"recipe/train/own.yaml": RECIPE})
    return tmp_path


def test_a_recipe_reads_the_folder_its_choices_and_the_time(conf):
    config, name = load_config("train/own", ["model=mlp"], conf), rf"own-mlp-{date.today().year}-\d+"
    assert config.data.source == f"{conf}/a, ${{b}} é/data"
    assert re.fullmatch(name, config.register.name)
    assert re.fullmatch(name, model_name("train/own", ["model=mlp"], str(conf)))


def test_all_trials_of_a_search_read_the_same(conf):
    trials = load_config("search/images", ["search.recipe=own"], conf).search.checked
    [(source, name)] = {(each.data.source, each.register.name) for each in trials}
    assert source == f"{conf}/a, ${{b}} é/data" and name.startswith("own-convnet-")


@pytest.mark.parametrize("key", ["runtime.output_dir", "job.num", "runtime.cdw"])
def test_a_key_that_needs_a_hydra_job_is_refused_with_those_that_do_not(key):
    with pytest.raises(InputError, match=rf"hydra:{key}}} has no value.* runtime\.cwd"):
        load_config("train/digits", [f"data.source=${{hydra:{key}}}"])


def test_a_calling_program_keeps_its_own_hydra_config(conf, monkeypatch):
    monkeypatch.setattr(HydraConfig.instance(), "cfg", None)
    with hydra.initialize_config_dir(str(conf), job_name="caller", version_base="1.3"):
        HydraConfig.instance().set_config(hydra.compose(return_hydra_config=True))
        assert load_config("train/own", [], conf).register.name.startswith("own-")
        assert OmegaConf.create({"name": "${hydra:job.name}"}).name == "caller"


def test_a_search_that_chooses_a_model_again_is_told_to_override_it(tmp_path):
    recipe = "defaults: [/model: mlp]\nsearch: {recipe: digits, space: {train.lr: [0.1, 0.2]}}\n"
    write_files(tmp_path, {"recipe/search/own.yaml": recipe})
    with pytest.raises(InputError, match=r"own model, and so does train/digits.*`override /model: NAME`"):
        load_config("search/own", [], tmp_path)
