"""Joins this worker to the others of its job, through TensorFlow's own server."""

import functools
import ipaddress
import os
import socket
import threading
import time

import psutil
import tensorflow as tf

from trainshed.workers.network import split_address
from trainshed.workers.place import place, watch_peers

Implementation = tf.distribute.experimental.CommunicationImplementation


@functools.cache
def join_workers(all_reduce: str, gpus: int) -> tf.distribute.Strategy:
    """Returns once every worker has called it."""
    assert place.listener, "the crew gives each worker its place first"
    host, port = place.listener.getsockname()[:2]
    place.listener.close()
    # gRPC would send the workers' traffic to a web proxy that the environment names, and hang.
    os.environ["no_grpc_proxy"] = ",".join(split_address(address)[0] for address in place.addresses)  # noqa: SIM112
    if ipaddress.ip_address(host).is_loopback and hasattr(socket, "SO_BINDTODEVICE"):
        threading.Thread(target=_confine_to_loopback, args=(port,), daemon=True).start()
    cluster = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec({"worker": place.addresses}),
        task_type="worker",
        task_id=place.rank,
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
    """TensorFlow's server has no login, and listens on every interface whatever address it is given."""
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
