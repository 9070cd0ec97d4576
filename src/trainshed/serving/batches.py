"""Windows as the tensors that an encoder takes."""

import inspect
from typing import Any

import numpy as np
import torch

from .windows import Numbers, Windows

CHECKPOINT = "checkpoint"  # An ordinary Hugging Face folder.


class Batcher:
    def __init__(self, windows: Windows, model: Any) -> None:
        self.windows, self.begins = windows, windows.begins
        self.pad_id = getattr(model.config, "pad_token_id", None) or 0
        takes_types = "token_type_ids" in inspect.signature(model.forward).parameters
        self.gives_types = takes_types and getattr(model.config, "type_vocab_size", 2) > 1

    def tokens(self, rows: Numbers) -> tuple[Numbers, Any]:
        """Where each place of the batch is among all tokens, and whether it holds one."""
        lengths = self.windows.lengths[rows, None]
        places = np.arange(lengths.max())
        return self.begins[rows, None] + np.minimum(places, lengths - 1), places < lengths

    def inputs(self, rows: Numbers) -> dict[str, torch.Tensor]:
        """As wide as the longest of these windows, and no wider."""
        tokens, is_real = self.tokens(rows)
        arrays = {
            "input_ids": np.where(is_real, self.windows.ids[tokens], self.pad_id),
            "attention_mask": is_real,
        }
        if self.gives_types:
            arrays["token_type_ids"] = self.windows.types[tokens]
        return {name: torch.from_numpy(array.astype(np.int64)) for name, array in arrays.items()}
