"""What an image classifier trains on, in either framework: batches, class weights and input statistics."""

import numpy as np
from numpy.typing import NDArray

from trainshed.data import prepared
from trainshed.data.images.augment import Augmenter
from trainshed.data.prepared import FeatureSplit, PixelSplit, reader_settings
from trainshed.engines.batches import Rows, class_weights
from trainshed.engines.run import Run
from trainshed.records import Dataset, Split

# Statistics come from the first rows, which `prepare` has put in a random order.
PIXEL_SAMPLE_SIZE = 1024
FEATURE_SAMPLE_SIZE = 128
FEATURE_NORM = 16
BATCH_SIZE = 64

ImageSplit = PixelSplit | FeatureSplit


def open_split(dataset: Dataset, split: Split) -> ImageSplit:
    """Return a split's images, or their features if `embed` has made the data set."""
    return (prepared.open_features if len(dataset.example_shape) == 1 else prepared.open_split)(
        dataset, split
    )


class Examples:
    def __init__(self, train: ImageSplit, val: ImageSplit, run: Run) -> None:
        self.train, self.val, self.sizes = train, val, run.dataset.sizes
        self.model_settings, self.classes = run.model, len(run.dataset.classes)
        self.smoothing: float = run.settings.label_smoothing
        reader = reader_settings(run.dataset)
        self.shape: tuple[int, ...] = reader["image_size"], reader["image_size"], reader["channels"]
        self.probe = np.random.default_rng(0).integers(0, 256, (4, *self.shape), np.uint8)
        self._augmenter = (
            Augmenter(run.settings.augment, run.seed, train.pixels) if isinstance(train, PixelSplit) else None
        )
        self.class_weights: NDArray[np.float32] | None = None
        if run.settings.class_weights:
            by_class = class_weights(run.settings.class_weights, train.labels, run.dataset.classes)
            self.class_weights = (by_class / by_class[train.labels].mean()).astype(np.float32)

    def train_batch(self, rows: Rows, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        inputs = self._augmenter.batch(rows, epoch) if self._augmenter else inputs_of(self.train, rows)
        return inputs, self.train.labels[rows]

    def val_batch(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        return inputs_of(self.val, rows), self.val.labels[rows]

    def baseline(self, rows: Rows) -> dict[str, float]:
        return {"accuracy": float(np.bincount(self.val.labels[rows]).max() / len(rows))}

    def first_inputs(self, count: int = FEATURE_SAMPLE_SIZE) -> np.ndarray:
        return inputs_of(self.train, slice(count))

    def pixel_statistics(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return each channel's mean and standard deviation."""
        sample = self.first_inputs(PIXEL_SAMPLE_SIZE)
        mean = np.mean([image.mean(axis=(0, 1)) for image in sample], axis=0)
        variance = np.mean([np.square(image - mean).mean(axis=(0, 1)) for image in sample], axis=0)
        return mean.astype(np.float32), np.sqrt(variance).clip(1).astype(np.float32)


def inputs_of(split: ImageSplit, rows: Rows | slice) -> np.ndarray:
    return np.asarray((split.pixels if isinstance(split, PixelSplit) else split.features)[rows])


def feature_scaling(sample: NDArray[np.float32]) -> tuple[float, NDArray[np.float64]]:
    """Return the factor and offset that centre and rescale features, so one `train.lr` suits any backbone."""
    mean = sample.mean(axis=0, dtype=np.float64)
    scale = FEATURE_NORM / (np.sqrt(np.square(sample - mean).sum(axis=1).mean()) or 1)
    return float(scale), -mean * scale
