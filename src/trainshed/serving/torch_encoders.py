"""The PyTorch side of the models that are served by a Hugging Face encoder."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModel, AutoModelForQuestionAnswering

from .torch_gpus import find_gpus, turn_off_tf32

INPUTS = ("input_ids", "attention_mask", "token_type_ids")


class Network(torch.nn.Module):
    """An encoder with one output, which takes the first two or all three of INPUTS."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def place_on(self, device: str | None) -> str:
        """Move to this device, or else to a GPU if there is one. Return the device's type."""
        place = torch.device(device or next(iter(find_gpus()[0]), "cpu"))
        if place.type == "cuda":
            turn_off_tf32()
        self.to(place).eval()
        return place.type

    @torch.no_grad()
    def serve(self, *arrays: NDArray[np.int64]) -> NDArray[np.float32]:
        return np.asarray(self(*(torch.from_numpy(each).to(self.model.device) for each in arrays)).cpu())


class SpanLogits(Network):
    """Gives each token's logits for the start and for the end of the answer."""

    @classmethod
    def load(cls, checkpoint: Path) -> "SpanLogits":
        return cls(AutoModelForQuestionAnswering.from_pretrained(checkpoint))

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        output = self.model(**dict(zip(INPUTS, inputs, strict=False)))
        return torch.stack([output.start_logits, output.end_logits])


class MeanPooling(Network):
    """Gives the mean of a text's token states, scaled to length 1."""

    @classmethod
    def load(cls, checkpoint: Path) -> "MeanPooling":
        return cls(AutoModel.from_pretrained(checkpoint))

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        states = self.model(input_ids=ids, attention_mask=mask).last_hidden_state
        return torch.nn.functional.normalize((states.float() * mask[..., None]).sum(dim=1))
