"""Models that bring a loss of their own, and Keras's own `fit` to hold the loop against."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from runs import fit_arguments
from trainshed.engines.keras.devices import reset_framework
from trainshed.engines.keras.loop import train_model
from trainshed.problems.images.train import Classifier, open_split


def weighted_mean(y_true, y_pred):
    return -tf.reduce_mean(tf.reduce_sum(y_true * tf.math.log(y_pred) * [1.0, 5.0, 0.0], axis=1))


def by_class_number(y_true, y_pred):
    return 1 - tf.gather(y_pred, tf.cast(tf.reshape(y_true, [-1]), tf.int32), batch_dims=1)


def backwards(y_true, y_pred):
    return tf.reduce_sum(y_true * y_pred, axis=1)


LOSSES = {
    "focal": keras.losses.CategoricalFocalCrossentropy,
    "smoothed": lambda: keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.3),
    "binary focal": keras.losses.BinaryFocalCrossentropy,
    "weighted mean": lambda: weighted_mean,
    "by class number": lambda: by_class_number,
    "backwards": lambda: backwards,
    "summed": lambda: lambda y_true, y_pred: tf.reduce_sum(tf.square(y_true - y_pred)),
    "two": lambda: ["mse", "mae"],
}


def compiled(input_shape, num_classes, activation=None, loss=None, outputs=None):
    last = layers.Dense(outputs or num_classes, activation)
    model = keras.Sequential([keras.Input(input_shape), layers.Flatten(), last])
    if loss:
        model.compile("adam", LOSSES[loss]() if loss in LOSSES else loss, metrics=["accuracy"])
    return model


def sigmoid_of_its_own(input_shape, num_classes):
    return keras.Sequential([compiled(input_shape, num_classes), layers.Lambda(tf.sigmoid)])


def stepping(input_shape, num_classes):
    class Stepping(keras.Sequential):
        def train_step(self, data):
            return {}

    return Stepping([layers.Flatten(), layers.Dense(num_classes)])


def ours_and_keras_fit(dataset, devices, model, settings, checkpoints, loss, one_hot):
    """The weights after one whole batch of SGD by each, and the probabilities that ours then gives."""
    objective = Classifier(*fit_arguments(open_split, dataset, model, settings, 0))
    ours = train_model(objective, devices, settings, 0, checkpoints).model
    reset_framework(0, "float32")
    theirs, labels = objective.build(), objective.train.labels
    theirs.compile(keras.optimizers.SGD(settings.lr), LOSSES[loss]() if loss in LOSSES else loss)
    targets = np.eye(len(dataset.classes), dtype=np.float32)[labels] if one_hot else labels
    start, pixels = theirs.get_weights(), np.asarray(objective.train.pixels)
    theirs.fit(objective._scale(pixels), targets, batch_size=len(labels), shuffle=False, verbose=0)
    probabilities = np.exp(objective.log_probabilities(ours, pixels, training=False))
    return (
        start,
        ours.get_weights(),
        theirs.get_weights(),
        probabilities,
        theirs(objective._scale(pixels)).numpy(),
    )
