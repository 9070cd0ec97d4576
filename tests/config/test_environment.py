"""What a setting takes from `${oc.env:...}` is recorded as it was typed."""

import json
import re
import shutil
from urllib.parse import quote

import pytest

from support import command, held_by_prefect, ran, write_files
from trainshed import InputError, credentials
from trainshed.config.loading import load_config
from trainshed.config.overrides import redact_override
from trainshed.credentials import hash_secrets, redact
from trainshed.data.sources import urls
from trainshed.data.sources.fetch import check_paths_exist, location_digest
from trainshed.tracking.versions import Version

SECRET, TYPED = "Zq7xW3kPv9", "${oc.env:SHARE_KEY}"
OWN_MODEL = "_target_: trainshed.problems.images.models.mlp.mlp\nkey: null\nweights: null\nother: null\n"


@pytest.fixture(autouse=True)
def _share_key(monkeypatch):
    monkeypatch.setenv("SHARE_KEY", SECRET)
    monkeypatch.setattr(credentials, "_settings", {})
    monkeypatch.setattr(credentials, "_texts", {})


@pytest.fixture
def conf(tmp_path):
    write_files(tmp_path, {"conf/model/own.yaml": OWN_MODEL})
    return tmp_path / "conf"


@pytest.mark.parametrize("secret", [SECRET, "k9z", "73915824", "Zq7 xW/é&3"])
def test_a_url_is_recorded_as_typed_wherever_the_value_stands(monkeypatch, secret):
    monkeypatch.setenv("SHARE_KEY", secret)
    forms = ["host/s/{}/a.zip", "{}.host/a.zip", "host/{}", "host/a-{}.tar.gz", "host/a.zip?dl=1&k={}"]
    forms += ["me:{}@host/a.zip", "host/a.zip#{}", "host/{}/a.zip#sha256=" + "0" * 64]
    typed = [f"https://{form.format(TYPED)}" for form in forms]
    config = load_config("train/digits", [f"data.source={json.dumps(typed)}"])
    assert config.redacted()["data"]["source"] == list(map(redact, config.data.source)) == typed
    for location, url in zip(config.data.locations()["source"], typed, strict=True):
        assert str(location) == f"data.source={url.partition('#sha256')[0]}"
        assert secret[:3] not in location.file_name


def test_a_recipe_another_setting_and_a_list_in_one_variable_lead_there_too(conf, monkeypatch):
    monkeypatch.setenv("FILES", f"['https://host/{SECRET}/1.gz','https://host/{SECRET}/2.gz']")
    recipe = f"""\
# @package _global_
defaults: [digits, {{override /model: own}}]
data:
  source: https://host/${{model.key}}/a.zip
  test_source: ${{oc.decode:${{oc.env:FILES}}}}
  labels: ${{data.source}}
model:
  key: {TYPED}
  other:
    headers:
      - Bearer {TYPED}
"""
    write_files(conf, {"recipe/train/mine.yaml": recipe})
    config = load_config("train/mine", [], conf)
    shown = config.redacted()
    assert (config.data.labels, config.model.options["key"]) == (f"https://host/{SECRET}/a.zip", SECRET)
    assert (shown["data"]["source"], shown["data"]["labels"]) == (
        "https://host/${model.key}/a.zip",
        "${data.source}",
    )
    assert (shown["model"]["key"], shown["model"]["other"]) == (TYPED, {"headers": [f"Bearer {TYPED}"]})
    assert SECRET not in json.dumps(shown)


@pytest.mark.parametrize("secrets", [(SECRET, f"{SECRET}2"), ("k9z", "k9y")])
def test_a_changed_value_changes_the_keys_that_do_not_hold_it(conf, monkeypatch, secrets):
    keys = []
    for secret in secrets:
        monkeypatch.setenv("SHARE_KEY", secret)
        overrides = ["model=own", f"model.key={TYPED}", f"data.source=https://host/{TYPED}/a.zip"]
        config = load_config("train/digits", overrides, conf)
        keys += [json.dumps(hash_secrets({"model": config.model.to_config()}))]
        keys += map(location_digest, config.data.locations()["source"])
    assert len(set(keys)) == 4 and secrets[0] not in "".join(keys)


def test_ordinary_values_are_recorded_as_values_and_garble_nothing(conf, tmp_path, monkeypatch):
    values = {"HOME": tmp_path, "N": 7, "HOST": "127.0.0.1", "DAY": 20240131, "PART": "validation"}
    for name, value in (values | {"RATE": "0.000001", "NAME": "pets-2024", "OPTIMIZER": "sgd"}).items():
        monkeypatch.setenv(name, str(value))
    url = "http://${oc.env:HOST}/${oc.env:DAY}/${oc.env:PART}/v${oc.env:N}"
    overrides = ["model=own", f"model.weights={url}", "model.key=${oc.env:RATE}", "model.other=validation"]
    overrides += ["data.source=${oc.env:HOME}/pets", "train.epochs=${oc.env:N}"]
    overrides += ["register.name=${oc.env:NAME}", "train.optimizer=${oc.env:OPTIMIZER}"]
    shown = load_config("train/digits", overrides, conf).redacted()
    assert [shown["model"][name] for name in ("weights", "key", "other")] == [url, "0.000001", "validation"]
    assert (shown["data"]["source"], shown["register"]["name"]) == (f"{tmp_path}/pets", "pets-2024")
    assert (shown["train"]["epochs"], shown["train"]["optimizer"]) == (7, "sgd")
    text = (
        f"{tmp_path}/pets: 7 validation images of 20240131, lr 0.000001, pets-2024 at http://127.0.0.1:5000, "
        "from http://127.0.0.1/20240131/validation/v70"
    )
    assert redact(text) == text


