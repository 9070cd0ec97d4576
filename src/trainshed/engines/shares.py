"""Cuts a global batch into passes, and each pass into one share for each replica."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]


@dataclass(frozen=True)
class Pass:
    shares: list[Rows]  # By replica. Uneven and never padded: batch norm would count padding.
    copies: int  # How often each row is in it.


def in_batches(order: Rows, size: int) -> list[Rows]:
    return [order[start : start + size] for start in range(0, len(order), size)]


def share_out(rows: Rows, replicas: int, micro_batch_size: int | None, min_share: int = 1) -> list[Pass]:
    count = math.ceil(len(rows) / (micro_batch_size * replicas)) if micro_batch_size else 1
    passes = []
    for part in np.array_split(rows, count):
        copies = math.ceil(min_share * replicas / len(part))  # Repeating every row alike changes no mean.
        passes.append(Pass(np.array_split(np.tile(part, copies), replicas), copies))
    return passes
