"""Dropout for CPUs that draws 16 bits for each value. PyTorch's own draws 64, on one thread."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.nn import functional

LEVELS = 2**16
_dropout, _attention = functional.dropout, functional.scaled_dot_product_attention


@contextmanager
def fast_dropout() -> Iterator[None]:
    """Replace the two functions that drop values. A torch function mode would miss recomputed layers."""
    vars(functional).update(dropout=dropout, scaled_dot_product_attention=attention)
    try:
        yield
    finally:
        vars(functional).update(dropout=_dropout, scaled_dot_product_attention=_attention)


def dropout(
    input: torch.Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> torch.Tensor:
    dropped = round(p * LEVELS)
    if not training or inplace or not 0 < dropped < LEVELS:
        return _dropout(input, p, training, inplace)
    # The seed is PyTorch's, so its random state still decides the mask.
    bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(input.numel() // 4 + 1)
    is_kept = bits.view(np.uint16)[: input.numel()] >= dropped
    factors = np.multiply(is_kept, np.float32(LEVELS / (LEVELS - dropped)), dtype=np.float32)
    return (input * torch.from_numpy(factors).view(input.shape)).to(input.dtype)


def attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    **more: Any,
) -> torch.Tensor:
    if not dropout_p or is_causal or any(more.values()) or _has_a_blind_token(attn_mask):
        return _attention(query, key, value, attn_mask, dropout_p, is_causal, scale=scale, **more)
    scores = (query * (query.shape[-1] ** -0.5 if scale is None else scale)) @ key.mT
    if attn_mask is not None:
        scores += torch.where(attn_mask, 0.0, -torch.inf) if attn_mask.dtype == torch.bool else attn_mask
    return dropout(scores.softmax(dim=-1), dropout_p) @ value


def _has_a_blind_token(mask: torch.Tensor | None) -> bool:
    """PyTorch gives zeros for a token that may attend to none, where a softmax gives NaN."""
    if mask is None:
        return False
    return not (mask if mask.dtype == torch.bool else mask > -torch.inf).numpy().any(axis=-1).all()
