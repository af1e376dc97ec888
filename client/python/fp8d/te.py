"""Transformer Engine's multi-tensor functions, with its arguments and results, on any device.

As there, `noop_flag` is an int32 tensor that is raised on Inf or NaN and never stops the work.
`chunk_size` changes nothing.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from ._default import default_client
from ._operands import op

__all__ = [
    "MultiTensorApply",
    "multi_tensor_applier",
    "multi_tensor_compute_scale_and_scale_inv",
    "multi_tensor_l2norm",
    "multi_tensor_scale",
    "multi_tensor_unscale_l2norm",
]

TensorLists = Sequence[Sequence[torch.Tensor]]
_Result = TypeVar("_Result")


def _lists(tensor_lists: TensorLists, *names: str) -> TensorLists:
    if len(tensor_lists) != len(names):
        raise ValueError(
            f"tensor_lists must be [{', '.join(names)}], but has {len(tensor_lists)} lists"
        )
    return tensor_lists


def multi_tensor_scale(
    chunk_size: int, noop_flag: torch.Tensor, tensor_lists: TensorLists, scale: float | torch.Tensor
) -> None:
    """Writes inputs times `scale` to outputs, which may be the inputs or have another dtype."""
    x, out = _lists(tensor_lists, "inputs", "outputs")
    if isinstance(scale, torch.Tensor) and scale.is_cuda:
        default_client().run(op("scale", x=x, out=out, scale=scale.float(), flag=noop_flag))
    else:
        default_client().run(op("scale", x=x, out=out, factor=scale, flag=noop_flag))


def multi_tensor_unscale_l2norm(
    chunk_size: int,
    noop_flag: torch.Tensor,
    tensor_lists: TensorLists,
    inv_scale: torch.Tensor | None,
    per_tensor: bool | None = False,
) -> tuple[torch.Tensor, torch.Tensor]:
    """As `multi_tensor_l2norm`, of the tensors times `inv_scale`. They stay as they are."""
    (x,) = _lists(tensor_lists, "inputs")
    like = x[0] if x else noop_flag
    total = like.new_empty(1, dtype=torch.float32)
    each = like.new_empty(len(x) if per_tensor else 0, dtype=torch.float32)
    wanted = each if per_tensor else None
    default_client().run(
        op("l2norm", x=x, unscale=inv_scale, total=total, each=wanted, flag=noop_flag)
    )
    return total, each


def multi_tensor_l2norm(
    chunk_size: int,
    noop_flag: torch.Tensor,
    tensor_lists: TensorLists,
    per_tensor: bool | None = False,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The norm of all tensors, of shape [1], and their own norms: [n] if asked for, else [0]."""
    return multi_tensor_unscale_l2norm(chunk_size, noop_flag, tensor_lists, None, per_tensor)


def multi_tensor_compute_scale_and_scale_inv(
    chunk_size: int,
    noop_flag: torch.Tensor,
    tensor_lists: TensorLists,
    max_fp8: float,
    force_pow_2_scales: bool,
    epsilon: float,
) -> None:
    """Writes the scale and the scale_inv of every amax."""
    amax, scale, scale_inv = _lists(tensor_lists, "amaxes", "scales", "scale_invs")
    if not max_fp8 > 0:
        raise ValueError(f"max_fp8 is {max_fp8}, but must be above 0")
    rule = {"maximum": max_fp8, "pow2": force_pow_2_scales, "epsilon": epsilon}
    default_client().run(op("compute_scale", x=amax, scale_out=scale, scale_inv=scale_inv, **rule))


class MultiTensorApply:
    """Calls one of these functions with a fixed chunk size, and on DTensors' local parts."""

    def __init__(self, chunk_size: int) -> None:
        self.chunk_size = chunk_size

    def __call__(
        self,
        op: Callable[..., _Result],
        noop_flag_buffer: torch.Tensor,
        tensor_lists: TensorLists,
        *args: Any,
    ) -> _Result:
        local = [[getattr(each, "_local_tensor", each) for each in row] for row in tensor_lists]
        return op(self.chunk_size, noop_flag_buffer, local, *args)


multi_tensor_applier = MultiTensorApply(65536)
