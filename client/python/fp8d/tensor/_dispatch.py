"""What PyTorch's operators do with a Float8Tensor.

A view shares the codes. An operator that writes goes to `_writes`. All others run on the values
and give plain tensors, but for the few that have a handler here.
"""

from typing import Any

import torch
from torch.utils._pytree import tree_map, tree_map_only

from .._storage import Storage
from ._composites import run_composite
from ._products import PRODUCTS, product, use_scaled_mm
from ._wrapper import Wrapper, geometry_of
from ._writes import targets_of, write

aten = torch.ops.aten

_REINTERPRETING = (aten.view.dtype, aten.view_as_complex.default, aten._neg_view.default)
"""Views that read the same memory as other values."""
_UNDECLARED_VIEWS = (aten._unsafe_view, aten.unsafe_split, aten.unsafe_split_with_sizes)
"""Views whose schemas do not say so. PyTorch's own functions write through them."""
_STRIDING = (aten.as_strided_copy, aten.as_strided_scatter)
"""Operators that can reach from a view to the rest of its base."""


def dispatch(func: Any, args: Any, kwargs: Any) -> Any:
    handler = _HANDLERS.get(func)
    if handler and isinstance(args[0], Wrapper):
        result = handler(*args, **kwargs)
        if result is not NotImplemented:
            return result
    if use_scaled_mm.enabled and func in PRODUCTS:
        result = product(func, *args, **kwargs)
        if result is not NotImplemented:
            return result
    if func._schema.name == "aten::shallow_copy_data_":  # `t.data = x`, as torch.compile puts it
        raise TypeError("assign to a Float8Tensor's data outside of a compiled function")
    if func in _REINTERPRETING or torch.Tag.inplace_view in func.tags:
        raise TypeError(f"a Float8Tensor has no {func.__name__}: use its dequantize() or its codes")
    if func.is_view or func.overloadpacket in _UNDECLARED_VIEWS:
        return _view(func, args, kwargs)
    targets = targets_of(func, args, kwargs)
    if targets:
        return write(func, args, kwargs, targets)
    values = Wrapper._values_in_whole if func.overloadpacket in _STRIDING else Wrapper._values
    args, kwargs = tree_map_only(Wrapper, values, (args, kwargs))
    return func(*args, **kwargs)


def _view(func: Any, args: Any, kwargs: Any) -> Any:
    # In inference mode, `reshape` and `to` arrive whole, though they may copy.
    if func.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
        return run_composite(func, *args, **kwargs)
    base = args[0]
    views = func(base._codes(), *args[1:], **kwargs)
    return tree_map(lambda codes: base._view(geometry_of(codes)), views)


def _detach(tensor: Wrapper) -> Wrapper:
    return tensor._view(geometry_of(tensor))


def _copy(target: Wrapper, source: Any, non_blocking: bool = False) -> Any:
    """A whole tensor takes new values with one rounding, and codes like its own with none."""
    if not (target._is_whole() and isinstance(source, torch.Tensor)):
        return NotImplemented
    storage = target._storage
    if isinstance(source, Wrapper):
        ours, theirs = storage.rule, source._storage.rule
        alike = (theirs.format, theirs.scaling) == (ours.format, ours.scaling)
        if alike and source._is_whole() and source.shape == target.shape:
            storage.load(source._codes(), source._storage.parts.scale_inv)
            return target
        source = source._values(torch.float32)
    storage.store(source.to(target.device).expand(target.shape))
    return target


def _to_copy(
    source: Wrapper,
    dtype: Any = None,
    layout: Any = None,
    device: Any = None,
    pin_memory: bool | None = None,
    non_blocking: bool = False,
    memory_format: Any = None,
) -> Any:
    """Stays FP8 where that keeps the dtype, the order in memory and every value."""
    device = torch.device(device or source.device)
    stays = (
        dtype in (None, source.dtype)
        and layout in (None, torch.strided)
        and device.type in ("cpu", "cuda", "meta")
        and not pin_memory
        and memory_format in (None, torch.preserve_format, torch.contiguous_format)
    )
    if not (stays and source.is_contiguous() and source._has_own_scales()):
        return NotImplemented
    return type(source)(source._storage.copied(device, source._codes()), source.dtype)


def _empty_like(like: Wrapper, **options: Any) -> torch.Tensor:
    """Zeros, for `Module.to_empty` to quantize: rubbish would spoil the scales of a partial write.

    They are plain, because PyTorch's own functions compute in such tensors. But a module gives up
    its parameter for the new tensor if only one of the two is on the meta device. That one is FP8.
    """
    shell = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device="meta")
    zeros = torch.zeros_like(shell, **options | {"device": options.get("device") or like.device})
    if zeros.is_meta == like.is_meta or zeros.dtype != like.dtype or not like._is_whole():
        return zeros
    return type(like)(Storage.of(zeros, like._storage.rule, like._storage.heuristic), like.dtype)


def _new_empty(like: Wrapper, size: Any, **options: Any) -> Any:
    """Holds the values, if it has their shape.

    torch.distributed.checkpoint stages a tensor that has no memory by this call alone, and saves
    the result. To every other caller its contents mean nothing.
    """
    if like.is_meta or tuple(size) != like.shape:
        return NotImplemented
    values = like._values()
    return values.new_empty(size, **options).copy_(values)


def _resize(tensor: Wrapper, size: Any, memory_format: Any = None) -> Any:
    """Functions with an `out` ask for the shape that it already has."""
    return tensor if tuple(size) == tensor.shape and memory_format is None else NotImplemented


def _is_set_to(tensor: Wrapper, other: torch.Tensor) -> bool:
    shares = isinstance(other, Wrapper) and other._storage is tensor._storage
    return shares and geometry_of(other) == geometry_of(tensor)


def _record_stream(tensor: Wrapper, stream: Any) -> None:
    for part in tensor._storage.tensors():
        aten.record_stream(part, stream)


_HANDLERS: dict[Any, Any] = {
    aten._to_copy.default: _to_copy,
    aten.clone.default: _to_copy,
    aten.copy_.default: _copy,
    aten.detach.default: _detach,
    aten.empty_like.default: _empty_like,
    aten.is_set_to.default: _is_set_to,
    aten.new_empty.default: _new_empty,
    aten.record_stream.default: _record_stream,
    aten.resize_.default: _resize,
}
"""For calls whose first argument is a Float8Tensor. NotImplemented leaves one to `dispatch`."""
