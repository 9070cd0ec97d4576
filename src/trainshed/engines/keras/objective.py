"""What a problem supplies to the Keras loop, and the loading of its batches."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol

import keras
import tensorflow as tf
from numpy.typing import NDArray

from trainshed.cores import count_cores
from trainshed.engines.batches import Rows, split_batch
from trainshed.records import Split
from trainshed.workers.network import this_worker

Batch = tuple[NDArray[Any], ...]
THREADS_PER_GPU = 2


class Objective(Protocol):
    """A problem's model, data and loss. It sets `is_ragged` if batches of one size differ in shape."""

    @property
    def sizes(self) -> dict[Split, int]: ...

    def build(self) -> keras.Model:
        """Return a new model, with its variables created."""

    def train_batch(self, rows: Rows, epoch: int) -> Batch:
        """Load training rows. Any randomness must follow from the seed, the epoch and the row alone."""

    def val_batch(self, rows: Rows) -> Batch: ...

    def measure(
        self, model: keras.Model, batch: tuple[tf.Tensor, ...], training: bool
    ) -> dict[str, tf.Tensor]:
        """Return each metric's value for each row of one replica's shard.

        "objective" is minimised, "loss" chooses the best epoch, and all but "objective" are reported.
        """


@dataclass(frozen=True)
class LoadedMicroBatch:
    shards: list[tuple[tf.Tensor, ...]]  # One for each of this worker's replicas, on its device.
    copies: int


@dataclass(frozen=True)
class LoadedBatch:
    rows: int  # In the global batch.
    micro_batches: list[LoadedMicroBatch]


class Feeder:
    """Loads this worker's shards of each global batch, and copies them to their devices ahead of the step."""

    def __init__(self, strategy: tf.distribute.Strategy, micro_batch_size: int | None) -> None:
        self.replicas, self.devices = strategy.num_replicas_in_sync, strategy.extended.worker_devices
        local = len(self.devices)
        self.local_replicas = slice(this_worker.rank * local, (this_worker.rank + 1) * local)
        self.micro_batch_size = micro_batch_size
        # oneDNN's convolution crashes on an empty shard, and takes its reference kernel for one row.
        is_cpu = tf.DeviceSpec.from_string(self.devices[0]).device_type == "CPU"
        self.min_shard_size = 2 if is_cpu else 1
        self.threads = 1 if is_cpu else min(THREADS_PER_GPU * local, count_cores())

    def feed(self, batches: Iterable[Rows], read: Callable[[Rows], Batch]) -> Iterator[LoadedBatch]:
        """Yield the loaded batches in order, while each thread loads a later one."""
        with ThreadPoolExecutor(self.threads) as loader:
            pending: deque[Future[LoadedBatch]] = deque()
            for rows in batches:
                pending.append(loader.submit(self._load, rows, read))
                if len(pending) > self.threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    def _load(self, rows: Rows, read: Callable[[Rows], Batch]) -> LoadedBatch:
        micro_batches = split_batch(rows, self.replicas, self.micro_batch_size, self.min_shard_size)
        # Micro-batches are for a device that is short of memory, so they wait on the host.
        devices = self.devices if len(micro_batches) == 1 else [None] * len(self.devices)
        loaded = [
            LoadedMicroBatch(
                list(map(_put, map(read, each.shards[self.local_replicas]), devices)), each.copies
            )
            for each in micro_batches
        ]
        return LoadedBatch(len(rows), loaded)


def _put(shard: Batch, device: str | None) -> tuple[tf.Tensor, ...]:
    with tf.device(device or "/CPU:0"):
        return tuple(map(tf.identity, shard))
