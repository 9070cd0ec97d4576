"""Adds up the gradients of several passes on each device, so that devices exchange them once an update.

Keras's `gradient_accumulation_steps` has a fixed count, which a short last batch does not fill.
"""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

Gradients = list[tf.Tensor | None]


class Accumulator:
    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        variables: list[keras.Variable],
        optimizer: keras.optimizers.Optimizer,
    ) -> None:
        self.variables = variables
        self.optimizer = optimizer
        self.totals = [self._zeros_on(device) for device in strategy.extended.worker_devices]
        self._has_gradient: list[bool] = []
        self.apply = tf.function(
            lambda: strategy.run(self._apply_replica, args=(for_each_replica(strategy, self.totals),)),
            autograph=False,
        )

    def add(self, totals: list[tf.Variable], gradients: Gradients) -> None:
        self._has_gradient = [gradient is not None for gradient in gradients]
        for total, gradient in zip(totals, gradients, strict=True):
            if gradient is not None:
                total.assign_add(gradient)

    def _apply_replica(self, totals: list[tf.Variable]) -> None:
        gradients = [
            total.read_value() if used else None
            for total, used in zip(totals, self._has_gradient, strict=True)
        ]
        self.optimizer.apply(gradients, self.variables)
        for total in totals:
            total.assign(tf.zeros_like(total))

    def _zeros_on(self, device: str) -> list[tf.Variable]:
        with tf.device(device):
            return [tf.Variable(tf.zeros(each.shape, each.dtype), trainable=False) for each in self.variables]


def for_each_replica(strategy: tf.distribute.Strategy, values: Sequence[Any]) -> Any:
    """Hand each of this worker's replicas its own of `values`."""
    return strategy.experimental_distribute_values_from_function(
        lambda replica: values[replica.replica_id_in_sync_group % len(values)]
    )
