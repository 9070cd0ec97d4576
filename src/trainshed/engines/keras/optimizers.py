"""The optimizer, its learning-rate schedule and loss scaling, and the moving average of the weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainshed.engines.muon import orthogonaliser
from trainshed.engines.settings import LR_FACTOR, TrainSettings

WARMUP_START = 0.04  # The first learning rate, as a fraction of the peak.
AVERAGE_WARMUP_STEPS = 10


def build_optimizer(
    settings: TrainSettings, model: keras.Model, total_steps: int, precision: str
) -> keras.optimizers.Optimizer:
    """Return the optimizer that `settings` names, built for the model's trainable variables."""
    rate = _schedule(settings, total_steps)
    if settings.optimizer == "sgd":
        optimizer = keras.optimizers.SGD(rate, momentum=settings.momentum)
    elif settings.optimizer == "adam":
        optimizer = FusedAdam(rate)
    elif settings.optimizer == "muon":
        optimizer = Muon(rate, settings, _hidden_kernels(model))
    else:
        optimizer = FusedAdam(rate, weight_decay=settings.weight_decay)
    if scaled := [variable for variable in model.trainable_variables if hasattr(variable, LR_FACTOR)]:
        _scale_learning_rates(optimizer, scaled)
    if precision == "mixed_float16":
        optimizer = SyncedLossScale(optimizer)  # Small gradients underflow in float16.
    optimizer.build(model.trainable_variables)
    return optimizer


class FusedAdam(keras.optimizers.Adam):  # type: ignore[misc]
    """Keras's Adam as one kernel, in place of eleven passes over each weight. With a decay it is AdamW."""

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


class Muon(FusedAdam):
    """Muon for `kernels`, and AdamW for the rest. Keras's own Muon leaves the weights' norms free."""

    def __init__(self, rate: Any, settings: TrainSettings, kernels: list[keras.Variable]) -> None:
        super().__init__(rate, weight_decay=settings.weight_decay)
        self._kernels = set(map(self._var_key, kernels))
        self._momentum, self._lr_factor = settings.momentum, settings.muon_lr_factor

    def _use_weight_decay(self, variable: keras.Variable) -> bool:
        return self._var_key(variable) not in self._kernels and super()._use_weight_decay(variable)

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor) -> None:
        if self._var_key(variable) not in self._kernels:
            super().update_step(gradient, variable, learning_rate)
            return
        slot = self._momentums[self._get_variable_index(variable)].value
        momentum = slot * self._momentum + gradient
        matrix = tf.reshape(gradient + self._momentum * momentum, (-1, variable.shape[-1]))
        is_tall, rank = matrix.shape[0] >= matrix.shape[1], min(matrix.shape)
        gram = tf.matmul(matrix, matrix, transpose_a=is_tall, transpose_b=not is_tall)
        factor = orthogonaliser(gram, tf.eye(rank), tf.linalg.trace)
        norm = tf.sqrt(2 * tf.nn.l2_loss(variable))
        factor *= learning_rate * self._lr_factor * norm / rank**0.5
        moved = variable - tf.reshape(matrix @ factor if is_tall else factor @ matrix, variable.shape)
        slot.assign(momentum)
        variable.assign(moved * (norm * tf.math.rsqrt(2 * tf.nn.l2_loss(moved))))


def _hidden_kernels(model: keras.Model) -> list[keras.Variable]:
    """Return the kernels but for the last, which is the head, and those at zero, which would stay there."""
    kernels = [each for each in model.trainable_variables if each.name == "kernel" and each.ndim > 1]
    return [each for each in kernels[:-1] if each.numpy().any()]


