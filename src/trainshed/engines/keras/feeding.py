"""Loads this worker's shares of each batch, one batch ahead of the devices."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import tensorflow as tf

from trainshed.engines.keras.objective import Batch
from trainshed.engines.shares import Rows, share_out
from trainshed.workers.place import place


@dataclass(frozen=True)
class LoadedPass:
    shares: list[Batch]  # One for each of this worker's replicas.
    copies: int


@dataclass(frozen=True)
class LoadedBatch:
    rows: int  # In the global batch.
    passes: list[LoadedPass]


class Feeder:
    def __init__(self, strategy: tf.distribute.Strategy, micro_batch_size: int | None) -> None:
        self.replicas = strategy.num_replicas_in_sync
        local = len(strategy.extended.worker_devices)
        self.own = slice(place.rank * local, (place.rank + 1) * local)
        self.micro_batch_size = micro_batch_size
        # oneDNN's convolution crashes on an empty share, and takes its reference kernel for one row.
        is_cpu = tf.DeviceSpec.from_string(strategy.extended.worker_devices[0]).device_type == "CPU"
        self.min_share = 2 if is_cpu else 1

    def feed(self, batches: Iterable[Rows], read: Callable[[Rows], Batch]) -> Iterator[LoadedBatch]:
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
        passes = share_out(rows, self.replicas, self.micro_batch_size, self.min_share)
        return LoadedBatch(
            len(rows), [LoadedPass(list(map(read, part.shares[self.own])), part.copies) for part in passes]
        )
