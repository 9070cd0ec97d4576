"""What a problem supplies to the Keras loop, and the loading of its batches."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol

import keras
import tensorflow as tf
from numpy.typing import NDArray

from trainshed.engines.batches import Rows, split_batch
from trainshed.records import Split
from trainshed.workers.network import this_worker

Batch = tuple[NDArray[Any], ...]


class Objective(Protocol):
    """A problem's model, data and loss."""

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
    shards: list[Batch]  # One for each of this worker's replicas.
    copies: int


@dataclass(frozen=True)
class LoadedBatch:
    rows: int  # In the global batch.
    micro_batches: list[LoadedMicroBatch]


class Feeder:
    """Loads this worker's shards of each global batch."""

    def __init__(self, strategy: tf.distribute.Strategy, micro_batch_size: int | None) -> None:
        self.replicas = strategy.num_replicas_in_sync
        local = len(strategy.extended.worker_devices)
        self.local_replicas = slice(this_worker.rank * local, (this_worker.rank + 1) * local)
        self.micro_batch_size = micro_batch_size
        # oneDNN's convolution crashes on an empty shard, and takes its reference kernel for one row.
        is_cpu = tf.DeviceSpec.from_string(strategy.extended.worker_devices[0]).device_type == "CPU"
        self.min_shard_size = 2 if is_cpu else 1

    def feed(self, batches: Iterable[Rows], read: Callable[[Rows], Batch]) -> Iterator[LoadedBatch]:
        """Yield the loaded batches, while a thread prefetches the next one."""
        with ThreadPoolExecutor(1) as loader:
            pending = None
            for rows in batches:
                upcoming = loader.submit(self._load, rows, read)
                if pending:
                    yield pending.result()
                pending = upcoming
            if pending:
                yield pending.result()

    def _load(self, rows: Rows, read: Callable[[Rows], Batch]) -> LoadedBatch:
        micro_batches = split_batch(rows, self.replicas, self.micro_batch_size, self.min_shard_size)
        loaded = [
            LoadedMicroBatch([read(shard) for shard in each.shards[self.local_replicas]], each.copies)
            for each in micro_batches
        ]
        return LoadedBatch(len(rows), loaded)
