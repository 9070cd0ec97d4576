"""`train/text`: its column, its cache of features, its warnings and its fine-tuning."""

import functools
import json

import pandas as pd
import pytest

from made_tables import made_messages
from projects import TextProject
from support import command, prepared_by
from trainshed.data.prepared import reader_settings
from trainshed.errors import InputError
from trainshed.problems.defaults.data import prepare
from trainshed.problems.text.data import features
from trainshed.problems.text.settings import Data

MESSAGES = made_messages(100)


@pytest.fixture(scope="module")
def project_class():
    return TextProject


@pytest.fixture(scope="module")
def framework():
    return "torch"


def column_of(table, folder, **settings):
    table.to_csv(folder / "texts.csv", index=False)
    data = Data(source=str(folder / "texts.csv"), target="colour", **settings)
    [name] = reader_settings(prepared_by(functools.partial(prepare, features=features), data, folder))[
        "columns"
    ]
    return name


def logged(project, summary, metric):
    return project.mlflow.get_run(summary["mlflow_run_id"]).data.metrics[metric]


def test_the_text_is_found_by_its_name_or_its_length_and_never_guessed(tmp_path):
    assert (
        column_of(MESSAGES.assign(colour=[0, 1, 2, 3] * 25, note=MESSAGES.message * 3), tmp_path) == "message"
    )
    unnamed = MESSAGES.rename(columns={"message": "complaint"}).assign(city="Oslo")
    assert column_of(unnamed, tmp_path) == "complaint"
    two = unnamed.assign(reply=unnamed.complaint)
    assert column_of(two, tmp_path, columns={"text": "reply"}) == "reply"
    with pytest.raises(InputError, match="complaint and reply, and each could be the text"):
        column_of(two, tmp_path)
    with pytest.raises(InputError, match=r"has no text\. It has: id"):
        column_of(MESSAGES.drop(columns="message"), tmp_path)


def test_a_night_embeds_only_the_new_texts_and_says_which_were_cut_or_foreign(project, capsys):
    assert (logged(project, project.first, "embedded_texts"), project.first["warnings"]) == (260, [])
    new = made_messages(20, seed=5)
    new["message"] = new.message + " Verspätung überall" * 40
    pd.concat([made_messages(200), new]).to_csv(project.root / "train.csv", index=False)
    night = project.run()
    assert (logged(project, night, "embedded_texts"), logged(project, night, "cut_texts")) == (20, 20)
    cut, foreign, *_ = night["warnings"]
    assert cut.startswith("20 of 220 texts are cut: the encoder reads their first 32 tokens")
    assert "does not seem to know the language" in foreign
    assert "labels checked for text/1 look wrong" in command(capsys, "audit", "text/1").stdout


def test_fine_tuning_changes_the_encoder_and_meets_the_frozen_champion(project):
    summary = project.run("model.frozen=false", "train.lr=3e-3", "train.epochs=4", "train.batch_size=16")
    assert "embed" not in [task["name"] for task in summary["tasks"]]
    assert (summary["metrics"]["test_accuracy"] > 0.95, summary["model"]["gate"]["examples"]) == (True, 60)
    frozen, tuned = (project.model_folder(version=each) / "data/served/model" for each in (1, 2))
    assert len({(each / "checkpoint/model.safetensors").read_bytes() for each in (frozen, tuned)}) == 2
    assert [bool(json.loads((each / "text.json").read_text())["words"]) for each in (frozen, tuned)] == [
        True,
        False,
    ]