def test_a_librarys_message_is_cleared_of_the_value_and_of_the_path(monkeypatch):
    monkeypatch.setenv("SHARE_KEY", f"{SECRET}+=")
    monkeypatch.setenv("PETS", "https://host/s/k9z/pets.zip")
    load_config("train/digits", [f"data.source=https://host/{TYPED}", "data.test_source=${oc.env:PETS}"])
    assert redact(f"No %2F{quote(f'{SECRET}+=')}.") == f"No %2F{TYPED}."
    assert redact("Max retries with url: /s/k9z/pets.zip") == "Max retries with url: /***"


def test_a_file_keeps_the_words_that_its_reader_needs(monkeypatch):
    names = ["train-images-idx3-ubyte.gz", "dev.jsonl", f"{SECRET}-test.npz", f"{SECRET}2-test.npz"]
    for number, name in enumerate(names):
        monkeypatch.setenv(f"URL{number}", f"https://host/{name}")
    typed = json.dumps([f"${{oc.env:URL{number}}}" for number in range(len(names))])
    locations = load_config("train/digits", [f"data.source={typed}"]).data.locations()["source"]
    stored = [location.file_name for location in locations]
    assert stored[:2] == names[:2] and len(set(stored)) == 4
    assert all(name.endswith("-test.npz") and SECRET not in name for name in stored[2:])


@pytest.mark.parametrize(
    "override",
    [
        f"data.source=ftp://{TYPED}/a",
        f"data.source=https://host:{TYPED}/a",
        f"data.group_by=({TYPED}",
        f"data.image_size={TYPED}",
        f"data.source=${{oc.decode:'[{TYPED}'}}",
    ],
)
def test_a_refusal_does_not_repeat_the_value(override):
    with pytest.raises(InputError) as refusal:
        load_config("train/digits", [override])
    assert SECRET not in str(refusal.value)


def test_a_url_that_lacks_its_scheme_is_not_shown_as_the_path_that_it_is_taken_for():
    data = load_config("train/digits", [f"data.source=host/{TYPED}/a.zip"]).data
    with pytest.raises(InputError, match=re.escape(f"data.source=host/{TYPED}/a.zip does not exist")):
        check_paths_exist(data)


def test_an_override_that_only_names_a_variable_needs_no_secret_block():
    for url in (f"https://me:{TYPED}@host/a", f"https://host/a?dl=1&key={TYPED}"):
        assert redact_override(f"data.source={url}") == f"data.source={url}"
    assert SECRET not in redact_override(f"data.source=https://me:{SECRET}{TYPED}@host/a")
    assert SECRET not in redact_override(f"data.source=https://host/a?sig={SECRET}&key={TYPED}")


@pytest.mark.slow
def test_a_search_shows_its_axes_and_its_command_as_typed(conf):
    recipe = f"""\
# @package _global_
search:
  recipe: digits
  space:
    model.weights:
      - https://host/{TYPED}/a
      - https://host/{TYPED}/b
"""
    write_files(conf, {"recipe/search/mine.yaml": recipe})
    config = load_config("search/mine", ["model=own", f"model.key={TYPED}"], conf)
    point = {"model.weights": f"https://host/{SECRET}/b"}
    overrides = config.search.train_overrides(point)
    assert SECRET not in json.dumps([config.redacted(), config.search.config_at(point).redacted(), overrides])
    again = load_config("train/digits", overrides, conf)
    assert again.model.options == config.search.config_at(point).model.options


def test_runs_leave_the_value_in_no_byte_of_the_home_or_the_output(project, web, home, capsys, monkeypatch):
    from prefect import get_client

    monkeypatch.setattr(urls, "RETRIES", 0)  # Each waits for seconds.
    archive = shutil.make_archive(web.folder / SECRET / SECRET, "zip", project.photos)
    model = (project.root / "own_model.py").read_text()
    model = model.replace("width):", "width, header):\n    print(header, header.split()[1])")
    write_files(project.root, {"own_model.py": model})
    url = f"{web.url}/{TYPED}/{TYPED}.zip"
    run = ["run", "train/colours", "--config-dir", project.root / "conf", "--json", f"data.source={url}"]
    run += [f"+model.header=Bearer {TYPED}", "register.name=shared"]
    with project.connected(), get_client(sync_client=True) as client:
        done = [command(capsys, *run)]
        shutil.move(archive, project.root / "gone.zip")
        done += [command(capsys, *run, *more) for more in ([], ["data.offline=true"], ["--dry-run"])]
        assert [each.returncode for each in done] == [0, 2, 0, 0], done
        experiment = project.mlflow.get_experiment_by_name("train/colours").experiment_id
        *_, first = runs = project.mlflow.search_runs([experiment])[:3]
        in_prefect = "".join(held_by_prefect(client, each.data.tags["prefect.flow_run_id"]) for each in runs)
    offline = json.loads(done[2].stdout)
    assert f"data.source={url} could not be downloaded" in done[1].stderr
    assert ran(offline) == [] and offline["warnings"][0].startswith(f"data.source={url} is unavailable")
    assert (first.data.params["data.source"], first.data.params["model.header"]) == (url, f"Bearer {TYPED}")
    assert Version.of(project.mlflow.get_model_version("shared", "1")).source == url
    assert url in first.inputs.dataset_inputs[0].dataset.source and url in in_prefect

    assert SECRET not in "".join(each.stdout + each.stderr for each in done) + in_prefect
    paths = list(home.rglob("*"))
    assert [path for path in paths if SECRET in path.name] == []
    assert [path for path in paths if path.is_file() and SECRET.encode() in path.read_bytes()] == []