class SyncedLossScale(keras.optimizers.LossScaleOptimizer):  # type: ignore[misc]
    """Dynamic loss scaling in which all replicas skip an update if any of them overflows.

    Keras's own looks for an overflow before the gradients are summed, and on one replica only. An overflow on
    another replica then reaches the weights, or leaves workers waiting for each other.
    """

    def apply(self, grads: list[tf.Tensor | None], trainable_variables: list[keras.Variable]) -> None:
        replica = tf.distribute.get_replica_context()
        overflows = replica.all_reduce("SUM", 1 - tf.cast(self.check_finite(grads), tf.float32))
        unscaled = [None if gradient is None else gradient / self.dynamic_scale for gradient in grads]

        # Replicas cannot synchronise inside a `tf.cond`, so the condition goes around all of them.
        def update_if_finite(
            strategy: tf.distribute.Strategy, overflows: tf.Tensor, unscaled: list[tf.Tensor]
        ) -> None:
            def update() -> None:
                strategy.extended.call_for_each_replica(
                    self.inner_optimizer.apply, args=(unscaled, trainable_variables)
                )

            finite = tf.equal(strategy.experimental_local_results(overflows)[0], 0)
            tf.cond(finite, update, lambda: None)
            finite_steps = tf.where(finite, self.step_counter + 1, 0)
            grow = finite_steps >= self.dynamic_growth_steps
            self.dynamic_scale.assign(self.dynamic_scale * tf.where(finite, tf.where(grow, 2.0, 1.0), 0.5))
            self.step_counter.assign(finite_steps % self.dynamic_growth_steps)

        replica.merge_call(update_if_finite, args=(overflows, unscaled))


class WeightAverage:
    """An exponential moving average of the trainable weights. With a decay of 0 it does nothing."""

    def __init__(self, model: keras.Model, decay: float) -> None:
        self._decay = decay
        self._weights = model.trainable_variables if decay else []
        # Outside the strategy: all replicas have the same weights, so one copy on each worker will do.
        self.variables = [tf.Variable(each.numpy(), trainable=False) for each in self._weights]
        self._move = tf.function(self._move_each, autograph=False)

    def update(self, step: int) -> None:
        if self.variables:
            decay = min(self._decay, (1 + step) / (AVERAGE_WARMUP_STEPS + step))
            self._move(tf.constant(1 - decay, tf.float32))

    @contextmanager
    def swapped_in(self) -> Iterator[None]:
        """Give the model the averaged weights, and afterwards its own again."""
        saved: list[np.ndarray] = [each.numpy() for each in self._weights]
        for variable, average in zip(self._weights, self.variables, strict=True):
            variable.assign(average.numpy())
        yield
        for variable, value in zip(self._weights, saved, strict=True):
            variable.assign(value)

    def _move_each(self, fraction: tf.Tensor) -> None:
        for average, variable in zip(self.variables, self._weights, strict=True):
            average.assign_add(fraction * (tf.convert_to_tensor(variable.value) - average))


def _scale_learning_rates(optimizer: keras.optimizers.Optimizer, variables: list[keras.Variable]) -> None:
    """Apply each variable's LR_FACTOR. Scaling its gradient would not do, since Adam undoes any scale."""
    # A strategy hands `update_step` one device's copy of a variable, and only the key is the same for all.
    factors = {optimizer._var_key(variable): getattr(variable, LR_FACTOR) for variable in variables}
    at_full_rate = optimizer.update_step

    def update_step(gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor) -> None:
        at_full_rate(gradient, variable, learning_rate * factors.get(optimizer._var_key(variable), 1))

    optimizer.update_step = update_step
    optimizer.exclude_from_weight_decay(variables)


class _LinearDecay(keras.optimizers.schedules.LearningRateSchedule):  # type: ignore[misc]
    def __init__(self, peak: float, warmup: int, total: int) -> None:
        self.peak, self.warmup, self.total = peak, warmup, total

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        step = keras.ops.cast(step, "float32")
        falling = (self.total - step) / max(self.total - self.warmup, 1)
        return self.peak * tf.minimum((step + 1) / max(self.warmup, 1), tf.minimum(falling, 1))


def _schedule(settings: TrainSettings, total_steps: int) -> Any:
    if settings.schedule == "constant":
        return settings.lr
    warmup = int(total_steps * settings.warmup_share)
    if settings.schedule == "linear":
        return _LinearDecay(settings.lr, warmup, total_steps)
    return keras.optimizers.schedules.CosineDecay(
        initial_learning_rate=settings.lr * WARMUP_START if warmup else settings.lr,
        decay_steps=max(total_steps - warmup, 1),
        warmup_target=settings.lr if warmup else None,
        warmup_steps=warmup,
    )
