"""Today's test pictures at their fixed noise, for the gate."""

import numpy as np
from numpy.typing import NDArray

from trainshed.classification.files import reader_settings
from trainshed.engines.keras.devices import activate
from trainshed.gate.exam import Exam, Marks, Rows
from trainshed.gate.outputs import cached_outputs
from trainshed.generation.paths import Floats
from trainshed.generation.scores import losses_of
from trainshed.picture_sets.arrays import open_split
from trainshed.picture_sets.ranges import give_same_pixels
from trainshed.picture_sets.reader import Reader
from trainshed.picture_sets.settings import Data
from trainshed.records import Dataset, Devices
from trainshed.served import Served
from trainshed.sources.fetch import Files
from trainshed.sources.settings import Role
from trainshed.store.digests import digest_of


def exam(files: dict[Role, Files], data: Data, dataset: Dataset, devices: Devices) -> Exam:
    activate(devices)  # Else TensorFlow would take every GPU in sight.
    test, reader = open_split(dataset, "test"), reader_settings(dataset)
    # The loss depends on the class that is asked for, and on how the picture was read.
    keys = [
        digest_of([digest, dataset.classes[label], reader])
        for digest, label in zip(test.digests, test.labels, strict=True)
    ]

    def compute_losses(model: Served, rows: Rows) -> NDArray[np.float64]:
        predictor = model.load()
        if not give_same_pixels(Reader.of(predictor.description["reader"]), Reader.of(reader)):
            raise ValueError(
                "it was trained with another data.image_size, data.channels or data.resize, "
                "or on another range of pixel values, and losses on other pixels cannot be compared"
            )
        own = predictor.classes
        # It answers for a class that it does not know as it does for no class.
        its_labels = np.array([own.index(name) if name in own else len(own) for name in dataset.classes])

        def velocity(noisy: Floats, times: Floats, labels: NDArray[np.int64]) -> Floats:
            return np.asarray(predictor.velocity(noisy, times, its_labels[labels]))

        return losses_of(velocity, test, rows)

    def mark(model: Served, rows: Rows) -> Marks:
        losses = cached_outputs(model, keys, rows, lambda some: compute_losses(model, some))
        return Marks(lambda metric, counts: float(np.average(losses, weights=counts)), losses=losses)

    return Exam.of(dataset, mark)
