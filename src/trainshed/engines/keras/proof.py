"""Shows that each device computes, and that an update reaches every copy of a variable."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainshed.engines.keras.devices import activate
from trainshed.errors import RunError
from trainshed.records import Devices
from trainshed.workers.place import place

SIDE = 64
Placement = dict[str, Any]


def prove_devices(devices: Devices) -> list[Placement]:
    """One row for each of this worker's replicas."""
    strategy = activate(devices)
    local = strategy.extended.worker_devices
    copies = _update_a_variable(strategy)
    expected = devices.replicas * (devices.replicas + 1) // 2
    rows = []
    for index, device in enumerate(local):
        copy = copies[index % len(copies)]  # Towers share one.
        row = {
            "replica": place.rank * len(local) + index,
            "worker": place.addresses[place.rank] if place.addresses else "local",
            "simulated": devices.simulated,
            "product on": _multiply_on(device),
            "variable on": _short(copy.device),
            "variable": float(copy.numpy()),
            "expected": expected,
        }
        if row["variable"] != expected:
            raise RunError(
                f"The copy of a variable on {row['variable on']} holds {row['variable']:g} and should hold "
                f"{expected}: the devices do not exchange values. Try another strategy.all_reduce."
            )
        rows.append(row)
    return rows


def _multiply_on(device: str) -> str:
    # Small whole numbers, whose product is exact even where a GPU rounds to TensorFloat-32.
    left, right = np.random.default_rng(0).integers(-4, 5, (2, SIDE, SIDE)).astype(np.float32)
    with tf.device(device):
        product = tf.matmul(left, right)
    if _short(product.device) != _short(device):
        raise RunError(
            f"A matrix product that was placed on {_short(device)} ran on {_short(product.device)}."
        )
    if not np.array_equal(product.numpy(), left @ right):
        raise RunError(f"{_short(device)} got a matrix product wrong.")
    return _short(product.device)


def _update_a_variable(strategy: tf.distribute.Strategy) -> tuple[tf.Variable, ...]:
    """Take one step of an optimizer, whose reduction a plain `assign_add` would go round.

    Replica n's gradient adds n + 1, so only the sum over all of them gives the expected value.
    """
    with strategy.scope():
        variable, optimizer = keras.Variable(0.0, dtype="float32"), keras.optimizers.SGD(learning_rate=1.0)
        optimizer.build([variable])

    def step() -> None:
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        optimizer.apply([-tf.cast(replica + 1, tf.float32)], [variable])

    tf.function(lambda: strategy.run(step), autograph=False)()
    copies: tuple[tf.Variable, ...] = strategy.experimental_local_results(variable.value)
    return copies


def _short(device: str) -> str:
    spec = tf.DeviceSpec.from_string(device)
    return f"{spec.device_type}:{spec.device_index}"
