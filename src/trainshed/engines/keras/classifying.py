"""Reads the outputs of any Keras classifier: logits, a softmax or sigmoids."""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from trainshed.engines.building import blaming
from trainshed.engines.keras.compiled_loss import CompiledLoss, Ending, adapt_loss
from trainshed.engines.settings import ModelSettings
from trainshed.errors import InputError
from trainshed.events import Note, emit

PASS_THROUGH = ("Identity", "Cast", "Reshape", "Squeeze")


class Head:
    def __init__(self, model: ModelSettings, classes: int) -> None:
        self.model_settings = model
        self.classes = classes
        self.ending: Ending = "logits"
        self.own_loss: CompiledLoss | None = None  # None where it trains on our cross-entropy.

    def examine(self, model: keras.Model, call_model: Callable[[], tf.Tensor], rows: int) -> None:
        """Find out what the model's outputs are, and which loss it asks for."""
        with blaming(self.model_settings):
            outputs = np.asarray(call_model(), np.float32)
        is_binary = self.classes == 2 and outputs.shape == (rows, 1)
        if outputs.shape != (rows, self.classes) and not is_binary:
            raise InputError(
                f"{self.model_settings.target} should give one output for each of the {self.classes} "
                f"classes, but for {rows} examples its outputs have the shape {outputs.shape}. "
                "End it in Dense(num_classes)."
            )
        # Notebook models often end in one of these, and a softmax on top would quietly cripple them.
        if outputs.min() >= 0 and outputs.max() <= 1 and _last_operation(call_model) == "Sigmoid":
            self.ending = "sigmoid"
        elif outputs.min() >= 0 and np.allclose(outputs.sum(axis=1), 1, atol=0.01):
            self.ending = "softmax"
        own_loss = adapt_loss(model, self.model_settings, self.ending, outputs.shape[1])
        if own_loss and not self.own_loss:  # The model is built again for its export.
            emit(
                Note(f"training on the model's own loss, {own_loss.name}; the reported loss is cross-entropy")
            )
        self.own_loss = own_loss

    def log_probabilities(self, outputs: tf.Tensor) -> tf.Tensor:
        if self.ending == "softmax":
            return tf.math.log(tf.cast(outputs, tf.float32) + 1e-30)
        logits = _undo_sigmoid(outputs) if self.ending == "sigmoid" else tf.cast(outputs, tf.float32)
        if logits.shape[-1] == 1:  # That of the second of two classes.
            logits = tf.concat([tf.zeros_like(logits), logits], axis=1)
        return tf.nn.log_softmax(logits)

    def judge(self, log_probabilities: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each row's cross-entropy, and 1 where it is right."""
        loss = -tf.reduce_sum(tf.one_hot(labels, self.classes) * log_probabilities, axis=1)
        return loss, tf.cast(tf.argmax(log_probabilities, axis=1) == labels, tf.float32)


def _last_operation(call_model: Callable[[], tf.Tensor]) -> str:
    """Values alone cannot tell sigmoids from small logits, and a layer of any kind may apply them."""
    operation = tf.function(call_model).get_concrete_function().outputs[0].op
    while operation.type in PASS_THROUGH:
        operation = operation.inputs[0].op
    return str(operation.type)


def _undo_sigmoid(outputs: tf.Tensor) -> tf.Tensor:
    # Keras keeps the logits on its activation's output, for where the sigmoid has rounded to 0 or 1.
    if (logits := getattr(outputs, "_keras_logits", None)) is not None:
        return tf.cast(logits, tf.float32)
    clipped = tf.clip_by_value(tf.cast(outputs, tf.float32), 1e-7, 1 - 1e-7)
    return tf.math.log(clipped) - tf.math.log1p(-clipped)
