"""What the tests of jets run on a worker."""

import keras
import numpy as np
import tensorflow as tf

from runs import fit_arguments
from trainshed.engines.keras.loop import train_model
from trainshed.problems.jets.pfn import pfn
from trainshed.problems.jets.train import Tagger, open_split
from trainshed.serving.particles import Reader


def answers(batches, pad_value=0):
    """A seeded network's logits for each batch of raw jets, and those of the plain masked form."""
    keras.utils.set_random_seed(0)
    model, reader, found = pfn(13, 2, [8, 6], [7], 0, 0), Reader("jet", pad_value, 4), []
    for padded in batches:
        particles, counts = reader.strip(padded)
        features = reader.encode(particles, counts).astype(np.float32)
        mask = (padded != pad_value).any(axis=2)
        padded = np.zeros((*mask.shape, 13))
        padded[mask] = features
        masked = _dense((_dense(padded, model.phi, 2) * mask[..., None]).sum(axis=1), model.f, 1)
        found.append((model((features, counts)).numpy(), masked))
    return found


def in_parts_and_whole(batches):
    """For each list of counts, the logits and gradients as training works them out, and in one piece."""
    keras.utils.set_random_seed(0)
    model, found = pfn(3, 2, [8, 6], [7], 0, 0), []

    def differentiate(inputs, training):
        with tf.GradientTape() as tape:
            logits = model(inputs, training=training)
            loss = tf.reduce_sum(logits**2)
        return np.concatenate([np.ravel(each) for each in [logits, *tape.gradient(loss, model.weights)]])

    for counts in batches:
        inputs = keras.random.normal((sum(counts), 3)), tf.constant(counts)
        found.append((differentiate(inputs, True), differentiate(inputs, False)))
    return found


def _dense(values, network, relus):
    weights = network.get_weights()
    for layer, (kernel, bias) in enumerate(zip(weights[::2], weights[1::2], strict=True)):
        values = values @ kernel + bias
        values = np.maximum(values, 0) if layer < relus else values
    return values


def describe(options):
    model = pfn(13, 2, **options)
    return [
        f"drop {layer.rate}"
        if isinstance(layer, keras.layers.Dropout)
        else f"{layer.units} {layer.activation.__name__} {type(layer.kernel_initializer).__name__}"
        for layer in [*model.phi.layers, *model.f.layers]
    ]


def train(dataset, devices, model, settings, checkpoints):
    tagger = Tagger(*fit_arguments(open_split, dataset, model, settings))
    trained = train_model(tagger, devices, settings, 0, checkpoints)
    return trained and {
        "weights": trained.model.get_weights(),
        "curves": trained.curves,
        "mean": tagger.mean,
        "spread": tagger.std,
        "weight by class": np.bincount(tagger.train.labels, tagger.train_weights[:, 1]),
    }
