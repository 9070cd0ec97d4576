"""Pads windows of tokens into the batches that an encoder takes."""

import inspect
from typing import Any

import numpy as np

from .windows import Numbers, Windows

CHECKPOINT = "checkpoint"  # An ordinary Hugging Face folder.


def takes_types(model: Any) -> bool:
    """Return whether a Hugging Face model is told which tokens are the question's."""
    has_argument = "token_type_ids" in inspect.signature(model.forward).parameters
    return has_argument and getattr(model.config, "type_vocab_size", 2) > 1


class Batcher:
    def __init__(self, windows: Windows, pad_id: int | None, gives_types: bool) -> None:
        self.windows, self.first_tokens = windows, windows.first_tokens
        self.pad_id, self.gives_types = pad_id or 0, gives_types

    def tokens(self, rows: Numbers) -> tuple[Numbers, Any]:
        """Return each batch position's index among all tokens, and a mask that is False for padding."""
        lengths = self.windows.lengths[rows, None]
        positions = np.arange(lengths.max())
        return self.first_tokens[rows, None] + np.minimum(positions, lengths - 1), positions < lengths

    def inputs(self, rows: Numbers) -> dict[str, Numbers]:
        """Return the encoder's inputs for these windows, padded only to the longest of them."""
        tokens, is_real = self.tokens(rows)
        arrays = {
            "input_ids": np.where(is_real, self.windows.ids[tokens], self.pad_id),
            "attention_mask": is_real,
        }
        if self.gives_types:
            arrays["token_type_ids"] = self.windows.types[tokens]
        return {name: array.astype(np.int64) for name, array in arrays.items()}
