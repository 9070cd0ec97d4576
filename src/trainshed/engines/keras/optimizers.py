"""The optimizer and its learning-rate schedule."""

import keras

from trainshed.engines.keras.loss_scaling import AgreeingLossScale
from trainshed.engines.settings import TrainSettings

WARMUP_START = 0.04  # Of the peak rate.


def build_optimizer(
    settings: TrainSettings, model: keras.Model, total_steps: int, precision: str
) -> keras.optimizers.Optimizer:
    rate = _schedule(settings, total_steps)
    if settings.optimizer == "sgd":
        optimizer = keras.optimizers.SGD(rate, momentum=settings.momentum)
    elif settings.optimizer == "adam":
        optimizer = keras.optimizers.Adam(rate)
    else:
        optimizer = keras.optimizers.AdamW(rate, weight_decay=settings.weight_decay)
    if precision == "mixed_float16":
        optimizer = AgreeingLossScale(optimizer)  # Small gradients underflow in float16.
    optimizer.build(model.trainable_variables)
    return optimizer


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
