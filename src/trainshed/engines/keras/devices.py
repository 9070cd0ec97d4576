"""Holds a requested strategy against the machine, and sets TensorFlow up for it."""

import functools

import tensorflow as tf

from trainshed.engines.settings import StrategySettings, check_batch_splits
from trainshed.events import Caution, emit
from trainshed.records import Devices


def plan_devices(strategy: StrategySettings, batch_size: int, precision: str) -> Devices:
    gpus = tf.config.list_physical_devices("GPU")
    real = len(gpus) or 1
    replicas = 1 if strategy.name == "one_device" else strategy.devices or real
    check_batch_splits(batch_size, replicas)
    devices = Devices(
        strategy=strategy.name,
        kind="GPU" if gpus else "CPU",
        replicas=replicas,
        simulated=replicas > real,
        simulated_memory_mb=strategy.simulated_memory_mb,
        precision=_best_precision(gpus[:replicas]) if precision == "auto" else precision,
        batch_per_replica=batch_size // replicas,
    )
    if devices.simulated:
        emit(Caution(f"The {replicas} devices are simulated on one {devices.kind}, so they add no speed."))
    return devices


@functools.cache
def activate(devices: Devices) -> tf.distribute.Strategy:
    """TensorFlow fixes its logical devices on first use, so one process serves one layout."""
    physical = tf.config.list_physical_devices(devices.kind)
    if devices.simulated:
        limit = devices.simulated_memory_mb if devices.kind == "GPU" else None
        parts = [tf.config.LogicalDeviceConfiguration(memory_limit=limit)] * devices.replicas
        tf.config.set_visible_devices(physical[:1], devices.kind)
        tf.config.set_logical_device_configuration(physical[0], parts)
    elif devices.kind == "GPU":
        tf.config.set_visible_devices(physical[: devices.replicas], "GPU")
        for gpu in physical:
            tf.config.experimental.set_memory_growth(gpu, True)
    names = [f"/{devices.kind}:{index}" for index in range(devices.replicas)]
    if devices.strategy == "one_device":
        return tf.distribute.OneDeviceStrategy(names[0])
    # NCCL, the default, needs a real GPU for each replica.
    all_reduce = tf.distribute.ReductionToOneDevice() if devices.simulated or devices.kind == "CPU" else None
    return tf.distribute.MirroredStrategy(names, all_reduce)


def _best_precision(gpus: list[tf.config.PhysicalDevice]) -> str:
    details = map(tf.config.experimental.get_device_details, gpus)
    generation = min((detail.get("compute_capability", (0, 0))[0] for detail in details), default=0)
    if generation >= 8:
        return "mixed_bfloat16"
    return "mixed_float16" if generation == 7 else "float32"
