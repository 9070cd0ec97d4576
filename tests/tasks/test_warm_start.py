"""`train.warm_start`. problems/test_contract.py has it for each kind of problem."""

import shutil

from support import ran, write_image
from trainshed.problems.registered import RegisteredModel

WARM = "train.warm_start=true"


def seen_by(project, version):
    return RegisteredModel(project.model_folder(version=version)).examples


def test_the_new_version_has_seen_the_champions_examples_and_the_next_night_has_nothing_to_do(project):
    assert "train" not in ran(project.run(WARM))  # The champion is of this very data.
    (project.photos / "train/red/0.png").unlink()
    write_image(project.photos / "train/red/new.png", seed=500)
    night = project.run(WARM, "register.policy=not_worse")
    assert (night["model"]["version"], night["model"]["promoted"]) == (2, True)
    assert night["metrics"]["test_loss"] < project.first["metrics"]["test_loss"]
    assert seen_by(project, 1) < seen_by(project, 2)
    assert ["updates in all" in " ".join(run["warnings"]) for run in (project.first, night)] == [True, False]
    assert ran(project.run(WARM, dry_run=True)) == []
    assert "train" not in ran(project.run(WARM))
    assert project.versions() == [1, 2]


def test_a_champion_that_has_seen_test_examples_or_has_other_layers_is_not_used(project):
    shutil.move(project.photos / "train/red/0.png", project.root / "0.png")
    other = project.run(WARM, "model=mlp", "model.hidden=[3,3,3]", "train.epochs=0")
    assert "the earlier weights do not fit this model" in " ".join(other["warnings"])
    shutil.move(project.root / "0.png", project.photos / "val/red/0.png")
    leaked = project.run(WARM, "train.epochs=0")
    assert "colours/1, the version to start from, has seen 1 of today's test examples" in " ".join(
        leaked["warnings"]
    )
    assert not seen_by(project, 1) <= seen_by(project, 3)
