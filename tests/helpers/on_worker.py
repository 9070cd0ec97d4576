"""Models and probes that the tests run on a worker, so that pytest itself never loads TensorFlow."""

import os
import socket
from contextlib import ExitStack, suppress

import keras
import numpy as np
import pandas as pd
import psutil
import tensorflow as tf
from keras import layers

import trainshed
from runs import fit_arguments
from trainshed.engines.keras.loop import train_model
from trainshed.engines.keras.optimizers import FusedAdam, build_optimizer
from trainshed.engines.run import NotTheChief, Run
from trainshed.events import Progress, listening
from trainshed.problems.images.models.towers import towers
from trainshed.problems.images.train import Classifier, open_split
from trainshed.problems.registered import RegisteredModel
from trainshed.settings import ModelSettings

BRIGHT = 1.5  # One training image's first pixel is brighter.


def plain(input_shape, num_classes, last_activation=None):
    hidden = layers.Dense(6, "tanh", kernel_regularizer=keras.regularizers.L2(0.01))
    return keras.Sequential([layers.Flatten(), hidden, layers.Dense(num_classes, last_activation)])


def normalised(input_shape, num_classes):
    block = keras.Sequential([layers.Conv2D(4, 3, use_bias=False), layers.BatchNormalization()])
    return keras.Sequential([block, layers.Activation("tanh"), layers.Flatten(), layers.Dense(num_classes)])


def penalised(input_shape, num_classes):
    """Has a penalty on its activations, a sparse gradient, and a weight that gets no gradient."""

    class Lookup(layers.Layer):
        def build(self, shape):
            self.table, self.unused = self.add_weight((2, shape[-1])), self.add_weight((3,))

        def call(self, features):
            return features + tf.gather(self.table, tf.cast(features[:, 0] > 0, tf.int32))

    hidden = layers.Dense(6, "tanh", activity_regularizer=keras.regularizers.L2(0.1))
    return keras.Sequential([layers.Flatten(), hidden, Lookup(), layers.Dense(num_classes)])


def steep(input_shape, num_classes):
    """The gradient of its few brightest inputs overflows."""

    @tf.custom_gradient
    def amplify(features, brightness):
        factor = tf.where(brightness > tf.cast(BRIGHT, brightness.dtype), np.inf, 1.0)
        return features, lambda gradient: (gradient * tf.cast(factor, gradient.dtype), None)

    class Amplify(layers.Layer):
        def call(self, features, pixels):
            return amplify(features, pixels[:, :1])

        def compute_output_shape(self, features_shape):
            return features_shape

    images = keras.Input(input_shape)
    pixels = layers.Flatten()(images)
    return keras.Model(images, Amplify()(layers.Dense(num_classes)(pixels), pixels))


def cramped(input_shape, num_classes):
    """Fails as a full GPU does, on more than four rows. Really filling the memory would stop the machine."""

    def allocate(rows):
        if rows > 4:
            raise MemoryError  # TensorFlow turns this into its ResourceExhaustedError.

    class Hungry(layers.Layer):
        def call(self, features, training=False):
            if training:
                tf.numpy_function(allocate, [tf.shape(features)[0]], [])
            return features

    return keras.Sequential([Hungry(), plain(input_shape, num_classes)])


def dropping(input_shape, num_classes):
    return keras.Sequential([layers.Flatten(), layers.Dropout(0.3), layers.Dense(num_classes)])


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

    objective = Classifier(*fit_arguments(open_split, dataset, model, settings, seed))
    if stop_after:
        try:
            with listening(stop):
                train_model(objective, devices, settings, seed, checkpoints)
        except Interrupted:
            return None
    trained = train_model(objective, devices, settings, seed, checkpoints)
    if trained is None:
        return None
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


def fit_with_the_helper(devices, settings, checkpoints, loss="huber"):
    """`trainshed.fit_keras` on 37 rows of two inputs, so that the last batch is short."""
    run = Run(None, devices, ModelSettings(target="", options={}), settings, 0, checkpoints, checkpoints)
    left, right = np.random.default_rng(0).normal(size=(2, 37, 3))

    def build():
        inputs = [keras.Input((3,)), keras.Input((3,))]
        return keras.Model(inputs, layers.Dense(1)(layers.Concatenate()(inputs)))

    pair = (left, right), (left - right).sum(axis=1)
    summed = lambda truth, said: tf.reduce_sum(tf.square(truth - said))  # noqa: E731
    with suppress(NotTheChief):
        model = trainshed.fit_keras(run, build, summed if loss == "summed" else loss, pair, pair)
        return {"weights": model.get_weights(), "curves": run.outcome.curves}
    return None


def describe_towers(options):
    def describe(layer):
        if isinstance(layer, layers.Dropout):
            kept = np.count_nonzero(layer(np.ones((1, 100_000)), training=True)) / 100_000
            return f"Dropout keeps {kept:.0%}"
        return " ".join([type(layer).__name__, *(str(tuple(kernel.shape)) for kernel in layer.weights[:1])])

    return list(map(describe, towers((28, 28, 1), 10, **options).layers))


def interfaces_listened_on():
    found = [each for each in psutil.Process().net_connections("tcp") if each.status == psutil.CONN_LISTEN]
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.socket(fileno=os.dup(each.fd))) for each in found]
        return [each.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16) for each in listeners]


def fused_and_keras_adam(weight_decay):
    """The weights after five seeded gradients of very different sizes, some of them zero."""
    found = []
    for optimizer in (FusedAdam(0.1, weight_decay=weight_decay), keras.optimizers.AdamW(0.1, weight_decay)):
        random, weights = np.random.default_rng(0), keras.Variable(np.ones(50, np.float32))
        for _ in range(5):
            gradient = random.normal(size=50) * np.logspace(-9, 2, 50) * (random.random(50) < 0.8)
            optimizer.apply([tf.constant(gradient, tf.float32)], [weights])
        found.append(weights.numpy())
    return found


def muon_steps(settings, kernels, gradients):
    """The kernels of a convolution and of the head after an update for each of `gradients`."""
    model = keras.Sequential(
        [
            keras.Input((3, 3, 2)),
            *(layers.Conv2D(each.shape[-1], len(each), use_bias=False) for each in kernels),
        ]
    )
    model.set_weights(kernels)
    optimizer = build_optimizer(settings, model, len(gradients), "float32")
    for step in gradients:
        optimizer.apply(list(map(tf.constant, step)), model.trainable_variables)
    return model.get_weights()


def convolve_one_image():
    layers.Conv2D(4, 3)(np.ones((1, 8, 8, 3), np.float32))


def as_a_server_asks(folder, rows):
    return RegisteredModel(folder).load().predict(pd.DataFrame(rows)).to_dict("records")
