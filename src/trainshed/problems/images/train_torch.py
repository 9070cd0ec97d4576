"""Trains a PyTorch image classifier, and exports it with its preprocessing."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn.functional import log_softmax, nll_loss

from trainshed.data.prepared import describe_reader
from trainshed.engines.batches import Rows, check_loss_splits, predict_in_batches
from trainshed.engines.building import build_model, reporting_model_errors
from trainshed.engines.run import Run
from trainshed.engines.settings import LR_FACTOR
from trainshed.engines.torch.export import export_program, on_arrays, program_weights, trace
from trainshed.engines.torch.loop import train_model
from trainshed.engines.torch.objective import Batch, per_row
from trainshed.engines.warm_start import Weights
from trainshed.errors import InputError
from trainshed.events import Note, emit, warn
from trainshed.problems.images.embed_torch import build_backbone, embedder
from trainshed.problems.images.examples import BATCH_SIZE, Examples, ImageSplit, feature_scaling, inputs_of
from trainshed.problems.images.examples import open_split as open_split
from trainshed.problems.images.frozen_head import save_head
from trainshed.records import Split

# How autograd names a model's last operation. Notebook models often end in one, which must not be repeated.
ACTIVATIONS = {"SoftmaxBackward0": "softmax", "SigmoidBackward0": "sigmoid"}
PASS_THROUGH = ("Squeeze", "View", "Clone", "Unsqueeze")


def fit(train: ImageSplit, val: ImageSplit, run: Run) -> None:
    classifier = objective(train, val, run)
    if not run.model.is_frozen:  # A model that cannot be exported should fail now, and not after hours.
        trace(nn.Sequential(classifier.build(), classifier.head), classifier.probe, run.model.target)
    read_weights = None if run.model.is_frozen else _trained_weights
    fitted = nn.Sequential(
        run.train_with(train_model, classifier, read_weights=read_weights), classifier.head
    )
    whole = fitted
    if run.model.is_frozen:
        whole = nn.Sequential(ChannelsFirst(), build_backbone(run.model, classifier.shape), fitted)
    export_program(run, whole, classifier.probe, describe_reader(run.dataset))
    if run.model.is_frozen:
        save_head(run, on_arrays(fitted[0], run.device))
    predict = on_arrays(fitted, run.device)
    run.outcome.val_outputs = predict_in_batches(
        lambda rows: predict(inputs_of(val, rows)), len(val.labels), BATCH_SIZE
    )


def objective(train: ImageSplit, val: ImageSplit, run: Run) -> "Classifier":
    return Classifier(train, val, run)


class Classifier(Examples):
    """Trains what `model._target_` builds, or a linear head on a backbone, or on its features."""

    metrics = ("loss", "accuracy")
    lengths = None

    def __init__(self, train: ImageSplit, val: ImageSplit, run: Run) -> None:
        super().__init__(train, val, run)
        self.run, self.head = run, LogProbabilities()
        self.custom_loss: Any = None
        self._features: NDArray[np.float32] | None = self.first_inputs() if run.model.is_frozen else None

    def build(self) -> nn.Module:
        settings = self.model_settings
        if not settings.backbone:
            return self._build_users_model()
        if settings.is_frozen:
            return self._linear_head()
        backbone = build_backbone(settings, self.shape)
        if self._features is None:
            self._features = np.stack(list(map(embedder(backbone, self.run.device), self.first_inputs())))
        for weight in backbone.cpu().parameters():
            setattr(weight, LR_FACTOR, settings.backbone.backbone_lr_share)
        return nn.Sequential(ChannelsFirst(), backbone, self._linear_head())

    def batch(self, split: Split, rows: Rows, epoch: int | None = None) -> Batch:
        inputs, labels = self.val_batch(rows) if split == "val" else self.train_batch(rows, epoch or 0)
        return Batch((torch.from_numpy(inputs),), torch.from_numpy(labels))

    def measure(self, output: Any, batch: Batch) -> dict[str, torch.Tensor]:
        logs, labels = self.head(output), batch.targets
        loss = nll_loss(logs, labels, reduction="none")
        if self.custom_loss:
            minimised = per_row(self.custom_loss, _tensor_of(output), labels)
        else:
            minimised = (1 - self.smoothing) * loss - self.smoothing * logs.mean(dim=1)
        if self.class_weights is not None:
            weights = logs.new_tensor(self.class_weights)[labels]
            minimised, loss = minimised * weights, loss * weights
        return {"objective": minimised, "loss": loss, "accuracy": (logs.argmax(dim=1) == labels).float()}

    def _build_users_model(self) -> nn.Module:
        settings, (height, width, channels) = self.model_settings, self.shape
        own = build_model(
            settings, nn.Module, input_shape=(channels, height, width), num_classes=self.classes
        )
        statistics = () if self.run.settings.pixels == "raw" else self.pixel_statistics()
        model = nn.Sequential(ChannelsFirst(*statistics), own.cpu()).eval()
        with reporting_model_errors(settings):
            outputs = _tensor_of(model(torch.from_numpy(self.probe)))
        shape, rows = tuple(getattr(outputs, "shape", ())), len(self.probe)
        if shape != (rows, self.classes) and not (self.classes == 2 and shape in ((rows,), (rows, 1))):
            raise InputError(
                f"{settings.target} should give one output for each of the {self.classes} classes, but for "
                f"{rows} examples it gives {type(outputs).__name__} of the shape {shape}. "
                "End it in nn.Linear(..., num_classes)."
            )
        self.head.activation = _last_activation(outputs)
        if (loss := getattr(own, "loss", None)) is not None:
            self._use_loss(loss, model)
        return model

    def _use_loss(self, loss: Any, model: nn.Module) -> None:
        if self.custom_loss is None:  # The model is built more than once.
            emit(Note("training on the model's own loss; the reported loss is cross-entropy"))
            if self.smoothing:
                warn("train.label_smoothing is not read: the model has its own loss.")
        self.custom_loss = loss

        @torch.no_grad()
        def losses(rows: Rows) -> torch.Tensor:
            batch = self.batch("train", rows)
            return per_row(loss, _tensor_of(model(*batch.inputs)), batch.targets)

        check_loss_splits(losses, self.sizes["train"], self.run.settings, self.run.devices.replicas)

    def _linear_head(self) -> nn.Module:
        assert self._features is not None
        scale, offset = feature_scaling(self._features)
        linear = nn.Linear(len(offset), self.classes)
        for weight in linear.parameters():  # Random ones are noise that a few photos cannot undo.
            nn.init.zeros_(weight)
        return nn.Sequential(Affine(scale, offset), linear)


class Affine(nn.Module):
    factor: torch.Tensor
    offset: torch.Tensor

    def __init__(self, factor: Any, offset: Any) -> None:
        super().__init__()
        self.register_buffer("factor", torch.tensor(factor, dtype=torch.float32))
        self.register_buffer("offset", torch.tensor(offset, dtype=torch.float32))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return inputs.float() * self.factor + self.offset


class ChannelsFirst(Affine):
    """Turns prepared pixels into the standardised floats, channels first, that PyTorch models take."""

    def __init__(self, mean: Any = 0, std: Any = 1) -> None:
        super().__init__(1 / std, -mean / std)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return super().forward(inputs).permute(0, 3, 1, 2).clone(memory_format=torch.contiguous_format)


class LogProbabilities(nn.Module):
    """Turns a classifier's outputs, whether logits, softmax or sigmoid, into log probabilities."""

    activation = "logits"

    def forward(self, output: Any) -> torch.Tensor:
        values = _tensor_of(output).float()
        values = values[:, None] if values.ndim == 1 else values
        if self.activation == "softmax":
            return torch.log(values + 1e-30)
        logits = torch.logit(values, 1e-7) if self.activation == "sigmoid" else values
        if logits.shape[1] == 1:  # A single logit is that of the second class.
            logits = torch.cat([torch.zeros_like(logits), logits], dim=1)
        return log_softmax(logits, dim=1)


def _trained_weights(model_dir: Path) -> Weights:
    """The exported program has the trained model as its first part."""
    return {name.removeprefix("0."): each for name, each in program_weights(model_dir).items()}


def _tensor_of(output: Any) -> Any:
    return getattr(output, "logits", output)  # As transformers' models return them.


def _last_activation(outputs: torch.Tensor) -> str:
    operation: Any = outputs.grad_fn
    while type(operation).__name__.startswith(PASS_THROUGH):
        operation = operation.next_functions[0][0]
    return ACTIVATIONS.get(type(operation).__name__, "logits")
