"""F.linear on a Float8Tensor weight, by PyTorch's product of FP8 matrices."""

import functools
from typing import Any

import torch

from .._storage import CastRule, Storage
from ._composites import run_composite
from ._wrapper import Wrapper

aten = torch.ops.aten
_COMPOSITES = (aten.linear.default, aten.matmul.default)
"""In inference mode these arrive whole."""
PRODUCTS = (aten.mm.default, aten.addmm.default, *_COMPOSITES)
_SIDE = 16
"""A GPU needs both sides of the weight to be multiples of this."""


class use_scaled_mm:
    """Has F.linear on a Float8Tensor weight round its input to e4m3fn, and multiply the codes with
    `torch._scaled_mm`. It holds for all threads, from the call on, or within a `with` block."""

    enabled = False

    def __init__(self, enabled: bool = True) -> None:
        self._before, use_scaled_mm.enabled = use_scaled_mm.enabled, enabled

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        use_scaled_mm.enabled = self._before


def _scaled_mm(x: Storage, weight: Storage, dtype: torch.dtype) -> torch.Tensor:
    own, theirs = x.parts, weight.parts
    weight_scales = theirs.scale_inv.T if theirs.scale_inv.ndim else theirs.scale_inv
    return torch._scaled_mm(own.data, theirs.data.T, own.scale_inv, weight_scales, out_dtype=dtype)


@functools.cache
def _device_has(device: torch.device, format: str, scaling: str, dtype: torch.dtype) -> bool:
    """That depends on the GPU and on PyTorch's release and build, so this tries it."""
    ones = torch.ones(_SIDE, _SIDE, device=device)
    x, weight = (Storage.of(ones, CastRule(each, scaling), "memory") for each in ("e4m3fn", format))
    try:
        _scaled_mm(x, weight, dtype)
    except (RuntimeError, ValueError):
        return False
    return True


def product(func: Any, *args: Any, **kwargs: Any) -> Any:
    """`x @ weight.T`, perhaps plus a bias. NotImplemented leaves it to the weight's values."""
    if func in _COMPOSITES:
        return run_composite(func, *args, **kwargs)
    *bias, x, weight = args
    if kwargs or not isinstance(weight, Wrapper) or x.dtype != weight.dtype or not x.numel():
        return NotImplemented
    storage, rule = weight._storage, weight._storage.rule
    codes = storage.parts.data
    is_transpose = (weight.shape, weight.stride()) == (codes.shape[::-1], codes.stride()[::-1])
    if not is_transpose or any(side % _SIDE for side in codes.shape) or not codes.numel():
        return NotImplemented
    if rule.scaling not in ("tensor", "row") or not _device_has(
        x.device, rule.format, rule.scaling, x.dtype
    ):
        return NotImplemented
    values = x._values() if isinstance(x, Wrapper) else x
    result = _scaled_mm(
        Storage.of(values, CastRule("e4m3fn", rule.scaling), "memory"), storage, x.dtype
    )
    return result + bias[0] if bias else result
