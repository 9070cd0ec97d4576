"""A task reruns exactly when its settings, its input's content, its code or its libraries change."""

import json
import os
import shutil
from pathlib import Path

import pytest

import trainshed
from support import TASKS, finish, ran, summary_of, task, write_files, write_image

AFTER_PREPARE = ["train", "evaluate", "register"]
# A fork has the libraries loaded, but also the original of our code.
FROM_THE_COPY = """
import os, runpy, sys

sys.path.insert(0, os.path.abspath("edited"))
for name in [name for name in sys.modules if name.partition(".")[0] == "trainshed"]:
    del sys.modules[name]
runpy.run_module("trainshed", run_name="__main__")
"""


def reason(summary, name):
    return task(summary, name)["reason"]


def test_a_new_learning_rate_keeps_prepare_and_the_old_one_stays_cached(project):
    planned, changed = project.run("train.lr=0.02", dry_run=True), project.run("train.lr=0.02")
    assert ran(planned) == ran(changed) == AFTER_PREPARE
    assert reason(planned, "train") == reason(changed, "train") == "train.lr changed from 0.01 to 0.02"
    assert task(project.run(), "train")["cached"]


def test_editing_a_users_helper_reruns_training(project):
    (project.root / "own_helper.py").write_text('ACTIVATION = "tanh"\n')
    summary = project.run()
    assert ran(summary) == AFTER_PREPARE
    assert reason(summary, "train") == "the code of own_helper changed"
    assert summary["metrics"]["test_loss"] != project.first["metrics"]["test_loss"]
    assert not list(project.root.glob("__pycache__"))


def test_an_edit_that_gives_the_same_model_retrains_but_adds_no_version(project):
    with (project.root / "own_model.py").open("a") as module:
        module.write("UNUSED = 1\n")
    summary = project.run()
    assert not task(summary, "train")["cached"]
    assert task(summary, "evaluate")["cached"]
    assert project.versions() == [1]


def test_a_changed_training_image_reruns_what_depends_on_it(project):
    write_image(project.photos / "train/red/0.png", "red", seed=999)
    assert ran(project.run()) == ["download", "prepare", "validate", *AFTER_PREPARE]


def test_a_changed_test_image_is_scored_again_without_training(project):
    write_image(project.photos / "val/red/100.png", "blue", seed=999)
    summary = project.run()
    assert ran(summary) == ["download", "prepare", "validate", "evaluate", "register"]
    assert summary["metrics"]["test_loss"] > project.first["metrics"]["test_loss"]


def test_touched_files_litter_and_unrelated_code_rerun_nothing(project):
    project.run()
    for file in [*project.photos.rglob("*.png"), *project.root.glob("*.py")]:
        os.utime(file)
    write_files(project.root, {"photos/train/.DS_Store": "x", "own_notes.py": "TODO = 'edited'"})
    assert ran(project.run()) == []


def test_moved_data_reruns_nothing_and_is_read_from_its_new_place(project):
    moved = project.photos.rename(project.root / "moved (1), é=x")
    assert ran(project.run(f"data.source={moved}", dry_run=True)) == ["register"]
    summary = project.run(f"data.source={moved}", "data.test_limit=5")
    assert ran(summary)[:3] == ["prepare", "validate", "evaluate"]


@pytest.mark.parametrize(
    "override", ["train.checkpoint_seconds=5", "register.name=other", "train.momentum=0.5", "seed=0"]
)
def test_a_setting_that_cannot_change_the_model_does_not_retrain(project, override):
    assert ran(project.run(override, dry_run=True)) == ["register"]


@pytest.mark.parametrize(
    ("override", "first"),
    [
        ("seed=1", "train"),
        ("model.width=9", "train"),
        ("model=mlp", "train"),
        ("train.augment.flip=true", "train"),
        ("train.patience=null", "train"),
        ("train.micro_batch_size=2", "train"),
        ("strategy=mirrored", "context"),
        ("data.image_size=9", "prepare"),
    ],
)
def test_a_setting_reruns_the_first_task_that_reads_it(project, override, first):
    assert ran(project.run(override, dry_run=True))[0] == first


