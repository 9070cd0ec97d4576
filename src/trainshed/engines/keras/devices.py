"""Sets TensorFlow up for a job's devices, and makes its distribution strategy."""

import ctypes
import functools
import ipaddress
import os
import socket
import threading
import time

import keras
import psutil
import tensorflow as tf

from trainshed.errors import RunError
from trainshed.records import Devices, Layout
from trainshed.workers.network import split_address, this_worker, watch_peers

Implementation = tf.distribute.experimental.CommunicationImplementation

# What PyPI's wheel is built for. Its own build information does not say.
CUDA = 12
MIN_CAPABILITY = (6, 0)

ALL_REDUCES = {
    "nccl": tf.distribute.NcclAllReduce,
    "hierarchical_copy": tf.distribute.HierarchicalCopyAllReduce,
    "reduction_to_one_device": tf.distribute.ReductionToOneDevice,
}


def activate(devices: Devices) -> tf.distribute.Strategy:
    """Restrict TensorFlow to the job's devices, and return the strategy that runs on them."""
    # Else float32 has a 10-bit mantissa on recent GPUs. Mixed precision is the way to trade digits for speed.
    tf.config.experimental.enable_tensor_float_32_execution(False)
    names = _configure_devices(devices.layout)
    if devices.strategy == "multi_worker":
        return _join_workers(devices.all_reduce, gpus=len(names) if devices.kind == "GPU" else 0)
    return _local_strategy(devices.strategy, names, devices.all_reduce)


def start(devices: Devices, seed: int) -> str:
    """Set Keras up for a problem's code, and return the name of its device."""
    activate(devices)
    reset_framework(seed, "float32")
    return "gpu:0" if devices.gpus else "cpu"


def reset_framework(seed: int, precision: str) -> None:
    """Reset Keras's global state, so that a warm worker behaves like a new one."""
    keras.backend.clear_session()
    keras.utils.set_random_seed(seed)
    keras.mixed_precision.set_global_policy(precision)


def usable_gpus() -> list[tf.config.PhysicalDevice]:
    """Return the GPUs that TensorFlow can compute on. It also lists those on which its first kernel fails."""

    def is_usable(gpu: tf.config.PhysicalDevice) -> bool:
        if not tf.test.is_built_with_cuda():
            return True
        capability = tf.config.experimental.get_device_details(gpu).get("compute_capability", MIN_CAPABILITY)
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(supported := ctypes.c_int()))
        return capability >= MIN_CAPABILITY and supported.value // 1000 >= CUDA

    return list(filter(is_usable, tf.config.list_physical_devices("GPU")))


@functools.cache
def _configure_devices(layout: Layout) -> tuple[str, ...]:
    """Set up the logical devices and return their names. TensorFlow allows one layout in each process."""
    gpus = layout.gpus
    if len(gpus) > 1 and layout.workers > 1 and not layout.hosts:
        gpus = (gpus[this_worker.rank],)
    physical = usable_gpus() if gpus else []
    if any(index >= len(physical) for index in gpus):
        raise RunError(
            "TensorFlow can no longer use a GPU that `context` found. `trainshed doctor` says why."
        )
    visible = [physical[index] for index in gpus]
    tf.config.set_visible_devices(visible, "GPU")
    if layout.simulated_devices:
        whole = (visible or tf.config.list_physical_devices("CPU"))[0]
        part = tf.config.LogicalDeviceConfiguration(memory_limit=layout.simulated_memory_mb if gpus else None)
        tf.config.set_logical_device_configuration(whole, [part] * layout.simulated_devices)
    else:
        for gpu in visible:
            tf.config.experimental.set_memory_growth(gpu, True)
    return tuple(
        f"/{'GPU' if gpus else 'CPU'}:{index}" for index in range(layout.simulated_devices or len(gpus) or 1)
    )


@functools.cache
def _local_strategy(name: str, devices: tuple[str, ...], all_reduce: str | None) -> tf.distribute.Strategy:
    if name == "central_storage":
        return tf.distribute.experimental.CentralStorageStrategy(list(devices), parameter_device="/CPU:0")
    if all_reduce:
        return tf.distribute.MirroredStrategy(list(devices), ALL_REDUCES[all_reduce]())
    return tf.distribute.OneDeviceStrategy(devices[0])


@functools.cache
def _join_workers(all_reduce: str, gpus: int) -> tf.distribute.Strategy:
    """Return the multi-worker strategy. Blocks until every worker has called it."""
    assert this_worker.listener, "the worker group gives each worker its port and rank first"
    host, port = this_worker.listener.getsockname()[:2]
    this_worker.listener.close()
    # gRPC would send the workers' traffic to a web proxy that the environment names, and hang.
    os.environ["no_grpc_proxy"] = ",".join(split_address(address)[0] for address in this_worker.addresses)  # noqa: SIM112
    if ipaddress.ip_address(host).is_loopback and hasattr(socket, "SO_BINDTODEVICE"):
        threading.Thread(target=_confine_to_loopback, args=(port,), daemon=True).start()
    cluster = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec({"worker": this_worker.addresses}),
        task_type="worker",
        task_id=this_worker.rank,
        num_accelerators={"GPU": gpus},
        rpc_layer="grpc",
    )
    options = tf.distribute.experimental.CommunicationOptions(
        implementation=Implementation[all_reduce.upper()]
    )
    strategy = tf.distribute.MultiWorkerMirroredStrategy(cluster, options)
    watch_peers()
    return strategy


def _confine_to_loopback(port: int) -> None:
    """Bind TensorFlow's server to loopback. It has no login, and otherwise listens on every interface."""
    while not (
        listeners := [
            found.fd
            for found in psutil.Process().net_connections("tcp")
            if found.status == psutil.CONN_LISTEN and found.laddr.port == port
        ]
    ):
        time.sleep(0.005)
    for descriptor in listeners:
        with socket.socket(fileno=os.dup(descriptor)) as listener:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
