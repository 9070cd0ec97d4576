"""Models and probes that the tests run on a worker, so that pytest itself never loads TensorFlow."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from trainshed.engines.keras.loop import train_model
from trainshed.events import Progress, listening
from trainshed.images.fit import Classifier


def plain(input_shape, num_classes, last_activation=None):
    hidden = layers.Dense(6, "tanh", kernel_regularizer=keras.regularizers.L2(0.01))
    return keras.Sequential([layers.Flatten(), hidden, layers.Dense(num_classes, last_activation)])


def normalised(input_shape, num_classes):
    block = keras.Sequential([layers.Conv2D(4, 3, use_bias=False), layers.BatchNormalization()])
    return keras.Sequential([block, layers.Activation("tanh"), layers.Flatten(), layers.Dense(num_classes)])


def noisy(input_shape, num_classes):
    return keras.Sequential([layers.Dropout(0.3), normalised(input_shape, num_classes)])


def rescaling(input_shape, num_classes):
    return keras.Sequential([layers.Rescaling(1 / 255), plain(input_shape, num_classes)])


def brightening(input_shape, num_classes):
    return keras.Sequential([layers.RandomBrightness(0.1), plain(input_shape, num_classes)])


def too_many_outputs(input_shape, num_classes):
    return plain(input_shape, num_classes + 1)


def broken(input_shape, num_classes):
    return layers.Dense(1 / 0)


def not_a_model(input_shape, num_classes):
    return None


class Interrupted(Exception):
    pass


def train(dataset, devices, model, settings, checkpoints, seed=0, stop_after=None):
    """The loop's result as plain values; None if it was stopped after step `stop_after`."""

    def stop(event):
        if isinstance(event, Progress) and event.done == stop_after:
            raise Interrupted

    objective = Classifier(dataset, model, settings, seed)
    if stop_after:
        try:
            with listening(stop):
                train_model(objective, devices, settings, seed, checkpoints)
        except Interrupted:
            return None
    trained = train_model(objective, devices, settings, seed, checkpoints)
    val = (
        objective.measure(trained.model, objective.val_batch(np.arange(dataset.sizes["val"])), False)
        if dataset.sizes["val"]
        else None
    )
    return {
        "weights": trained.model.get_weights(),
        "curves": trained.curves,
        "kept_epoch": trained.kept_epoch,
        "resumed_from_step": trained.resumed_from_step,
        "val_loss": val and float(tf.reduce_mean(val["loss"])),
        "compute_types": {layer.compute_dtype for layer in trained.model.layers},
    }


def logical_devices():
    return len(tf.config.list_logical_devices("CPU"))