def test_other_visible_gpus_rerun_context(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    assert reason(project.run(dry_run=True), "context") == "the visible hardware changed"


def pretend_installed(library, folder, monkeypatch):
    write_files(folder, {f"{library}-99.0.dist-info/METADATA": f"Name: {library}\nVersion: 99.0\n"})
    monkeypatch.syspath_prepend(folder)


def test_another_library_version_reruns_only_what_runs_on_it(project, monkeypatch):
    project.run()
    pretend_installed("matplotlib", project.root / "libraries", monkeypatch)
    summary = project.run()
    assert ran(summary) == ["validate", "evaluate"]
    assert reason(summary, "evaluate").endswith("to 99.0")


@pytest.mark.parametrize(
    ("library", "first"),
    [("pillow", "prepare"), ("tensorflow", "context"), ("keras", "context"), ("scikit-learn", "register")],
)
def test_each_library_is_in_the_key_of_its_task(project, monkeypatch, library, first):
    pretend_installed(library, project.root / "libraries", monkeypatch)
    assert ran(project.run(dry_run=True))[0] == first


def test_both_frameworks_are_in_the_key_of_train_too(project):
    key = json.loads(project.artifact(project.first["mlflow_run_id"], "train/result.json"))["key"]
    assert key.keys() >= {"library keras", "library tensorflow"}


@pytest.mark.parametrize(
    ("edited", "first"),
    [
        (["serving/image_reader.py"], "prepare"),
        (["engines/keras/optimizers.py"], "train"),
        (["problems/classification/scorer.py"], "evaluate"),
        (["cli/printing.py", "problems/images/models/resnet.py", "tracking/run.py", "errors.py"], "register"),
    ],
)
def test_editing_our_own_code_reruns_only_the_tasks_that_run_it(project, edited, first):
    copy = shutil.copytree(Path(trainshed.__file__).parent, project.root / "edited" / "trainshed")
    for name in edited:
        (copy / name).write_text((copy / name).read_text() + "\nEDITED = True\n")
    write_files(project.root, {"from_the_copy.py": FROM_THE_COPY})
    assert ran(summary_of(project.fork("--dry-run", program="from_the_copy")))[0] == first


def test_deleted_and_damaged_outputs_are_rebuilt(project, home):
    next(home.glob("cache/prepare/*/train.pixels")).unlink()
    image = next(home.glob("cache/evaluate/*/report/curves.png"))
    image.write_bytes(bytes(image.stat().st_size))
    summary = project.run()
    assert ran(summary)[:2] == ["prepare", "evaluate"]
    assert reason(summary, "prepare") == "its stored output is missing or damaged"
    assert image.read_bytes().startswith(b"\x89PNG")


def test_a_damaged_copy_of_prefects_costs_no_work(project, home):
    project.run()
    for result in home.glob("cache/*/*/prefect-result.json"):
        result.write_text('{"metadata": ')
    assert ran(project.run()) == []


def test_after_the_cache_is_deleted_the_same_model_is_not_registered_again(project, home):
    shutil.rmtree(home / "cache")
    summary = project.run()
    assert ran(summary) == TASKS
    assert (summary["model"]["version"], summary["model"]["promoted"]) == (1, False)
    assert project.versions() == [1]


def test_a_url_without_a_checksum_is_fetched_again_only_when_it_changes(project, web):
    archive = shutil.make_archive(web.folder / "photos", "zip", project.photos)
    source = f"data.source=http://user:hunter2@{web.url.removeprefix('http://')}/photos.zip?token=hunter2"
    assert ran(project.run(source)) == ["download", "register"]  # The same files as in the folder.
    assert (ran(project.run(source)), web.downloads) == ([], 1)

    os.utime(archive, (0, 0))
    assert (ran(project.run(source)), web.downloads) == (["download"], 2)

    web.shutdown()
    web.server_close()
    offline = project.run(source, "data.offline=true")
    assert ran(offline) == []
    assert "the last download is used" in offline["warnings"][0]
    assert "hunter2" not in str(offline) + str(project.mlflow.get_run(offline["mlflow_run_id"]))


def test_a_dry_run_loads_and_starts_no_server_and_logs_nothing(project):
    fresh = project.root / "fresh-home"
    done = finish(
        project.start("--dry-run", TRAINSHED_HOME=fresh, PREFECT_API_URL="", PYTHONPROFILEIMPORTTIME=1)
    )
    assert done.returncode == 0
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert imported & {"hydra", "mlflow", "prefect", "pyarrow"} == {"hydra"}
    assert done.stdout.count('"cached": false') == 7
    assert not [*fresh.rglob("*.db"), *fresh.glob("logs")]
