"""One training step and one validation step, which give the same result on any number of replicas.

Keras's own `fit` does not: it weighs a short last batch differently on each number of devices.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainshed.engines.keras.objective import LoadedBatch, Objective

Gradients = list[tf.Tensor | None]

Tensors = tuple[tf.Tensor, ...]
Measures = dict[str, tf.Tensor]
Sums = dict[str, float]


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


class Steps:
    """`train` and `validate` take a global batch and return each measure's sum over it."""

    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        objective: Objective,
        model: keras.Model,
        optimizer: keras.optimizers.Optimizer,
    ) -> None:
        self.strategy = strategy
        self.objective = objective
        self.model = model
        self.optimizer = optimizer
        for layer in learning_batch_norms(model) if strategy.num_replicas_in_sync > 1 else ():
            layer.synchronized = True
        example = objective.train_batch(np.arange(1), epoch=0)
        self._share = tuple(tf.TensorSpec((None, *part.shape[1:]), part.dtype) for part in example)
        self._update = self._distribute(self._update_replica)
        self.validate = self._distribute(self._validate_replica)

    def train(self, batch: LoadedBatch) -> Sums:
        if len(batch.passes) == 1:
            return self._update(batch)
        sums = self._accumulate(batch)
        self._accumulator.apply()
        return sums

    @functools.cached_property
    def _accumulator(self) -> Accumulator:
        return Accumulator(self.strategy, self.model.trainable_variables, self.optimizer)

    @functools.cached_property
    def _accumulate(self) -> Callable[[LoadedBatch], Sums]:
        return self._distribute(self._accumulate_replica, self._accumulator.totals)

    def _update_replica(self, share: Tensors, divisor: tf.Tensor) -> Measures:
        measures, gradients = self._differentiate(share, divisor)
        self.optimizer.apply(gradients, self.model.trainable_variables)
        return measures

    def _accumulate_replica(self, share: Tensors, divisor: tf.Tensor, totals: list[tf.Variable]) -> Measures:
        measures, gradients = self._differentiate(share, divisor)
        self._accumulator.add(totals, gradients)
        return measures

    def _validate_replica(self, share: Tensors, _: tf.Tensor) -> Measures:
        measures = self.objective.measure(self.model, share, training=False)
        del measures["objective"]
        return measures

    def _differentiate(self, share: Tensors, divisor: tf.Tensor) -> tuple[Measures, Gradients]:
        # Gradients are summed over replicas and passes, so each row weighs 1 / (rows in the global batch).
        with tf.GradientTape() as tape:
            measures = self.objective.measure(self.model, share, training=True)
            losses = measures.pop("objective")
            loss = tf.reduce_sum(losses) / divisor
            # A penalty is a mean over the share, or the same on each. Either way it weighs as the share does.
            weight = tf.cast(tf.shape(losses)[0], loss.dtype) / divisor
            for penalty in self.model.losses:
                loss += tf.cast(tf.reduce_sum(penalty), loss.dtype) * weight
            loss = self.optimizer.scale_loss(loss)
        gradients = tape.gradient(loss, self.model.trainable_variables)
        # Adam squares a sparse gradient's repeated rows one by one, so its update would follow the shares.
        return measures, [
            None if gradient is None else tf.convert_to_tensor(gradient) for gradient in gradients
        ]

    def _distribute(
        self, on_replica: Callable[..., Measures], *own: list[Any]
    ) -> Callable[[LoadedBatch], Sums]:
        """Each of `own` is a further argument, with one value for each of this worker's replicas."""
        strategy = self.strategy

        def summed(*arguments: Any) -> Measures:
            return {name: tf.reduce_sum(values) for name, values in on_replica(*arguments).items()}

        def one_pass(shares: list[Tensors], divisor: tf.Tensor) -> Measures:
            spread, *more = (for_each_replica(strategy, values) for values in (shares, *own))
            sums = strategy.run(summed, args=(spread, divisor, *more))
            return {name: strategy.reduce("SUM", value, axis=None) for name, value in sums.items()}

        signature = [[self._share] * len(strategy.extended.worker_devices), tf.TensorSpec((), tf.float32)]
        graph = tf.function(one_pass, input_signature=signature)

        def run(batch: LoadedBatch) -> Sums:
            totals: Sums = {}
            for part in batch.passes:
                for name, value in graph(part.shares, np.float32(batch.rows * part.copies)).items():
                    totals[name] = totals.get(name, 0) + float(value) / part.copies
            return totals

        return run


def learning_batch_norms(model: keras.Model) -> list[keras.layers.BatchNormalization]:
    """A frozen one uses no statistics of the batch."""
    # The public `layers` stops at the first level, and users nest their blocks.
    layers = model._flatten_layers()
    return [each for each in layers if isinstance(each, keras.layers.BatchNormalization) and each.trainable]
