"""PyTorch image models, and probes of them that the tests run on a worker."""

from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np
import torch
import transformers
from torch import nn

import trainshed
from on_torch import Interrupted
from trainshed.engines.run import NotTheChief, Run
from trainshed.engines.torch.export import trace
from trainshed.engines.torch.loop import train_model
from trainshed.events import Progress, listening
from trainshed.problems.images.models.auto import backbone
from trainshed.problems.images.train_torch import objective, open_split
from trainshed.settings import ModelSettings

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
PATCHES = SMALL | {"image_size": 16, "patch_size": 4}
ENCODERS = {
    "dinov2": (transformers.AutoModel, PATCHES),
    "vit": (transformers.AutoModelForImageClassification, PATCHES),  # With a head, and so with no pooler.
    "clip": (transformers.AutoModel, {"vision_config": PATCHES, "text_config": SMALL | {"vocab_size": 9}}),
    "convnext": (transformers.AutoModel, {"hidden_sizes": [4, 8], "depths": [1, 1], "num_stages": 2}),
}


class Normalised(nn.Module):
    def __init__(self, channels, classes):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(channels, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Tanh())
        self.head = nn.Sequential(nn.LazyLinear(6, bias=False), nn.BatchNorm1d(6), nn.Linear(6, classes))

    def forward(self, images):
        features = self.features(images)
        return self.head(features.view(features.size(0), -1))


def normalised(input_shape, num_classes):
    assert input_shape == (3, 8, 8)
    return Normalised(input_shape[0], num_classes)


def linear(input_shape, num_classes, last="Identity", outputs=None, loss=None):
    model = nn.Sequential(nn.Flatten(), nn.LazyLinear(outputs or num_classes))
    model.append(getattr(nn, last)(1) if "max" in last else getattr(nn, last)())
    if loss:
        vars(model)["loss"] = {"weighted": nn.CrossEntropyLoss(torch.tensor([3.0, 0, 0])), "sum": summed}[
            loss
        ]
    return model


def summed(outputs, labels):
    return nn.functional.cross_entropy(outputs, labels, reduction="sum")


def branching(input_shape, num_classes):
    class Branching(nn.Sequential):
        def forward(self, images):
            return super().forward(images if images.sum() > 0 else -images)

    return Branching(nn.Flatten(), nn.LazyLinear(num_classes))


def train(dataset, devices, model, settings, checkpoints, stop_after=None):
    """The trained tensors and the curves; None on other workers, or if stopped after step `stop_after`."""

    def stop(event):
        if isinstance(event, Progress) and event.done == stop_after:
            raise Interrupted

    run = Run(dataset, devices, model, settings, 0, Path(), checkpoints)
    with suppress(Interrupted, NotTheChief), listening(stop) if stop_after else nullcontext():
        classifier = objective(open_split(dataset, "train"), open_split(dataset, "val"), run)
        trained = run.train_with(train_model, classifier)
        trace(nn.Sequential(trained, classifier.head), classifier.probe, model.target)
        return _values(trained) | run.outcome.curves
    return None


def fit_with_the_helper(devices, settings, checkpoints):
    class Noisy(torch.utils.data.TensorDataset):
        def __getitem__(self, row):
            inputs, target = super().__getitem__(row)
            return inputs + torch.randn(3) * np.random.random(), target

    run = Run(None, devices, ModelSettings(target="", options={}), settings, 0, Path(), checkpoints)
    inputs = torch.randn(37, 3)
    train, val = Noisy(inputs, inputs.sum(dim=1)), (inputs.double().numpy(), inputs.sum(dim=1).numpy())
    model = nn.Sequential(nn.LazyLinear(4, bias=False), nn.BatchNorm1d(4), nn.Linear(4, 1))
    with suppress(NotTheChief):
        return (
            _values(trainshed.fit_torch(run, model, nn.functional.huber_loss, train, val))
            | run.outcome.curves
        )
    return None


def make_encoder(folder, kind):
    auto, sizes = ENCODERS[kind]
    torch.manual_seed(0)
    auto.from_config(transformers.AutoConfig.for_model(kind, **sizes)).save_pretrained(folder)


def encode(pretrained, shape):
    """Features by the backbone under two seeds, and by its exported program in a batch of another size."""
    images = np.random.default_rng(0).uniform(0, 255, (3, *shape)).astype(np.float32)
    models = [backbone(shape, pretrained) for _ in range(2)]
    models.append(trace(models[0], images[:2], "backbone").module())
    return [each(torch.from_numpy(images)).detach().numpy() for each in models]


def _values(model):
    return {name: each.numpy().copy() for name, each in model.state_dict().items()}
