"""The part of a model that one process holds: all of it, or a transformers encoder's pipeline stage."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import nn

from trainshed.engines.settings import TrainSettings
from trainshed.engines.torch.devices import Rank
from trainshed.errors import InputError, list_some

NO_PIPELINE = "Set parallel.layers_per_stage=null, and use parallel.replicas."


class Stage:
    """The model with the other stages' modules removed, so that its own `forward` still makes the masks."""

    def __init__(self, model: Any, counts: tuple[int, ...], rank: Rank, settings: TrainSettings) -> None:
        names = {weight: name for name, weight in model.named_parameters()}
        self.hidden_kernels = _hidden_kernels(model) if settings.optimizer == "muon" else set()
        self.width: int = model.config.hidden_size if counts else 0
        self._is_whole = not counts
        self.is_last = rank.stage == rank.stages - 1
        self._stage_input = _StageInput()
        if settings.recompute:
            _recompute_layers(model, rank.device)
        if counts:
            self._keep_own_layers(model, counts, rank.stage)
        self.module = (model if self.is_last else model.base_model).to(rank.device)
        self.weights = {names[weight]: weight for weight in self.module.parameters() if weight.requires_grad}
        if not self.weights and self._is_whole:
            raise InputError("The model has no trainable weights.")
        if rank.device.type == "cpu":
            for weight in self.weights.values():
                weight.data = weight.data.clone()  # Until now a view of the whole checkpoint's file.
        if settings.compile:
            # Layer by layer: they share one compiled graph, whatever the plan.
            for layer in _find_layers(model, counts[rank.stage] if counts else None) or [self.module]:
                layer.compile(dynamic=True)

    @property
    def tensors(self) -> dict[str, torch.Tensor]:
        """What training changes: the weights, and buffers such as batch normalisation's statistics."""
        stored = self.module.state_dict() if self._is_whole else {}
        return {
            **self.weights,
            **{name: each for name, each in self.module.named_buffers() if name in stored},
        }

    def __call__(self, inputs: Any, hidden: torch.Tensor | None) -> Any:
        """Return the model's output in the last stage, and hidden states in the others."""
        self._stage_input.hidden = hidden
        output = self.module(**inputs) if isinstance(inputs, dict) else self.module(*inputs)
        self._stage_input.hidden = None
        return output if self.is_last else output[0]

    def _keep_own_layers(self, model: Any, counts: tuple[int, ...], stage: int) -> None:
        encoder, kind = model.base_model, model.config.model_type
        layers, embeddings = _find_layers(model, sum(counts)), getattr(encoder, "embeddings", None)
        if layers is None or embeddings is None:
            raise InputError(f"A {kind} model is not embeddings and then a list of layers. {NO_PIPELINE}")
        placed = {*layers.parameters(), *embeddings.parameters()}
        if others := [name for name, weight in encoder.named_parameters() if weight not in placed]:
            raise InputError(
                f"A {kind} model has weights that no one stage can own: {list_some(others)}. {NO_PIPELINE}"
            )
        first = sum(counts[:stage])
        del layers[first + counts[stage] :]
        del layers[:first]
        if stage:
            encoder.embeddings = self._stage_input


def replay_random_state(backend: ModuleType) -> tuple[AbstractContextManager[None], ...]:
    """Return contexts for a forward pass and for its recomputation, which draws the same random numbers."""
    before_forward = backend.get_rng_state()

    @contextmanager
    def replaying() -> Iterator[None]:
        current = backend.get_rng_state()
        backend.set_rng_state(before_forward)
        try:
            yield
        finally:
            backend.set_rng_state(current)

    return nullcontext(), replaying()


class _StageInput(nn.Module):
    """Replaces the embeddings, and returns the previous stage's hidden states."""

    hidden: torch.Tensor | None = None

    def forward(self, *_: Any, **__: Any) -> torch.Tensor | None:
        return self.hidden


def _hidden_kernels(model: nn.Module) -> set[torch.Tensor]:
    """Return the kernels but for the last, which is the head, and those at zero, which would stay there."""
    layers = [each for each in model.modules() if isinstance(each, nn.Linear | nn.modules.conv._ConvNd)]
    return {layer.weight for layer in layers[:-1] if layer.weight.any()}


def _find_layers(model: Any, count: int | None) -> nn.ModuleList | None:
    if not hasattr(model, "base_model"):
        return None
    wanted = model.config.num_hidden_layers if count is None else count
    lists = (module for module in model.base_model.modules() if isinstance(module, nn.ModuleList))
    return next((layers for layers in lists if len(layers) == wanted), None)


def _recompute_layers(model: Any, device: torch.device) -> None:
    """Turn on gradient checkpointing."""
    able = [each for each in model.modules() if getattr(each, "supports_gradient_checkpointing", False)]
    if not able:
        kind = model.config.model_type if hasattr(model, "base_model") else "plain PyTorch"
        raise InputError(f"A {kind} model cannot recompute its layers. Set train.recompute=false.")
    options: dict[str, Any] = {"use_reentrant": False}
    if device.type == "mps":  # There torch would recompute with other dropout masks, and so other gradients.
        options["context_fn"] = partial(replay_random_state, torch.mps)
    able[0].gradient_checkpointing_enable(options)
