"""Small generators, and probes of them that the tests run on a worker."""

from contextlib import suppress

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from on_worker import Interrupted
from runs import fit_arguments
from trainshed.engines.keras.loop import train_model
from trainshed.events import Progress, listening
from trainshed.problems.generation.train import named_parameters, objective, open_split
from trainshed.problems.generation.unet import ClassEmbedding, GroupNorm, Upsample


def inputs_of(input_shape):
    return keras.Input(input_shape), keras.Input(()), keras.Input((), dtype="int64")


def small(input_shape, num_classes):
    """One of each of the UNet's own layers."""
    images, _, labels = inputs = inputs_of(input_shape)
    of_class = ClassEmbedding(num_classes + 1, 4, "class_emb")(labels)[:, None, None]
    features = GroupNorm(2, "gn")(layers.Conv2D(4, 2, strides=2)(images) + of_class)
    return keras.Model(inputs, Upsample(input_shape[-1], 2, "up")(features))


def absolute(input_shape, num_classes):
    model = small(input_shape, num_classes)
    model.compile(loss="mae")
    return model


def painter(input_shape, num_classes):
    """Learns a colour for each class in a few steps: it heads straight for it."""
    images, times, labels = inputs = inputs_of(input_shape)
    colour = layers.Embedding(num_classes + 1, input_shape[-1], "zeros")(labels)[:, None, None]
    return keras.Model(inputs, (colour - images) / (1.1 - times[:, None, None, None]))


def train(dataset, devices, model, settings, checkpoints, stop_after=None):
    def stop(event):
        if isinstance(event, Progress) and event.done == stop_after:
            raise Interrupted

    matching, trained = objective(*fit_arguments(open_split, dataset, model, settings, 0)), None
    with listening(stop), suppress(Interrupted):
        trained = train_model(matching, devices, settings, 0, checkpoints, settings.average_decay)
    return trained and {
        "weights": trained.model.get_weights(),
        "curves": trained.curves,
        "resumed_from_step": trained.resumed_from_step,
        "val_loss": float(
            np.mean(
                matching.measure(trained.model, matching.val_batch(np.arange(dataset.sizes["val"])), False)[
                    "loss"
                ]
            )
        ),
    }


def built(dataset, model, settings, inputs=None):
    """Its parameters by name, and its velocity for `inputs`."""
    matching = objective(*fit_arguments(open_split, dataset, model, settings, 0))
    network = matching.build()
    velocity = matching.velocity(network, *map(tf.constant, inputs or matching.probe)).numpy()
    return {name: variable.numpy() for name, variable in named_parameters(network).items()}, velocity


def batches(dataset, model, settings, asked):
    return [
        objective(*fit_arguments(open_split, dataset, model, settings, seed)).train_batch(rows, epoch)
        for seed, epoch, rows in asked
    ]
