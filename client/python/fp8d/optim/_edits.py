"""Carries a program's edits of FP8 weights over to their masters."""

import ctypes
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from .._operands import Op, Quantized, op
from .._storage import SCALE_ERROR, Storage
from ._layout import Weight, aligned
from ._steps import grouped, parts_of

_SCRATCH_ELEMENTS = 2**26
"""Float8Tensors are dequantized this many values at a time, unless one alone has more."""
_memcmp = ctypes.CDLL(None).memcmp  # several times as fast as torch.equal on bytes
_memcmp.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)


def reconcile_ops(
    weights: Sequence[Weight], masters: Sequence[Any], skip: torch.Tensor, on_device: bool
) -> list[Op]:
    """Gives masters the parameter's value wherever that is not what their codes stand for.

    The weights are FP8 ones of one kind. With `on_device`, the host does not look at them.
    """
    tile = weights[0].kind.tile
    master_of = dict(zip(weights, masters, strict=True))

    def reconcile(some: Sequence[Weight], values: list[Any], casts: list[Quantized]) -> Op:
        return op(
            "reconcile",
            x=[w.placed(w.own(cast.data)) for w, cast in zip(some, casts, strict=True)],
            scale_inv=[cast.scale_inv for cast in casts],
            tile=tile,
            weight=[w.placed(w.own(each)) for w, each in zip(some, values, strict=True)],
            out=[weight.placed(master_of[weight]) for weight in some],
            skip=skip,
        )

    if not weights[0].kind.is_float8:
        return [reconcile(weights, [w.data for w in weights], [w.quantized for w in weights])]
    # Their values have to be made first, so the host looks for those that need it.
    edited = weights if on_device else [weight for weight in weights if _is_edited(weight)]
    ops = []
    for some, values in _through_scratch(edited):
        parts = [weight.data._storage.parts for weight in some]
        codes = {"x": [p.data for p in parts], "scale_inv": [p.scale_inv for p in parts]}
        ops.append(op("dequantize", **codes, out=values, tile=tile, skip=skip))
        ops.append(reconcile(some, values, _unedited(some)))
    return ops


def _through_scratch(
    weights: Sequence[Weight],
) -> Iterator[tuple[list[Weight], list[torch.Tensor]]]:
    """Lists of weights of one dtype, each with room for their values. All share that memory."""
    if not weights:
        return
    sizes = {weight: aligned(weight.data.numel()) for weight in weights}
    room = max(min(sum(sizes.values()), _SCRATCH_ELEMENTS), *sizes.values())
    scratch = torch.empty(room, dtype=torch.float32, device=weights[0].data.device)
    for alike in grouped(weights, lambda weight: weight.data.dtype).values():
        some: list[Weight] = []
        views: list[torch.Tensor] = []
        used = 0
        for weight in alike:
            if used + sizes[weight] > room:
                yield some, views
                some, views, used = [], [], 0
            codes = weight.quantized.data
            some.append(weight)
            views.append(scratch.as_strided(codes.shape, codes.stride(), used))
            used += sizes[weight]
        yield some, views


def restore_scales(weight: Weight) -> None:
    """Gives a Float8Tensor that was saved as its values the very codes and scales that it had."""
    storage, device = weight.data._storage, weight.data.device
    parts = [part.to(device) for part in (weight.quantized.data, weight.quantized.scale_inv)]
    saved = Storage.from_tensors(parts, storage.rule).values(weight.data.dtype)
    pairs = zip(
        Storage.of(saved, storage.rule, "memory").tensors(), storage.tensors(), strict=False
    )
    if all(torch.equal(*(part.reshape(-1).view(torch.uint8) for part in pair)) for pair in pairs):
        storage.load(*parts)


def _unedited(weights: Sequence[Weight]) -> list[Quantized]:
    """What the Float8Tensors hold where nobody has changed their values since the last cast."""
    if weights[0].kind.is_delayed:
        return list(map(_unedited_delayed, weights))
    pairs = zip(weights, _unedited_scales(weights), strict=True)
    return [Quantized(weight.quantized.data, scales, weight.kind.tile) for weight, scales in pairs]


def _unedited_delayed(weight: Weight) -> Quantized:
    """Any write rounds all elements anew, by the scale of their amax and not of the history."""
    storage = weight.data._storage
    cast = Storage.from_tensors([weight.quantized.data, weight.quantized.scale_inv], storage.rule)
    rewritten = Storage.of(cast.values(weight.data.dtype), storage.rule, "memory")
    now = storage.parts.scale_inv
    rewritten.take_if((now == cast.parts.scale_inv) | (now != rewritten.parts.scale_inv), cast)
    return rewritten.parts


def _unedited_scales(weights: Sequence[Weight]) -> list[torch.Tensor]:
    """The scales by which the last cast's codes give the parameters, where nobody has changed them.

    The weights are Float8Tensors of one dtype, whose scales are compared as one tensor.
    """
    cast = parts_of(weights, "scale_inv")
    if not _may_drift(weights[0]):
        return cast
    now = torch.cat([weight.data._storage.parts.scale_inv.reshape(-1) for weight in weights])
    then = torch.cat([each.reshape(-1) for each in cast])
    chosen = torch.where(_has_same_amax(weights[0], now, then), now, then)
    parts = chosen.split_with_sizes([each.numel() for each in cast])
    return [part.view(like.shape) for part, like in zip(parts, cast, strict=True)]


def _may_drift(weight: Weight) -> bool:
    """Whether a write that leaves a tile's amax alone can still move its scale a little.

    The write sees the amax rounded to the Float8Tensor's dtype. A power of two absorbs that.
    """
    assert weight.rule
    return not weight.rule.pow2 and weight.rule.scaling != "mx"


def _has_same_amax(like: Weight, own: torch.Tensor, cast: torch.Tensor) -> torch.Tensor:
    """Where a Float8Tensor's scales and the last cast's differ in amax only by rounding."""
    largest_code = torch.finfo(like.quantized.data.dtype).max
    now, then, dtype = own * largest_code, cast * largest_code, like.data.dtype
    return (now.to(dtype) == then.to(dtype)) | torch.isclose(now, then, SCALE_ERROR, atol=0)


def _is_edited(weight: Weight) -> bool:
    """Whether a Float8Tensor on the host has other codes or scales than the cast of its master."""
    own, cast = weight.data._storage.parts, weight.quantized
    return not (_is_same(own.data, cast.data) and _is_same(own.scale_inv, cast.scale_inv))


def _is_same(now: torch.Tensor, then: torch.Tensor) -> bool:
    return bool(now.is_contiguous() and not _memcmp(now.data_ptr(), then.data_ptr(), now.nbytes))
