"""A moving average of the weights, which is validated and kept in their place.

Keras's `use_ema` has no warm-up, so a short run's average would be mostly the random weights.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import keras
import numpy as np
import tensorflow as tf

WARMUP_STEPS = 10


class Average:
    def __init__(self, model: keras.Model, decay: float) -> None:
        """With a decay of 0 it holds nothing, and the weights stand for themselves."""
        self._decay = decay
        self._followed = model.trainable_variables if decay else []
        # Outside the strategy: all replicas have the same weights, so one copy a worker will do.
        self.variables = [tf.Variable(each.numpy(), trainable=False) for each in self._followed]
        self._move = tf.function(self._move_each, autograph=False)

    def update(self, step: int) -> None:
        if self.variables:
            self._move(tf.constant(1 - min(self._decay, (1 + step) / (WARMUP_STEPS + step)), tf.float32))

    @contextmanager
    def in_place_of_the_weights(self) -> Iterator[None]:
        own: list[np.ndarray] = [each.numpy() for each in self._followed]
        for variable, average in zip(self._followed, self.variables, strict=True):
            variable.assign(average.numpy())
        yield
        for variable, value in zip(self._followed, own, strict=True):
            variable.assign(value)

    def _move_each(self, share: tf.Tensor) -> None:
        for average, variable in zip(self.variables, self._followed, strict=True):
            average.assign_add(share * (tf.convert_to_tensor(variable.value) - average))
