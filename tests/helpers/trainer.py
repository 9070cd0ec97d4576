"""Runs the Keras loop on warm workers, with no flow around it."""

from contextlib import AbstractContextManager

import numpy as np

from trainshed.engines.planning import plan_devices
from trainshed.problems.generation import settings as generation
from trainshed.problems.images.settings import Train
from trainshed.problems.jets import settings as jets
from trainshed.records import Machine
from trainshed.settings import ModelSettings
from trainshed.workers.group import Workers
from trainshed.workers.strategies import StrategySettings

AUGMENT = {"flip": True, "shift": 0.25}
RESNET = "trainshed.problems.images.models.resnet.resnet", {"widths": [4, 8], "blocks": 1}
NO_GPU = Machine(gpus=(), identity="here", speed="")


class Trainer(AbstractContextManager):
    def __init__(self, dataset, tmp_path_factory):
        self.dataset = dataset
        self.new_folder = tmp_path_factory.mktemp
        self.workers = Workers(self.new_folder("worker") / "worker.log")
        self.strategy = StrategySettings()

    def __exit__(self, *error):
        self.workers.close()

    def devices(self, precision="auto"):
        return plan_devices(self.strategy, [NO_GPU], None, precision)

    def group(self):
        return self.workers.on(self.devices())

    def __call__(
        self, model="plain", options=None, checkpoints=None, seed=0, stop_after=None, on=None, **given
    ):
        settings = Train(**{"epochs": 2, "batch_size": 8, "lr": 0.01, "patience": None, **given})
        return self.group().call(
            "on_worker:train",
            dataset=on or self.dataset,
            devices=self.devices(settings.precision),
            model=ModelSettings(
                target=model if "." in model else f"on_worker.{model}", options=options or {}
            ),
            settings=settings,
            checkpoints=checkpoints or self.new_folder("checkpoints"),
            seed=seed,
            stop_after=stop_after,
        )

    def with_the_helper(self, **arguments):
        settings = Train(epochs=2, batch_size=8, optimizer="sgd", lr=0.05, schedule="linear", patience=None)
        job = {"devices": self.devices(), "settings": settings, "checkpoints": self.new_folder("checkpoints")}
        return self.group().call("on_worker:fit_with_the_helper", **job, **arguments)

    def on_jets(self, dataset, **given):
        options = {"phi_sizes": [6, 5], "f_sizes": [4], "latent_dropout": 0, "f_dropouts": 0}
        return self.group().call(
            "on_jets:train",
            dataset=dataset,
            devices=self.devices(),
            model=ModelSettings(target="trainshed.problems.jets.pfn.pfn", options=options),
            settings=jets.Train(**{"epochs": 2, "batch_size": 8, "optimizer": "sgd", "lr": 0.01, **given}),
            checkpoints=self.new_folder("checkpoints"),
        )

    def on_generator(self, checkpoints=None, stop_after=None, target="on_generator.small", **given):
        settings = generation.Train(
            **{"epochs": 2, "batch_size": 8, "optimizer": "sgd", "lr": 0.05, "patience": None, **given}
        )
        return self.group().call(
            "on_generator:train",
            dataset=self.dataset,
            devices=self.devices(settings.precision),
            model=ModelSettings(target=target, options={}),
            settings=settings,
            checkpoints=checkpoints or self.new_folder("checkpoints"),
            stop_after=stop_after,
        )


def largest_difference(one, other):
    return max(np.abs(a - b).max() for a, b in zip(one["weights"], other["weights"], strict=True))
