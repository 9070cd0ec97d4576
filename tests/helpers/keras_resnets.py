"""Probes of pretrained backbones. Runs on a worker."""

import numpy as np

from runs import fit_arguments
from trainshed.engines.keras.loop import train_model
from trainshed.problems.images.backbone import build_backbone, embedder
from trainshed.problems.images.train import objective, open_split


def features(model, images):
    return np.stack(list(map(embedder(build_backbone(model, images.shape[1:])), images)))


def moves(dataset, devices, model, settings, checkpoints):
    """How far fine-tuning takes each weight, in the order of the layers."""
    classifier = objective(*fit_arguments(open_split, dataset, model, settings, 0))
    trained = train_model(classifier, devices, settings, 0, checkpoints).model
    return [
        (after.name, after.numpy() - before.numpy())
        for after, before in zip(trained.weights, classifier.build().weights, strict=True)
    ]
