"""What a kind of problem gives the loop."""

from typing import Any, Protocol

import keras
import tensorflow as tf
from numpy.typing import NDArray

from trainshed.engines.shares import Rows
from trainshed.records import Split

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
