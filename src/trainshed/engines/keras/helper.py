"""`trainshed.fit_keras`: the Keras loop, for a user's `fit` to call with their own arrays and loss."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainshed.cache.dependencies import tracing_paths
from trainshed.engines.arrays import as_arrays, check_framework
from trainshed.engines.batches import Rows, check_loss_splits
from trainshed.engines.keras.loop import train_model
from trainshed.engines.keras.losses import per_row
from trainshed.engines.keras.objective import Batch
from trainshed.engines.run import Run
from trainshed.errors import InputError
from trainshed.records import Split


def fit_keras(
    run: Run,
    build: Callable[[], keras.Model],
    loss: Any,
    train: tuple[Any, Any],
    val: tuple[Any, Any] | None = None,
) -> keras.Model:
    """Train the model that `build()` returns, by the recipe's `train` and `strategy`, and return it.

    `train` and `val` are (inputs, targets), and `loss(y_true, y_pred)` is any Keras loss. The loop logs,
    stops early, checkpoints and resumes. Of several workers, only one goes on after this call.
    """
    check_framework(run, "keras")
    if isinstance(build, keras.Model):
        raise InputError(
            "fit_keras builds the model on its devices. Give it a function, as in lambda: build()."
        )
    return run.train_with(train_model, _Arrays(run, build, loss, train, val))


class _Arrays:
    def __init__(self, run: Run, build: Callable[[], keras.Model], loss: Any, train: Any, val: Any) -> None:
        self.run, self._build, self.loss = run, build, keras.losses.get(loss)
        self.train = as_arrays(train, "train")
        self.val = [each[:0] for each in self.train] if val is None else as_arrays(val, "val")
        self.sizes: dict[Split, int] = {"train": len(self.train[0]), "val": len(self.val[0])}

    def build(self) -> keras.Model:
        model = tracing_paths()(self._build)()

        def losses(rows: Rows) -> tf.Tensor:
            return self.measure(model, tuple(map(tf.constant, self.train_batch(rows, 0))), False)["loss"]

        losses(np.arange(min(self.sizes["train"], 2)))  # It creates the weights, and shows a mistake plainly.
        check_loss_splits(losses, self.sizes["train"], self.run.settings, self.run.devices.replicas)
        return model

    def train_batch(self, rows: Rows, epoch: int) -> Batch:
        return tuple(each[rows] for each in self.train)

    def val_batch(self, rows: Rows) -> Batch:
        return tuple(each[rows] for each in self.val)

    def measure(
        self, model: keras.Model, batch: tuple[tf.Tensor, ...], training: bool
    ) -> dict[str, tf.Tensor]:
        *inputs, targets = batch
        outputs = tf.cast(model(inputs[0] if len(inputs) == 1 else inputs, training=training), tf.float32)
        if targets.shape.rank == 1 and outputs.shape[1:] == [1]:  # Else the two would broadcast to a square.
            targets = targets[:, None]
        loss = per_row(self.loss, tf.cast(targets, tf.float32), outputs)
        return {"objective": loss, "loss": loss}
