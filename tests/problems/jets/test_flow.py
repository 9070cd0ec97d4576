"""What is particular to jets in the train flow. ../test_contract.py has what every problem promises."""

import json
import shutil

import numpy as np
import pytest

from made_jets import write_jets
from projects import JetsProject
from support import Project, command


@pytest.fixture(scope="module")
def project_class():
    return JetsProject


def test_the_gate_compares_by_auc_and_gives_each_model_its_own_features(project, capsys):
    untrained = project.run("register.name=tagger", "train.epochs=0", "seed=1", "data.features=generic")
    command(capsys, "promote", "tagger", 1)
    trained = project.run("register.name=tagger")
    gate = trained["model"]["gate"]
    assert (trained["model"]["promoted"], gate["metric"]) == (True, "test_auc")
    assert [gate["champion_score"], gate["challenger_score"]] == pytest.approx(
        [untrained["metrics"]["test_auc"], trained["metrics"]["test_auc"]], abs=1e-3
    )
    assert project.aliases("tagger") == {"champion": 2}


def test_a_classifier_of_images_does_not_replace_a_champion_for_jets(project, trained):
    images = Project(project.root, project.prefect_url)
    images.create()
    # Their cache spares a training.
    shutil.copytree(trained(Project).root / "home/cache", project.root / "home/cache", dirs_exist_ok=True)
    assert "it is for trainshed.jets" in images.run("register.name=jets")["model"]["verdict"]
    assert project.aliases() == {"champion": 1, "challenger": 2}


def test_predict_answers_around_a_jet_with_no_particles(project, tmp_path, capsys):
    file = write_jets(
        tmp_path / "new.npz", X=np.concatenate([project.test_jets, project.test_jets[:1] * np.nan])
    )
    *rows, last = map(
        json.loads, command(capsys, "predict", "jets", file, "--probabilities").stdout.splitlines()
    )
    assert last == {"input": f"{file}#60", "error": "It has no particles, only padding or NaN."}
    of_truth = [
        row["probabilities"][str(label)] for row, label in zip(rows, project.test_labels, strict=True)
    ]
    assert -np.log(of_truth).mean() == pytest.approx(project.first["metrics"]["test_loss"], abs=1e-4)
