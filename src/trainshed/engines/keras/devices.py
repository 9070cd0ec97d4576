"""Finds the devices that TensorFlow sees, and sets it up for a job's."""

import functools
import os

import tensorflow as tf

from trainshed.engines.hardware import machine_identity, speed_digest
from trainshed.engines.keras.multi_worker import join_workers
from trainshed.records import Devices, Gpu, Layout, Machine
from trainshed.workers.place import place

ALL_REDUCES = {
    "nccl": tf.distribute.NcclAllReduce,
    "hierarchical_copy": tf.distribute.HierarchicalCopyAllReduce,
    "reduction_to_one_device": tf.distribute.ReductionToOneDevice,
}


def survey() -> Machine:
    """Does not start TensorFlow's runtime, so this process can still take any layout."""
    details = list(map(tf.config.experimental.get_device_details, tf.config.list_physical_devices("GPU")))
    slots = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(len(details))))).split(",")
    gpus = tuple(
        Gpu(
            name=gpu.get("device_name", "GPU"), generation=gpu.get("compute_capability", (0, 0))[0], slot=slot
        )
        for gpu, slot in zip(details, slots, strict=False)
    )
    return Machine(gpus=gpus, identity=machine_identity(), speed=speed_digest())


def activate(devices: Devices) -> tf.distribute.Strategy:
    names = _arrange(devices.layout)
    if devices.strategy == "multi_worker":
        return join_workers(devices.all_reduce, gpus=len(names) if devices.kind == "GPU" else 0)
    return _local_strategy(devices.strategy, names, devices.all_reduce)


@functools.cache
def _arrange(layout: Layout) -> tuple[str, ...]:
    """TensorFlow fixes its logical devices on first use, so one process serves one layout."""
    gpus = layout.gpus
    if len(gpus) > 1 and layout.workers > 1 and not layout.hosts:
        gpus = (gpus[place.rank],)
    physical = tf.config.list_physical_devices("GPU")
    visible = [physical[index] for index in gpus]
    tf.config.set_visible_devices(visible, "GPU")
    if layout.parts:
        whole = (visible or tf.config.list_physical_devices("CPU"))[0]
        part = tf.config.LogicalDeviceConfiguration(memory_limit=layout.part_memory_mb if gpus else None)
        tf.config.set_logical_device_configuration(whole, [part] * layout.parts)
    else:
        for gpu in physical:
            tf.config.experimental.set_memory_growth(gpu, True)
    return tuple(f"/{'GPU' if gpus else 'CPU'}:{index}" for index in range(layout.parts or len(gpus) or 1))


@functools.cache
def _local_strategy(name: str, devices: tuple[str, ...], all_reduce: str | None) -> tf.distribute.Strategy:
    if name == "central_storage":
        return tf.distribute.experimental.CentralStorageStrategy(list(devices), parameter_device="/CPU:0")
    if all_reduce:
        return tf.distribute.MirroredStrategy(list(devices), ALL_REDUCES[all_reduce]())
    return tf.distribute.OneDeviceStrategy(devices[0])
