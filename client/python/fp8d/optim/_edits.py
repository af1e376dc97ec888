"""Carries a program's edits of FP8 weights over to their masters."""

import ctypes
from collections.abc import Sequence
from typing import Any

import torch

from .._operands import Op, op
from ._layout import Weight

_SCALE_ERROR = 2.0**-21
"""The relative error of an amax that has been made into a scale and back twice, in f32."""
_memcmp = ctypes.CDLL(None).memcmp  # several times as fast as torch.equal on bytes
_memcmp.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)


def reconcile_op(
    weights: Sequence[Weight], masters: Sequence[Any], skip: torch.Tensor
) -> Op | None:
    """Gives masters the parameter's value wherever that is not what their codes stand for.

    The weights are FP8 ones of one kind. None means that there is nothing to do.
    """
    kind = weights[0].kind
    assert kind.rule
    pairs = list(zip(weights, masters, strict=True))
    if kind.is_float8:
        # Its values would have to be made first, so it pays to look at the codes.
        edited = _edited(weights)
        pairs = [(weight, master) for weight, master in pairs if weight in edited]
        if not pairs:
            return None
    return op(
        "reconcile",
        x=[weight.placed(weight.own(weight.quantized.data)) for weight, _ in pairs],
        scale_inv=[_unedited_scales(weight) for weight, _ in pairs],
        tile=kind.rule.scaling,
        weight=[weight.placed(weight.own(weight.values())) for weight, _ in pairs],
        out=[weight.placed(master) for weight, master in pairs],
        skip=skip,
    )


def restore_scales(weight: Weight) -> None:
    """Gives a Float8Tensor that was saved as its values the very scales that it had."""
    storage, cast = weight.param._storage, weight.quantized
    same_codes = torch.equal(storage.parts.data.view(torch.uint8), cast.data.view(torch.uint8))
    if same_codes and _may_drift(weight) and _has_same_amax(weight).all():
        storage.load(cast.data, cast.scale_inv)


def _unedited_scales(weight: Weight) -> torch.Tensor:
    """The scales by which the last cast's codes give the parameter, where nobody has changed it."""
    cast: torch.Tensor = weight.quantized.scale_inv
    if not (weight.kind.is_float8 and _may_drift(weight)):
        return cast
    return torch.where(_has_same_amax(weight), weight.param._storage.parts.scale_inv, cast)


def _may_drift(weight: Weight) -> bool:
    """Whether a write that leaves a tile's amax alone can still move its scale a little.

    The write sees the amax rounded to the Float8Tensor's dtype. A power of two absorbs that.
    """
    assert weight.rule
    return not weight.rule.pow2 and weight.rule.scaling != "mx"


def _has_same_amax(weight: Weight) -> torch.Tensor:
    """For each tile, whether the Float8Tensor and the last cast differ in amax only by rounding."""
    largest_code = torch.finfo(weight.quantized.data.dtype).max
    now = weight.param._storage.parts.scale_inv * largest_code
    then = weight.quantized.scale_inv * largest_code
    dtype = weight.param.dtype
    return (now.to(dtype) == then.to(dtype)) | torch.isclose(now, then, _SCALE_ERROR, atol=0)


def _edited(weights: Sequence[Weight]) -> set[Weight]:
    """The Float8Tensor parameters whose codes or scales are not the cast of their masters."""
    pairs = [
        (weight, getattr(weight.param._storage.parts, name), getattr(weight.quantized, name))
        for weight in weights
        for name in ("data", "scale_inv")
    ]
    if weights[0].param.is_cpu:
        return {weight for weight, now, then in pairs if not _same_on_host(now, then)}
    return _edited_on_device(pairs)


def _same_on_host(now: torch.Tensor, then: torch.Tensor) -> bool:
    return bool(now.is_contiguous() and not _memcmp(now.data_ptr(), then.data_ptr(), now.nbytes))


def _edited_on_device(pairs: Sequence[tuple[Weight, torch.Tensor, torch.Tensor]]) -> set[Weight]:
    """Each comparison waits for the GPU, so all pairs are first compared as one."""
    now = [tensor.reshape(-1).view(torch.uint8) for _, tensor, _ in pairs]
    then = [tensor.reshape(-1).view(torch.uint8) for _, _, tensor in pairs]
    if torch.equal(torch.cat(now), torch.cat(then)):
        return set()
    return {pair[0] for pair, a, b in zip(pairs, now, then, strict=True) if not torch.equal(a, b)}
