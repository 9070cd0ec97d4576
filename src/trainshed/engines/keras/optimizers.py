"""The optimizer and its learning-rate schedule."""

import keras
import tensorflow as tf

from trainshed.engines.keras.loss_scaling import AgreeingLossScale
from trainshed.engines.settings import TrainSettings

WARMUP_START = 0.04  # Of the peak rate.
LR_SHARE = "lr_share"  # A variable with this attribute learns at that share of the rate, and does not decay.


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
    if slowed := [variable for variable in model.trainable_variables if hasattr(variable, LR_SHARE)]:
        _slow_down(optimizer, slowed)
    if precision == "mixed_float16":
        optimizer = AgreeingLossScale(optimizer)  # Small gradients underflow in float16.
    optimizer.build(model.trainable_variables)
    return optimizer


def _slow_down(optimizer: keras.optimizers.Optimizer, variables: list[keras.Variable]) -> None:
    """Scaling their gradients would not do: Adam's step is the same at any scale."""
    # A strategy hands `update_step` one device's copy of a variable, and only the key is the same for all.
    shares = {optimizer._var_key(variable): getattr(variable, LR_SHARE) for variable in variables}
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
