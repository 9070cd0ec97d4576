"""Batch normalisation over all replicas' rows. PyTorch's own `SyncBatchNorm` runs only on GPUs."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.overrides import TorchFunctionMode


def learns_batch_statistics(model: nn.Module) -> bool:
    return any(
        isinstance(each, nn.modules.batchnorm._BatchNorm) and each.training
        for each in model.train().modules()
    )


class SyncedBatchNorm(TorchFunctionMode):
    """Replaces `batch_norm` inside its block, so that it serves any layer and leaves the model as it is."""

    def __init__(self, group: Any) -> None:
        super().__init__()
        self.group = group

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is nn.functional.batch_norm and kwargs["training"]:
            return self._normalise(*args, **kwargs)
        return function(*args, **(kwargs or {}))

    def _normalise(
        self,
        inputs: torch.Tensor,
        running_mean: torch.Tensor | None,
        running_var: torch.Tensor | None,
        weight: torch.Tensor | None,
        bias: torch.Tensor | None,
        training: bool,
        momentum: float,
        eps: float,
    ) -> torch.Tensor:
        values = inputs.float().movedim(1, -1)
        rows = values.reshape(-1, values.shape[-1])
        sums = _SumOverReplicas.apply(torch.cat([rows.sum(dim=0), rows.new_tensor([len(rows)])]), self.group)
        count = sums[-1].detach()
        mean = sums[:-1] / count
        variance = _SumOverReplicas.apply((rows - mean).square().sum(dim=0), self.group) / count
        if running_mean is not None and running_var is not None:
            running_mean.lerp_(mean.detach(), momentum)
            running_var.lerp_(variance.detach() * count / (count - 1), momentum)
        scale = torch.rsqrt(variance + eps) * (1 if weight is None else weight)
        outputs: torch.Tensor = (values - mean) * scale + (0 if bias is None else bias)
        return outputs.movedim(-1, 1).contiguous().to(inputs.dtype)


class _SumOverReplicas(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: torch.Tensor, group: Any) -> torch.Tensor:
        context.group = group
        dist.all_reduce(total := values.clone(), group=group)
        return total

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        dist.all_reduce(total := gradient.contiguous().clone(), group=context.group)
        return total, None
