import keras
import pandas as pd
from keras import layers, ops
from sklearn.feature_extraction.text import HashingVectorizer

import trainshed

TAGS = ["billing", "delivery", "login"]
words = HashingVectorizer(n_features=512, alternate_sign=False)


def encode(table):
    return words.transform(table["text"].fillna("")).toarray()


def missing_a_tag_costs_double(y_true, y_pred):
    return ops.mean(ops.binary_crossentropy(y_true, y_pred) * (1 + y_true), axis=-1)


def jaccard(targets, probabilities):
    """For each ticket, the tags that are both right and given, out of those that are either."""
    right, given = targets == 1, probabilities >= 0.5
    return ((right & given).sum(axis=1) / (right | given).sum(axis=1)).fillna(1)


METRICS = {"jaccard": trainshed.Metric(jaccard, greater_is_better=True)}


def fit(train, val, run):
    def build():
        hidden = layers.Dense(run.params["width"], "relu")
        return keras.Sequential(
            [keras.Input((words.n_features,)), hidden, layers.Dense(len(TAGS), "sigmoid")]
        )

    examples = [(encode(each), each[TAGS]) for each in (train, val)]
    model = trainshed.fit_keras(run, build, missing_a_tag_costs_double, *examples)
    model.save(run.model_dir / "model.keras")


def load(model_dir):
    model = keras.models.load_model(model_dir / "model.keras")
    return lambda table: pd.DataFrame(model(encode(table)).numpy(), columns=TAGS)
