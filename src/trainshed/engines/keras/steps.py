"""One training step and one validation step, which give the same result on any number of replicas.

Keras's own `fit` does not: it weighs a short last batch differently on each number of devices.
"""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from trainshed.engines.keras.objective import Batch, Objective

Tensors = tuple[tf.Tensor, ...]
Sums = dict[str, float]


class Steps:
    """`train` and `validate` take a global batch and return each measure's sum over it."""

    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        objective: Objective,
        model: keras.Model,
        optimizer: keras.optimizers.Optimizer,
        example: Batch,
    ) -> None:
        self.strategy = strategy
        self.objective = objective
        self.model = model
        self.optimizer = optimizer
        if strategy.num_replicas_in_sync > 1:
            _synchronize_batch_norm(model)
        self.train = self._distribute(self._train_replica, example)
        self.validate = self._distribute(self._validate_replica, example)

    def _train_replica(self, share: Tensors, global_rows: tf.Tensor) -> dict[str, tf.Tensor]:
        with tf.GradientTape() as tape:
            measures = self.objective.measure(self.model, share, training=True)
            # Gradients are summed over replicas, so each row weighs 1 / (rows in the global batch).
            loss = tf.reduce_sum(measures.pop("objective")) / global_rows
            for penalty in self.model.losses:
                loss += tf.cast(tf.reduce_sum(penalty), loss.dtype) / self.strategy.num_replicas_in_sync
            loss = self.optimizer.scale_loss(loss)
        variables = self.model.trainable_variables
        self.optimizer.apply(tape.gradient(loss, variables), variables)
        return measures

    def _validate_replica(self, share: Tensors, _: tf.Tensor) -> dict[str, tf.Tensor]:
        measures = self.objective.measure(self.model, share, training=False)
        del measures["objective"]
        return measures

    def _distribute(
        self, on_replica: Callable[[Tensors, tf.Tensor], dict[str, tf.Tensor]], example: Batch
    ) -> Callable[[Batch], Sums]:
        def summed(share: Tensors, global_rows: tf.Tensor) -> dict[str, tf.Tensor]:
            return {name: tf.reduce_sum(values) for name, values in on_replica(share, global_rows).items()}

        def step(*batch: tf.Tensor) -> dict[str, tf.Tensor]:
            rows = tf.shape(batch[0])[0]

            # Shares of a short batch are uneven and never padded: batch norm would count padding.
            def share(replica: tf.distribute.experimental.ValueContext) -> Tensors:
                index, count = replica.replica_id_in_sync_group, replica.num_replicas_in_sync
                with tf.device("CPU:0"):
                    return tuple(part[rows * index // count : rows * (index + 1) // count] for part in batch)

            shares = self.strategy.experimental_distribute_values_from_function(share)
            sums = self.strategy.run(summed, args=(shares, tf.cast(rows, tf.float32)))
            return {name: self.strategy.reduce("SUM", value, axis=None) for name, value in sums.items()}

        signature = [tf.TensorSpec((None, *part.shape[1:]), part.dtype) for part in example]
        graph = tf.function(step, input_signature=signature)
        replicas = self.strategy.num_replicas_in_sync

        def run(batch: Batch) -> Sums:
            # oneDNN's convolution crashes on an empty share. Whole copies of a batch change no mean.
            copies = replicas if len(batch[0]) < replicas else 1
            sums = graph(*(np.concatenate([part] * copies) if copies > 1 else part for part in batch))
            return {name: float(value) / copies for name, value in sums.items()}

        return run


def _synchronize_batch_norm(model: keras.Model) -> None:
    # The public `layers` stops at the first level, and users nest their blocks.
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.synchronized = True
