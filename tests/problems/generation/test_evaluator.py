"""Evaluators that trainshed did not make, as MLflow saves them."""

import mlflow.pyfunc
import mlflow.sklearn
import numpy as np
import pandas as pd
import pytest
from mlflow.models import infer_signature
from sklearn.linear_model import Ridge
from sklearn.neighbors import NearestCentroid

from support import prepared, warnings, write_files, write_photos
from trainshed.errors import InputError
from trainshed.problems.generation.evaluator import Evaluator, score_samples
from trainshed.problems.registered import RegisteredModel
from trainshed.records import Dataset

LABELS = np.array([0, 1, 2, 2])
PIXELS = np.broadcast_to((np.eye(3, dtype=np.uint8)[LABELS] * 200)[:, None, None], (4, 2, 2, 3))
COLOURS = ["red", "green", "blue"]
PLANAR = """
import types
def _load_pyfunc(path):
    def predict(images):
        assert images.dtype == "float32" and images.min() == -1
        return images.mean(axis=(2, 3))
    return types.SimpleNamespace(predict=predict)
"""


def evaluator_in(folder, classes=COLOURS, black_and_white=(0, 1)):
    shown = {"classes": classes, "class_titles": classes, "example_shape": [2, 2, 3]}
    dataset = Dataset(problem="", digest="", fit_digest="", sizes={}, **shown)
    return Evaluator(RegisteredModel(folder), dataset, list(black_and_white))


def centroids(folder, features, answers, kind=NearestCentroid, **options):
    model = kind().fit(features, answers)
    options = {"signature": infer_signature(features), "pip_requirements": [], **options}
    mlflow.sklearn.save_model(model, folder / "model", serialization_format="cloudpickle", **options)
    return folder / "model"


@pytest.mark.parametrize(
    ("features", "answers", "classes"),
    [
        (PIXELS.reshape(4, -1) / 255, np.array(COLOURS)[LABELS], COLOURS),
        (PIXELS.reshape(4, -1), LABELS, COLOURS),
        (pd.DataFrame(PIXELS.reshape(4, -1).astype(int)).add_prefix("pixel"), LABELS + 1, ["1", "2", "3"]),
    ],
    ids=["floats to names", "bytes to places", "columns to numbers"],
)
@pytest.mark.filterwarnings("ignore")
def test_a_scikit_learn_model_is_an_evaluator(tmp_path, features, answers, classes):
    found = evaluator_in(centroids(tmp_path, features, answers), classes)
    assert list(found.classify(PIXELS, np.array([3, 0, 1]))) == [2, 0, 1]


def test_a_model_that_takes_channels_first_and_gives_scores_is_an_evaluator(tmp_path):
    write_files(tmp_path, {"planar_evaluator.py": PLANAR})
    mlflow.pyfunc.save_model(
        tmp_path / "model",
        loader_module="planar_evaluator",
        code_paths=[tmp_path / "planar_evaluator.py"],
        signature=infer_signature(np.zeros((1, 3, 2, 2), np.float32)),
        pip_requirements=[],
    )
    assert all(
        evaluator_in(tmp_path / "model", black_and_white=(-1, 1)).classify(PIXELS, np.arange(4)) == LABELS
    )
    with pytest.raises(InputError, match=r"evaluate\.judge failed: AssertionError"):
        evaluator_in(tmp_path / "model").classify(PIXELS, np.arange(4))


@pytest.mark.filterwarnings("ignore")
def test_only_the_classes_that_it_knows_are_scored(tmp_path, heard):
    model = centroids(tmp_path, PIXELS.reshape(4, -1), LABELS, metadata={"classes": ["blue", "red", "pink"]})
    assert evaluator_in(model).known == [0, 2]
    assert warnings(heard).endswith("does not judge: green.")
    with pytest.raises(InputError, match="none of the data's classes: cat, dog"):
        evaluator_in(model, ["cat", "dog"])


@pytest.mark.parametrize(
    ("signature", "message"),
    [(False, "no signature"), (infer_signature(np.eye(5)), "takes 5 numbers, .* 2 x 2 x 3 numbers")],
)
@pytest.mark.filterwarnings("ignore")
def test_a_model_that_does_not_take_these_images_is_refused(tmp_path, signature, message):
    with pytest.raises(InputError, match=message):
        evaluator_in(centroids(tmp_path, np.eye(4), LABELS, signature=signature))


def test_a_regressor_is_refused(tmp_path):
    with pytest.raises(InputError, match="which name no class"):
        evaluator_in(centroids(tmp_path, PIXELS.reshape(4, -1) / 255, LABELS, Ridge)).classify(
            PIXELS, np.arange(4)
        )


@pytest.mark.filterwarnings("ignore")
def test_the_baseline_counts_answers_outside_the_datas_classes_as_wrong(tmp_path):
    features, own = PIXELS.reshape(4, -1), ["red", "pink", "grey"]
    model = centroids(tmp_path, features, np.array(own)[LABELS], metadata={"classes": own})
    dataset = prepared(write_photos(tmp_path / "photos"), tmp_path, image_size=2)
    metrics = score_samples(
        lambda labels: PIXELS, Evaluator(RegisteredModel(model), dataset, [0, 1]), dataset, 4
    )
    assert metrics == {"test_judge_accuracy": 0.25, "baseline_judge_accuracy": 0.25, "real_judge_accuracy": 1}
