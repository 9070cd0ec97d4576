import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

import trainshed
from made_jets import make_jets, write_jets
from support import command, write_classes, write_files
from trainshed.data.manifest import MANIFEST, Manifest, Row
from trainshed.problems.classification.audit import assign_folds, audit_labels, cross_validate
from trainshed.records import SPLITS, Dataset

HOSTILE = "$\\frac{$ \x1b[31m.png"


def audited(folder, features, labels, copies=()):
    """Audit rows whose features are also the registered model's logits. The last fifth is the test split."""
    fitted = len(labels) * 4 // 5
    rows = [
        Row(str(row), str(row), str(label), str(row), "train" if row < fitted else "test")
        for row, label in enumerate(labels)
    ]
    classes = list(map(str, range(features.shape[1])))
    Manifest([*rows, *copies], classes).write(folder / MANIFEST)
    sizes = dict(zip(SPLITS, (fitted, 0, len(labels) - fitted), strict=True))
    names = {"problem": "", "digest": "", "fit_digest": "", "classes": classes, "class_titles": classes}
    dataset = Dataset(entry=str(folder), sizes=sizes, example_shape=[], **names)
    return audit_labels(dataset, lambda split: features[fitted:], features[:fitted])[0]


def clusters(labels, distance=6):
    return distance * np.eye(max(labels) + 1)[labels] + np.random.default_rng(0).normal(
        size=(len(labels), max(labels) + 1)
    )


@pytest.mark.parametrize("classes", [2, 5])
def test_planted_errors_are_listed_with_their_true_labels_the_surest_first(tmp_path, classes):
    true, planted = np.arange(300) % classes, np.arange(0, 300, 13)
    labels = true.copy()
    labels[planted] = (true[planted] + 1) % classes
    findings = audited(tmp_path, clusters(true), labels).findings
    assert {each.input: each.suggested for each in findings} == {str(row): str(true[row]) for row in planted}
    assert [each.score for each in findings] == sorted((each.score for each in findings), reverse=True)


@pytest.mark.parametrize("distance", [0, 1, 6])
def test_few_right_labels_are_listed_however_much_the_classes_overlap(tmp_path, distance):
    labels = np.arange(600) % 2
    assert len(audited(tmp_path, clusters(labels, distance), labels).findings) < 30


def test_errors_that_a_model_can_learn_are_found_too(tmp_path):
    true = np.arange(500) % 5
    labels = np.where(np.arange(500) % 20 == 1, 0, true)  # A quarter of one class, all given one label.
    findings = audited(tmp_path, clusters(true), labels).findings
    assert {int(each.input) for each in findings} == set(range(1, 500, 20))


def test_a_small_class_is_not_taken_for_errors_and_a_lone_example_is_not_checked(tmp_path):
    labels = np.array([2, 2, 3, *np.arange(100) % 2])
    audit = audited(tmp_path, clusters(labels), labels)
    assert (audit.findings, audit.examples) == ([], 102)
    assert audit.notes[-1].startswith("1 were not checked")


def test_a_copy_that_counts_in_no_score_still_has_its_label_checked(tmp_path):
    labels = np.arange(100) % 2
    copies = [Row("0", "same", "1", "0", "test", "0"), Row("x", "edited", "1", "1", "test", "1")]
    [finding] = audited(tmp_path, clusters(labels), labels, copies).findings
    assert (finding.input, finding.suggested, finding.split) == ("same", "0", "test")


def test_a_group_and_the_groups_of_its_copies_share_a_fold():
    rows = [Row(str(row), "", str(row % 2), f"group {row // 3}", "train") for row in range(30)]
    folds = assign_folds([*rows, Row("0", "", "0", "group 1", "val"), Row("3", "", "1", "group 2", "val")])
    assert len({*folds[:9], *folds[30:]}) == 1
    assert (folds[:30].reshape(10, 3) == folds[:30:3, None]).all()
    assert len(set(folds)) == 5


def test_no_label_reaches_its_own_prediction():
    labels, folds = np.arange(60) % 3, np.arange(60) % 5
    changed = np.where(folds == 0, 0, labels)
    before, after = (cross_validate(clusters(labels), each, folds, 3) for each in (labels, changed))
    assert (before[folds == 0] == after[folds == 0]).all()


