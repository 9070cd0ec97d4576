"""An epoch of train/jets beside Keras's `fit` on the same network over the padded array.

    python benchmarks/pfn_padding.py JETS.npz [OVERRIDE ...]

Each side has a process of its own, and they take turns. Their first epochs, which trace, are not counted.
The padded side is timed in a plain process, and in one that is tuned as ours is.
"""

import functools
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from trainshed.cluster.pool import Workers
from trainshed.config.loading import load_config
from trainshed.engines.planning import plan_devices
from trainshed.engines.shares import in_batches
from trainshed.jets.arrays import Jets
from trainshed.jets.prepare import prepare
from trainshed.jets.settings import TUNING
from trainshed.records import SPLITS, Dataset, Machine
from trainshed.sources.fetch import fetch, open_source
from trainshed.workers import worker

ROUNDS = 9
OURS = "real particles"
IS_TUNED = {OURS: True, "padded": False, "padded, tuned": True}


def on_real_particles(dataset: Dataset, config: Any) -> Callable[[], object]:
    from trainshed.engines.keras.learner import Learner
    from trainshed.jets.objective import Tagger

    tagger, size = Tagger(dataset, config.model, config.train), config.train.batch_size
    devices = plan_devices(config.strategy, [Machine((), "", "")], size, "float32")
    learner, random = (
        Learner(tagger, devices, config.train, seed=0, total_steps=1000),
        np.random.default_rng(0),
    )

    def epoch() -> None:
        batches = in_batches(random.permutation(dataset.sizes["train"]), size)
        for batch in learner.feed(batches, lambda rows: tagger.train_batch(rows, 0)):
            learner.steps.train(batch)

    return epoch


def on_padding(dataset: Dataset, config: Any) -> Callable[[], object]:
    import keras

    jets = Jets(dataset, "train")
    is_real = np.arange(max(Jets(dataset, split).counts.max() for split in SPLITS)) < jets.counts[:, None]
    padded = np.zeros((*is_real.shape, jets.features.shape[1]), np.float32)
    padded[is_real] = jets.features

    dense = functools.partial(keras.layers.Dense, activation="relu", kernel_initializer="he_uniform")
    particles = features = keras.Input(padded.shape[1:])
    for width in config.model.options["phi_sizes"]:
        features = dense(width)(features)
    mask = keras.ops.cast(keras.ops.any(keras.ops.not_equal(particles, 0), axis=-1), "float32")
    features = keras.layers.Dot(1)([mask, features])
    for width in config.model.options["f_sizes"]:
        features = dense(width)(features)
    model = keras.Model(particles, keras.layers.Dense(len(dataset.classes), "softmax")(features))
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return lambda: model.fit(padded, jets.labels, batch_size=config.train.batch_size, verbose=0)


_epochs: dict[str, Callable[[], object]] = {}


def time_an_epoch(side: str, dataset: Dataset, config: Any) -> float:
    if side not in _epochs:
        _epochs[side] = (on_real_particles if side == OURS else on_padding)(dataset, config)
        _epochs[side]()
    started = time.perf_counter()
    _epochs[side]()
    return time.perf_counter() - started


def main(source: str, *overrides: str) -> None:
    config: Any = load_config("train/jets", [f"data.source={source}", *overrides])
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        here = {"entry": str(scratch)}
        files = open_source(fetch(config.data, scratch).model_copy(update=here), config.data)
        job = {"dataset": prepare(files, config.data, scratch).model_copy(update=here), "config": config}
        crews = {}
        for side, is_tuned in IS_TUNED.items():
            workers = stack.enter_context(
                closing(Workers(scratch / "worker.log", TUNING if is_tuned else {}))
            )
            with mock.patch.dict(worker.TUNING, clear=not is_tuned):
                crews[side] = workers.unset()
                crews[side].call("os:getpid")  # Starts it.
        rounds = [
            {side: crew.call("pfn_padding:time_an_epoch", side=side, **job) for side, crew in crews.items()}
            for _ in range(ROUNDS)
        ]
    for side in IS_TUNED:
        ratios = sorted(times[side] / times[OURS] for times in rounds)
        seconds = statistics.median(times[side] for times in rounds)
        against = f"  {statistics.median(ratios):.2f} times ours ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        print(f"{side:20} {seconds:.2f} s an epoch{against * (side != OURS)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
