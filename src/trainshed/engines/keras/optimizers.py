"""The optimizer and its learning-rate schedule."""

from collections.abc import Iterator
from contextlib import contextmanager

import keras
import numpy as np
import tensorflow as tf

from trainshed.engines.settings import TrainSettings

WARMUP_START = 0.04  # Of the peak rate.
LR_FACTOR = "lr_share"  # A variable with this attribute learns at that share of the rate, and does not decay.

WARMUP_STEPS = 10


class AgreeingLossScale(keras.optimizers.LossScaleOptimizer):  # type: ignore[misc]
    """Keras's own looks for an overflow before the gradients are summed, and on one replica only.

    One on another replica then reaches the weights, or leaves workers waiting for each other.
    """

    def apply(self, grads: list[tf.Tensor | None], trainable_variables: list[keras.Variable]) -> None:
        replica = tf.distribute.get_replica_context()
        overflows = replica.all_reduce("SUM", 1 - tf.cast(self.check_finite(grads), tf.float32))
        unscaled = [None if gradient is None else gradient / self.dynamic_scale for gradient in grads]

        # Replicas cannot meet inside a condition, so the condition goes around them.
        def decide(strategy: tf.distribute.Strategy, overflows: tf.Tensor, unscaled: list[tf.Tensor]) -> None:
            def update() -> None:
                strategy.extended.call_for_each_replica(
                    self.inner_optimizer.apply, args=(unscaled, trainable_variables)
                )

            finite = tf.equal(strategy.experimental_local_results(overflows)[0], 0)
            tf.cond(finite, update, lambda: None)
            steady = tf.where(finite, self.step_counter + 1, 0)
            grow = steady >= self.dynamic_growth_steps
            self.dynamic_scale.assign(self.dynamic_scale * tf.where(finite, tf.where(grow, 2.0, 1.0), 0.5))
            self.step_counter.assign(steady % self.dynamic_growth_steps)

        replica.merge_call(decide, args=(overflows, unscaled))


class FusedAdam(keras.optimizers.Adam):  # type: ignore[misc]
    """Keras's update, as one kernel in place of eleven passes over each weight. With a decay it is AdamW."""

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor) -> None:
        index = self._get_variable_index(variable)
        step, lr, beta1, beta2, epsilon = (
            keras.ops.cast(each, variable.dtype)
            for each in (self.iterations + 1, learning_rate, self.beta_1, self.beta_2, self.epsilon)
        )
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[index].value.handle,
            v=self._velocities[index].value.handle,
            beta1_power=beta1**step,
            beta2_power=beta2**step,
            lr=lr,
            beta1=beta1,
            beta2=beta2,
            epsilon=epsilon,
            grad=tf.cast(gradient, variable.dtype),
        )


def build_optimizer(
    settings: TrainSettings, model: keras.Model, total_steps: int, precision: str
) -> keras.optimizers.Optimizer:
    rate = _schedule(settings, total_steps)
    if settings.optimizer == "sgd":
        optimizer = keras.optimizers.SGD(rate, momentum=settings.momentum)
    elif settings.optimizer == "adam":
        optimizer = FusedAdam(rate)
    else:
        optimizer = FusedAdam(rate, weight_decay=settings.weight_decay)
    if slowed := [variable for variable in model.trainable_variables if hasattr(variable, LR_FACTOR)]:
        _slow_down(optimizer, slowed)
    if precision == "mixed_float16":
        optimizer = AgreeingLossScale(optimizer)  # Small gradients underflow in float16.
    optimizer.build(model.trainable_variables)
    return optimizer


def _slow_down(optimizer: keras.optimizers.Optimizer, variables: list[keras.Variable]) -> None:
    """Scaling their gradients would not do: Adam's step is the same at any scale."""
    # A strategy hands `update_step` one device's copy of a variable, and only the key is the same for all.
    shares = {optimizer._var_key(variable): getattr(variable, LR_FACTOR) for variable in variables}
    at_full_rate = optimizer.update_step

    def update_step(gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor) -> None:
        at_full_rate(gradient, variable, learning_rate * shares.get(optimizer._var_key(variable), 1))

    optimizer.update_step = update_step
    optimizer.exclude_from_weight_decay(variables)


def _schedule(settings: TrainSettings, total_steps: int) -> float | keras.optimizers.schedules.CosineDecay:
    if settings.schedule == "constant":
        return settings.lr
    warmup = int(total_steps * settings.warmup_share)
    return keras.optimizers.schedules.CosineDecay(
        initial_learning_rate=settings.lr * WARMUP_START if warmup else settings.lr,
        decay_steps=max(total_steps - warmup, 1),
        warmup_target=settings.lr if warmup else None,
        warmup_steps=warmup,
    )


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
