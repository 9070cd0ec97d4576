"""Finds a classifier's last activation, and adapts the loss that it was compiled with to our loop."""

import inspect
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf

from trainshed.engines.building import reporting_model_errors
from trainshed.errors import InputError
from trainshed.events import Note, emit
from trainshed.settings import ModelSettings

Activation = Literal["logits", "softmax", "sigmoid"]

CROSS_ENTROPIES = (keras.losses.categorical_crossentropy, keras.losses.sparse_categorical_crossentropy)
DEFAULT_OPTIONS = {"axis": -1, "label_smoothing": 0, "ignore_class": None}
CONFIDENT_LOGIT = 4
PASS_THROUGH = ("Identity", "Cast", "Reshape", "Squeeze")


@dataclass(frozen=True)
class CompiledLoss:
    """The loss that a user's model was compiled with, as a function of outputs and class numbers."""

    name: str
    function: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
    one_hot: bool

    def __call__(self, outputs: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        """Return each row's loss."""
        if outputs.shape[-1] == 1:
            targets = tf.cast(labels[:, None], tf.float32)
        else:
            targets = tf.one_hot(labels, outputs.shape[-1]) if self.one_hot else labels
        return per_row(self.function, targets, tf.cast(outputs, tf.float32))


def per_row(loss: Any, targets: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
    """Return a user's loss for each row. A mean is given to every row, which keeps its weight."""
    function = loss.call if isinstance(loss, keras.losses.Loss) else loss  # Before the mean over the rows.
    losses, rows = tf.cast(function(targets, outputs), tf.float32), tf.shape(outputs)[0]
    if losses.shape.rank == 0:
        return tf.fill([rows], losses)
    return tf.reduce_mean(tf.reshape(losses, (rows, -1)), axis=1)


class Head:
    """Turns a classifier's outputs, whether logits, softmax or sigmoid, into log-probabilities and losses."""

    def __init__(self, model: ModelSettings, classes: int) -> None:
        self.model_settings = model
        self.classes = classes
        self.activation: Activation = "logits"
        self.custom_loss: CompiledLoss | None = None  # None where it trains on our cross-entropy.

    def inspect_model(self, model: keras.Model, call_model: Callable[[], tf.Tensor], rows: int) -> None:
        """Find the model's last activation and its compiled loss. `call_model` runs it on `rows` examples."""
        with reporting_model_errors(self.model_settings):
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
            self.activation = "sigmoid"
        elif outputs.min() >= 0 and np.allclose(outputs.sum(axis=1), 1, atol=0.01):
            self.activation = "softmax"
        custom_loss = _adapt_loss(model, self.model_settings, self.activation, outputs.shape[1])
        if custom_loss and not self.custom_loss:  # The model is built again for its export.
            note = f"training on the model's own loss, {custom_loss.name}; the reported loss is cross-entropy"
            emit(Note(note))
        self.custom_loss = custom_loss

    def log_probabilities(self, outputs: tf.Tensor) -> tf.Tensor:
        if self.activation == "softmax":
            return tf.math.log(tf.cast(outputs, tf.float32) + 1e-30)
        logits = _undo_sigmoid(outputs) if self.activation == "sigmoid" else tf.cast(outputs, tf.float32)
        if logits.shape[-1] == 1:  # A single logit is that of the second class.
            logits = tf.concat([tf.zeros_like(logits), logits], axis=1)
        return tf.nn.log_softmax(logits)

    def loss_and_accuracy(
        self, log_probabilities: tf.Tensor, labels: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Return each row's cross-entropy, and 1 for each row that is classified correctly."""
        loss = -tf.reduce_sum(tf.one_hot(labels, self.classes) * log_probabilities, axis=1)
        return loss, tf.cast(tf.argmax(log_probabilities, axis=1) == labels, tf.float32)


def read_loss(model: keras.Model, settings: ModelSettings) -> Any:
    """Return the loss that `model` was compiled with, or None. Refuse one that only Keras's `fit` can run."""
    for method in ("train_step", "compute_loss"):
        if getattr(type(model), method) is not getattr(keras.Model, method):
            raise InputError(
                f"{settings.target} gives a model with its own {method}, which our loop does not call. "
                "Pass the loss to `compile`, or add it with `add_loss` in a layer."
            )
    losses = keras.tree.flatten(getattr(model, "loss", None))
    if len(losses) > 1:
        raise InputError(f"{settings.target} is compiled with {len(losses)} losses, and may have only one.")
    return keras.losses.get(losses[0]) if losses else None


def loss_name(loss: Any) -> str:
    return str(getattr(loss, "__name__", type(loss).__name__))


def _adapt_loss(
    model: keras.Model, settings: ModelSettings, activation: Activation, num_outputs: int
) -> CompiledLoss | None:
    """Return the model's compiled loss, or None if that is the plain cross-entropy."""
    loss = read_loss(model, settings)
    if loss is None and activation == "sigmoid" and num_outputs > 1:
        loss = keras.losses.binary_crossentropy
    if loss is None or _is_cross_entropy(loss, num_outputs):
        return None
    name, from_logits = loss_name(loss), _options_of(loss).get("from_logits")
    if from_logits is not None and from_logits != (activation == "logits"):
        raise InputError(
            f"{settings.target} ends in {activation}, but its loss {name} has from_logits={from_logits}. "
            f"Compile it with from_logits={not from_logits}."
        )
    causes = []
    for one_hot in (True, False):
        candidate = CompiledLoss(name, loss, one_hot)
        if (cause := _why_unfit(candidate, activation, num_outputs)) is None:
            return candidate
        causes.append(cause)
    raise InputError(
        f"{settings.target} is compiled with the loss {name}, which does not fit its outputs. "
        f"With one-hot labels {causes[0]}. With class numbers {causes[1]}."
    )


def _options_of(loss: Any) -> dict[str, Any]:
    """Return a loss function's defaults, or the arguments that one of Keras's loss classes was given."""
    if isinstance(loss, keras.losses.Loss):
        return dict(getattr(loss, "_fn_kwargs", {}))
    parameters = inspect.signature(loss).parameters.items()
    return {name: each.default for name, each in parameters if each.default is not each.empty}


def _is_cross_entropy(loss: Any, num_outputs: int) -> bool:
    plain = (keras.losses.binary_crossentropy,) if num_outputs == 1 else CROSS_ENTROPIES
    options = _options_of(loss)
    is_unchanged = all(options.get(name, value) == value for name, value in DEFAULT_OPTIONS.items())
    is_keras_own = getattr(loss, "__module__", "").startswith("keras.")
    return is_keras_own and getattr(loss, "fn", loss) in plain and is_unchanged


def _why_unfit(loss: CompiledLoss, activation: Activation, num_outputs: int) -> str | None:
    """Return why the loop cannot train on `loss`, or None if it can.

    A loss does not say how it takes its labels, but only the right way prefers right predictions to wrong.
    """
    classes = max(num_outputs, 2)
    # There are more rows than classes, so that no axis can pass for the other.
    labels = tf.range(classes + 1, dtype=tf.int64) % classes

    def losses_when_off_by(shift: int, rows: slice = slice(None)) -> np.ndarray:
        logits = CONFIDENT_LOGIT * (2 * tf.one_hot((labels + shift) % classes, classes)[:, -num_outputs:] - 1)
        activate = keras.activations.get(None if activation == "logits" else activation)
        return np.asarray(loss(activate(logits[rows]), labels[rows]))

    try:
        right, wrong = losses_when_off_by(0), losses_when_off_by(1)
        in_parts = np.r_[losses_when_off_by(1, slice(1)), losses_when_off_by(1, slice(1, None))]
    except Exception as error:  # It is the user's code.
        return f"it raises {type(error).__name__}: {textwrap.shorten(str(error), 200).rstrip('.')}"
    if not ((right <= wrong).all() and (right < wrong).any()):  # A class may weigh nothing.
        return "it is no lower for right answers than for wrong ones"
    if not np.isclose(in_parts.mean(), wrong.mean(), rtol=1e-4):
        return "it is neither a value for each example nor their mean, so devices could not share a batch"
    return None


def _last_operation(call_model: Callable[[], tf.Tensor]) -> str:
    """Return the type of the graph's last real operation.

    Values alone cannot tell sigmoids from small logits, and a layer of any kind may apply a sigmoid.
    """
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
