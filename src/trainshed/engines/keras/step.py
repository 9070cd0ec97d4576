"""The Keras training step and validation step, which give the same result on any number of replicas.

Keras's own `fit` does not: it weighs a short last batch differently on each number of devices.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainshed.engines.keras.objective import LoadedBatch, Objective
from trainshed.errors import InputError
from trainshed.records import Devices

Gradients = list[tf.Tensor | None]
Tensors = tuple[tf.Tensor, ...]
Measures = dict[str, tf.Tensor]  # What `Objective.measure` returns: the loss and the metrics, by name.
Sums = dict[str, float]  # Each metric's sum over the rows of a global batch.
PendingSums = Callable[[], Sums]


class Steps:
    """The steps `train` and `validate`, which take a global batch.

    They return a function that gives each metric's sum. Only that waits for the devices.
    """

    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        objective: Objective,
        model: keras.Model,
        optimizer: keras.optimizers.Optimizer,
        with_xla: bool = False,
    ) -> None:
        self.strategy = strategy
        self.objective = objective
        self.model = model
        self.optimizer = optimizer
        if strategy.num_replicas_in_sync > 1:
            for layer in learning_batch_norms(model):
                layer.synchronized = True
        example = objective.train_batch(np.arange(1), epoch=0)
        self._shard_spec = tuple(tf.TensorSpec((None, *each.shape[1:]), each.dtype) for each in example)
        self._measure, self._gradients_of = self._measure_shard, self._differentiate
        if with_xla:  # The update stays outside, since loss scaling leaves the replica's context.
            self._measure = tf.function(self._measure_shard, jit_compile=True)
            self._gradients_of = tf.function(self._differentiate, jit_compile=True)
        self._update = self._distribute(self._update_replica)
        self.validate = self._distribute(self._validate_replica)

    def train(self, batch: LoadedBatch) -> PendingSums:
        """Make one optimizer update, accumulating gradients if the batch has several micro-batches."""
        if len(batch.micro_batches) == 1:
            return self._update(batch)
        sums = self._accumulate(batch)
        self._accumulator.apply()
        return sums

    def _update_replica(self, shard: Tensors, divisor: tf.Tensor) -> Measures:
        measures, gradients = self._gradients_of(shard, divisor)
        self.optimizer.apply(gradients, self.model.trainable_variables)
        return measures

    def _accumulate_replica(self, shard: Tensors, divisor: tf.Tensor, totals: list[tf.Variable]) -> Measures:
        measures, gradients = self._gradients_of(shard, divisor)
        self._accumulator.add(totals, gradients)
        return measures

    def _validate_replica(self, shard: Tensors, _: tf.Tensor) -> Measures:
        return self._measure(shard)

    def _measure_shard(self, shard: Tensors) -> Measures:
        measures = self.objective.measure(self.model, shard, training=False)
        del measures["objective"]
        return measures

    def _differentiate(self, shard: Tensors, divisor: tf.Tensor) -> tuple[Measures, Gradients]:
        """Run forward and backward on one shard. `divisor` counts the global batch's rows, with repeats."""
        # Gradients are summed over replicas and micro-batches, so each row weighs 1 / divisor.
        with tf.GradientTape() as tape:
            measures = self.objective.measure(self.model, shard, training=True)
            losses = measures.pop("objective")
            loss = tf.reduce_sum(losses) / divisor
            # A penalty is a mean over the shard, or the same on each. Either way it weighs as the shard does.
            weight = tf.cast(tf.shape(losses)[0], loss.dtype) / divisor
            for penalty in self.model.losses:
                loss += tf.cast(tf.reduce_sum(penalty), loss.dtype) * weight
            loss = self.optimizer.scale_loss(loss)
        gradients = tape.gradient(loss, self.model.trainable_variables)
        # Adam squares a sparse gradient's repeated rows one by one, so its update would depend on the shards.
        dense = [None if gradient is None else tf.convert_to_tensor(gradient) for gradient in gradients]
        return measures, dense

    @functools.cached_property
    def _accumulator(self) -> "_Accumulator":
        return _Accumulator(self.strategy, self.model.trainable_variables, self.optimizer)

    @functools.cached_property
    def _accumulate(self) -> Callable[[LoadedBatch], PendingSums]:
        return self._distribute(self._accumulate_replica, self._accumulator.totals)

    def _distribute(
        self, on_replica: Callable[..., Measures], *extra_arguments: list[Any]
    ) -> Callable[[LoadedBatch], PendingSums]:
        """Compile a function of one shard into one of a global batch, which sums the metrics.

        Each of `extra_arguments` has one value for each of this worker's replicas.
        """
        strategy = self.strategy

        def summed(*arguments: Any) -> Measures:
            return {name: tf.reduce_sum(values) for name, values in on_replica(*arguments).items()}

        def run_micro_batch(shards: list[Tensors], divisor: tf.Tensor) -> Measures:
            shard, *extras = (for_each_replica(strategy, values) for values in (shards, *extra_arguments))
            sums = strategy.run(summed, args=(shard, divisor, *extras))
            return {name: strategy.reduce("SUM", value, axis=None) for name, value in sums.items()}

        shard_specs = [self._shard_spec] * len(strategy.extended.worker_devices)
        graph = tf.function(run_micro_batch, input_signature=[shard_specs, tf.TensorSpec((), tf.float32)])

        def run(batch: LoadedBatch) -> PendingSums:
            parts = [
                (graph(each.shards, np.float32(batch.rows * each.copies)), each.copies)
                for each in batch.micro_batches
            ]
            return lambda: {
                name: sum(float(sums[name]) / copies for sums, copies in parts) for name in parts[0][0]
            }

        return run


def uses_xla(wanted: bool | None, devices: Devices, objective: Objective, model: keras.Model) -> bool:
    """Decide on `train.compile`. By default XLA is on where Keras's `fit` has it on: for one GPU."""
    if wanted is None:
        # XLA compiles once for each shape.
        is_suited = not getattr(objective, "is_ragged", False) and all(
            layer.supports_jit for layer in model._flatten_layers()
        )
        return is_suited and devices.kind == "GPU" and devices.strategy == "one_device"
    if wanted and devices.strategy != "one_device":
        raise InputError("In Keras, train.compile=true needs strategy=one_device.")
    return wanted


def for_each_replica(strategy: tf.distribute.Strategy, values: Sequence[Any]) -> Any:
    """Distribute `values`, one to each of this worker's replicas."""
    return strategy.experimental_distribute_values_from_function(
        lambda replica: values[replica.replica_id_in_sync_group % len(values)]
    )


def learning_batch_norms(model: keras.Model) -> list[keras.layers.BatchNormalization]:
    """Return the batch norm layers that use the batch's statistics, which frozen ones do not."""
    # The public `layers` stops at the first level, and users nest their blocks.
    layers = model._flatten_layers()
    return [each for each in layers if isinstance(each, keras.layers.BatchNormalization) and each.trainable]


class _Accumulator:
    """Sums each replica's gradients over micro-batches. `apply` makes the update and zeroes the sums."""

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