def write_backbone(folder):
    """A ResNet of one block, with random weights."""
    random, tensors = np.random.default_rng(0), {}
    block = "encoder.stages.0.layers.0.layer"
    for name, given, side in (("embedder.embedder", 3, 7), (f"{block}.0", 8, 3), (f"{block}.1", 8, 3)):
        tensors[f"resnet.{name}.convolution.weight"] = random.normal(0, 0.1, (8, given, side, side))
        for part, value in {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}.items():
            tensors[f"resnet.{name}.normalization.{part}"] = np.full(8, value)
    config = {"model_type": "resnet", "layer_type": "basic", "depths": [1], "hidden_sizes": [8]}
    write_files(folder, {"config.json": json.dumps(config | {"embedding_size": 8})})
    save_file({name: each.astype(np.float32) for name, each in tensors.items()}, folder / "model.safetensors")
    return folder


def listed(done):
    assert done.returncode == 0, done.stderr
    return list(map(json.loads, done.stdout.splitlines()))


def test_a_frozen_backbones_data_is_audited_in_every_split_and_after_gc(project, capsys, home, monkeypatch):
    photos = project.photos
    shutil.rmtree(photos)
    for first, split in enumerate(SPLITS):
        write_classes(photos / split, 12, first_seed=100 * first)
        (photos / split / "red" / f"{100 * first}.png").rename(photos / split / "blue" / HOSTILE)
    overrides = [f"model.pretrained={write_backbone(project.root / 'resnet')}", "data.image_size=12"]
    project.run(*overrides, "train.epochs=3", recipe="train/images")
    monkeypatch.chdir(photos)

    done = command(capsys, "audit", "images", "--json")
    assert {(row["input"], row["split"], row["label"], row["suggested"]) for row in listed(done)} == {
        (f"{split}/blue/{HOSTILE}", split, "blue", "red") for split in SPLITS
    }
    assert "cross-validation" in done.stderr
    sheet = Path(done.stderr.rpartition("Contact sheet: ")[2].strip())
    assert sheet.is_relative_to(home)
    Image.open(sheet).verify()

    shutil.rmtree(home / "cache" / "embed")
    done = command(capsys, "audit", "images")
    assert done.returncode == 1
    assert f"trainshed run train/images data.source={photos} register.name=images" in done.stderr

    # A mended test label makes no new version, and the audit follows it.
    (photos / "test" / "blue" / HOSTILE).rename(photos / "test" / "red" / "mended.png")
    project.run(*overrides, "train.epochs=3", recipe="train/images")
    done = command(capsys, "audit", "images/1")
    assert "2 of the 108 labels" in done.stdout
    assert "\\x1b[31m" in done.stdout
    assert "\x1b" not in done.stdout


def test_clean_data_has_no_findings_and_a_fitted_model_is_called_so(project, capsys):
    done = command(capsys, "audit", "colours")
    assert done.stdout.startswith("None of the 57 labels")
    assert "fitted to the training examples" in done.stdout
    assert "Contact sheet" not in done.stdout


def test_jets_are_audited_under_their_rows_names(project, capsys):
    jets, labels = make_jets(400)
    labels[::41] = 1 - labels[::41]
    source = write_jets(project.root / "jets.npz", X=jets, y=labels)
    with project.connected():
        trainshed.run("train/jets", [f"data.source={source}", "train.epochs=8", "train.batch_size=32"])
    found = {row["input"] for row in listed(command(capsys, "audit", "jets/1", "--json"))}
    planted = {f"row {row} of X in jets.npz" for row in range(0, 400, 41)}
    assert len(found & planted) >= max(7, len(found) / 2)


@pytest.mark.parametrize("problem", ["trainshed.generation", "trainshed.qa"])
def test_a_model_that_is_no_classifier_is_refused(project, capsys, problem):
    uri = project.mlflow.get_model_version_download_uri("colours", "1")
    description = Path(uri.removeprefix("file://")) / "MLmodel"
    assert description.is_relative_to(project.root)
    description.write_text(description.read_text().replace("trainshed.images", problem))
    done = command(capsys, "audit", "colours", "--json")
    assert (done.returncode, done.stdout) == (2, "")
    assert f"colours/1 is a model of {problem}" in done.stderr
