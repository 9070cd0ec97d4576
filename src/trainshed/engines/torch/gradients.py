"""Adds up the replicas' gradients in buckets, each while the backward pass is still working on the next.

DistributedDataParallel does so too, but wants the same number of micro-batches on every replica.
"""

import functools
from collections.abc import Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from trainshed.errors import RunError

BUCKET_BYTES = 25 * 2**20


class GradientBuckets:
    """Holds the gradients as views of a few flat tensors. Every replica sends those in the same order."""

    def __init__(self, weights: Iterable[nn.Parameter], group: Any) -> None:
        self._group = group
        self._buckets = _in_buckets(list(weights)[::-1])  # The backward pass begins with the last layer.
        self._flats = [bucket[0].new_zeros(sum(map(torch.numel, bucket))) for bucket in self._buckets]
        self._views: dict[nn.Parameter, torch.Tensor] = {}
        for number, (bucket, flat) in enumerate(zip(self._buckets, self._flats, strict=True)):
            for weight, part in zip(bucket, flat.split([each.numel() for each in bucket]), strict=True):
                # Fused optimizers need a gradient in its weight's memory format.
                strides = torch.empty_like(weight, device="meta").stride()
                self._views[weight] = part.as_strided(weight.shape, strides)
                weight.register_post_accumulate_grad_hook(functools.partial(self._on_gradient, number))
        self._awaited: list[set[nn.Parameter]] = []
        self._sent: list[Any] = []
        # Reentrant checkpointing gives a shared weight its gradient in parts. The first pass shows that.
        self._come_whole: bool | None = None

    def zero(self) -> None:
        for flat in self._flats:
            flat.zero_()
        for weight, view in self._views.items():
            weight.grad = view

    def overlap_next_pass(self) -> None:
        """Say that the next backward pass is the update's last, so a bucket can go once it is filled."""
        self._awaited = list(map(set, self._buckets))

    def sum(self) -> None:
        """Send the remaining buckets, and wait for all."""
        if self._awaited and self._come_whole is None:
            self._come_whole = True
        while len(self._sent) < len(self._flats):
            self._send_next()
        for pending in self._sent:
            pending.wait()
        self._awaited, self._sent = [], []

    def _on_gradient(self, bucket: int, weight: nn.Parameter) -> None:
        if not self._awaited:
            return
        if bucket < len(self._sent):
            raise RunError("A weight got its gradient in parts. Give torch's checkpoint use_reentrant=False.")
        if weight not in self._awaited[bucket]:
            self._come_whole = False
        self._awaited[bucket].discard(weight)
        while self._come_whole and len(self._sent) < len(self._flats) and not self._awaited[len(self._sent)]:
            self._send_next()

    def _send_next(self) -> None:
        self._sent.append(dist.all_reduce(self._flats[len(self._sent)], group=self._group, async_op=True))


def _in_buckets(weights: list[nn.Parameter]) -> list[list[nn.Parameter]]:
    buckets: list[list[nn.Parameter]] = []
    size = 0
    for weight in weights:
        if not buckets or size >= BUCKET_BYTES or weight.dtype != buckets[-1][0].dtype:
            buckets.append([])
            size = 0
        buckets[-1].append(weight)
        size += weight.nbytes
    return buckets
