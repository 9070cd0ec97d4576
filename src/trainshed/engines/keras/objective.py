"""What a kind of problem gives the loop."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol

import keras
import tensorflow as tf
from numpy.typing import NDArray

from trainshed.engines.batches import Rows, share_out
from trainshed.records import Split
from trainshed.workers.network import place

Batch = tuple[NDArray[Any], ...]


class Objective(Protocol):
    @property
    def sizes(self) -> dict[Split, int]: ...

    def build(self) -> keras.Model:
        """A new model, with its variables made."""

    def train_batch(self, rows: Rows, epoch: int) -> Batch:
        """Any randomness must follow from the seed, the epoch and the row alone."""

    def val_batch(self, rows: Rows) -> Batch: ...

    def baseline(self, rows: Rows) -> dict[str, float]:
        """What a trivial model would score on these validation rows, by measure."""

    def measure(
        self, model: keras.Model, batch: tuple[tf.Tensor, ...], training: bool
    ) -> dict[str, tf.Tensor]:
        """Values for each row of one replica's share of a batch.

        "objective" is minimised, "loss" chooses the epoch, and all but "objective" are reported.
        """


@dataclass(frozen=True)
class LoadedMicroBatch:
    shares: list[Batch]  # One for each of this worker's replicas.
    copies: int


@dataclass(frozen=True)
class LoadedBatch:
    rows: int  # In the global batch.
    passes: list[LoadedMicroBatch]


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
            len(rows),
            [LoadedMicroBatch(list(map(read, part.shares[self.own])), part.copies) for part in passes],
        )
