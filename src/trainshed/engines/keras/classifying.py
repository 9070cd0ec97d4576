"""Reads the outputs of any Keras classifier."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from trainshed.engines.building import blaming
from trainshed.engines.settings import ModelSettings
from trainshed.errors import InputError


class Head:
    def __init__(self, model: ModelSettings, classes: int) -> None:
        self.model_settings = model
        self.classes = classes
        self.ends_in_softmax = False

    def examine(self, call_model: Callable[[], tf.Tensor], rows: int) -> None:
        with blaming(self.model_settings):
            outputs = np.asarray(call_model(), np.float32)
        if outputs.shape != (rows, self.classes):
            raise InputError(
                f"{self.model_settings.target} should give one output for each of the {self.classes} "
                f"classes, but for {rows} examples its outputs have the shape {outputs.shape}. "
                "End it in Dense(num_classes)."
            )
        # Notebook models often end in a softmax, and a second one on top would quietly cripple them.
        self.ends_in_softmax = bool(outputs.min() >= 0 and np.allclose(outputs.sum(axis=1), 1, atol=0.01))

    def log_probabilities(self, outputs: tf.Tensor) -> tf.Tensor:
        outputs = tf.cast(outputs, tf.float32)
        return tf.math.log(outputs + 1e-30) if self.ends_in_softmax else tf.nn.log_softmax(outputs)

    def judge(self, log_probabilities: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each row's cross-entropy, and 1 where it is right."""
        loss = -tf.reduce_sum(tf.one_hot(labels, self.classes) * log_probabilities, axis=1)
        return loss, tf.cast(tf.argmax(log_probabilities, axis=1) == labels, tf.float32)
