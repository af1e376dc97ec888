"""Importing this module registers the operators `torch.ops.fp8d.*`, for CPU and CUDA tensors.

Each has a kernel, which calls the default client, and a function that makes its empty results.
Tracers such as torch.compile call only that one, with lengths that may be symbols.
"""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves

from ._default import default_client
from ._dtypes import torch_dtype
from ._operands import Quantized, Scaling, op, scale_dtype_of, swapped, tile_of

__all__: list[str] = []

FORMATS = ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz")
_library = torch.library.Library("fp8d", "DEF")


def spell(scaling: Scaling) -> str:
    """A scaling as the operators take it: the tile (3, 5) is "3x5"."""
    return scaling if isinstance(scaling, str) else f"{scaling[0]}x{scaling[1]}"


@functools.cache
def _parse(scaling: str) -> Scaling:
    tile = re.fullmatch(r"([0-9]+)x([0-9]+)", scaling)
    return (int(tile[1]), int(tile[2])) if tile else scaling


def _scale_shape(shape: Sequence[int], scaling: str) -> tuple[int, ...]:
    """As `fp8d.scale_shape`, but also for symbols."""
    rows, cols = tile_of(_parse(scaling))
    if rows == cols == 0:
        return ()
    *leading, height, width = (1,) * (2 - len(shape)) + tuple(shape)
    down = (height + rows - 1) // rows if rows else 1
    return (*leading, down, (width + cols - 1) // cols if cols else 1)


def _empty_codes(x: Tensor, format: str) -> Tensor:
    if format not in FORMATS:
        raise ValueError(f"the format is {format!r}: use one of {', '.join(FORMATS)}")
    return x.new_empty(x.shape, dtype=torch_dtype(format))


def _as_scales(scale_inv: Tensor) -> Tensor:
    return scale_inv.view(torch.float8_e8m0fnu) if scale_inv.dtype == torch.uint8 else scale_inv


def _empty_quantize(
    x: Tensor,
    format: str = "e4m3fn",
    scaling: str = "tensor",
    *,
    mx_bytes: bool = False,
    **rule: Any,
) -> tuple[Tensor, Tensor]:
    dtype = "u8" if mx_bytes and scaling == "mx" else scale_dtype_of(_parse(scaling))
    scale_inv = x.new_empty(_scale_shape(x.shape, scaling), dtype=torch_dtype(dtype))
    return _empty_codes(x, format), scale_inv


def _quantize(
    x: Tensor,
    format: str = "e4m3fn",
    scaling: str = "tensor",
    *,
    mx_bytes: bool = False,
    **rule: Any,
) -> tuple[Tensor, Tensor]:
    data, scale_inv = _empty_quantize(x, format, scaling, mx_bytes=mx_bytes)
    out = Quantized(data, _as_scales(scale_inv), _parse(scaling))
    default_client().quantize(x, out=out, **rule)
    return data, scale_inv


def _empty_quantize_transpose(*args: Any, **options: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    data, scale_inv = _empty_quantize(*args, **options)
    scales = _empty_transpose(scale_inv) if scale_inv.ndim else scale_inv.new_empty(())
    return data, scale_inv, _empty_transpose(data), scales


def _quantize_transpose(
    x: Tensor,
    format: str = "e4m3fn",
    scaling: str = "tensor",
    *,
    mx_bytes: bool = False,
    **rule: Any,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    results = _empty_quantize_transpose(x, format, scaling, mx_bytes=mx_bytes)
    data, scale_inv, transposed, transposed_scale_inv = results
    transposes = (transposed, _as_scales(transposed_scale_inv))
    out = Quantized(data, _as_scales(scale_inv), _parse(scaling), None, *transposes)
    default_client().quantize(x, out=out, **rule)
    return results


def _empty_cast(x: Tensor, scale: Tensor, format: str = "e4m3fn") -> tuple[Tensor, Tensor, Tensor]:
    scale_inv = x.new_empty((), dtype=torch.float32)
    return _empty_codes(x, format), scale_inv, scale_inv.new_zeros(())


def _cast(x: Tensor, scale: Tensor, format: str = "e4m3fn") -> tuple[Tensor, Tensor, Tensor]:
    data, scale_inv, amax = _empty_cast(x, scale, format)
    default_client().quantize(x, out=Quantized(data, scale_inv), scale=scale, amax=amax)
    return data, scale_inv, amax


def _empty_dequantize(
    data: Tensor, scale_inv: Tensor, scaling: str = "tensor", dtype: torch.dtype | None = None
) -> Tensor:
    return data.new_empty(data.shape, dtype=dtype or torch.float32)


def dequantize(
    data: Tensor, scale_inv: Tensor, scaling: str = "tensor", dtype: torch.dtype | None = None
) -> Tensor:
    out = _empty_dequantize(data, scale_inv, scaling, dtype)
    codes = Quantized(data, _as_scales(scale_inv), _parse(scaling))
    return default_client().dequantize(codes, out=out)


def _empty_fake_quantize(x: Tensor, *args: Any, **rule: Any) -> Tensor:
    return x.new_empty(x.shape)


def _fake_quantize(
    x: Tensor, format: str = "e4m3fn", scaling: str = "tensor", **rule: Any
) -> Tensor:
    return dequantize(*_quantize(x, format, scaling, **rule), scaling, x.dtype)


def _fake_quantize_backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
    return grad, None, None


def _empty_transpose(x: Tensor) -> Tensor:
    return x.new_empty(swapped(x.shape))


def transpose(x: Tensor) -> Tensor:
    return default_client().transpose(x, _empty_transpose(x))


def _transpose_setup(ctx: Any, inputs: Any, output: Tensor) -> None:
    ctx.shape = inputs[0].shape


def _transpose_backward(ctx: Any, grad: Tensor) -> Tensor:
    return grad.mT.reshape(ctx.shape)


def _empty_amax(x: Tensor, scaling: str = "tensor") -> Tensor:
    return x.new_empty(_scale_shape(x.shape, scaling), dtype=torch.float32)


def _amax(x: Tensor, scaling: str = "tensor") -> Tensor:
    return default_client().amax(x, _parse(scaling), _empty_amax(x, scaling))


def _empty_l2norm(tensors: list[Tensor]) -> tuple[Tensor, Tensor]:
    total = tensors[0].new_empty((), dtype=torch.float32)
    return total, total.new_empty(len(tensors))


def _l2norm(tensors: list[Tensor]) -> tuple[Tensor, Tensor]:
    total, each = _empty_l2norm(tensors)
    default_client().run(op("l2norm", x=tensors, total=total, each=each))
    return total, each


def _l2norm_setup(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(*output, *inputs[0])


def _l2norm_backward(ctx: Any, total_grad: Tensor, each_grad: Tensor) -> list[Tensor]:
    """A norm's gradient is x / norm, and as in PyTorch 0 where the norm is 0."""
    total, each, *tensors = ctx.saved_tensors
    factors = (total_grad / total).masked_fill(total == 0, 0)
    factors = factors + (each_grad / each).masked_fill(each == 0, 0)
    return [(x.float() * factor).to(x.dtype) for x, factor in zip(tensors, factors, strict=True)]


def _empty_scale(tensors: list[Tensor], factor: Tensor) -> list[Tensor]:
    return [x.new_empty(x.shape) for x in tensors]


def _scale(tensors: list[Tensor], factor: Tensor) -> list[Tensor]:
    out = _empty_scale(tensors, factor)
    default_client().scale(tensors, factor, out)
    return out


def _scale_setup(ctx: Any, inputs: Any, output: Any) -> None:
    tensors, factor = inputs
    ctx.save_for_backward(factor, *(tensors if factor.requires_grad else ()))


def _scale_backward(ctx: Any, grads: list[Tensor]) -> tuple[list[Tensor], Tensor | None]:
    factor, *tensors = ctx.saved_tensors
    factor_grad = None
    if tensors:
        pairs = zip(grads, tensors, strict=True)
        each = torch.stack([(grad.float() * x.float()).sum() for grad, x in pairs])
        factor_grad = (each.sum() if factor.numel() == 1 else each).reshape(factor.shape)
    return torch.ops.fp8d.scale(grads, factor), factor_grad


def _check_needs_no_gradient(tensors: list[Tensor], factor: Tensor) -> None:
    if torch.is_grad_enabled() and any(x.requires_grad for x in (*tensors, factor)):
        raise RuntimeError("fp8d.scale_ has no gradient: use fp8d.scale, or torch.no_grad()")


def _scale_in_place(tensors: list[Tensor], factor: Tensor) -> None:
    _check_needs_no_gradient(tensors, factor)
    default_client().scale(tensors, factor)


def _on_one_device(empty_results: Callable[..., Any]) -> Callable[..., Any]:
    """One meta tensor sends a call here, which would leave the real ones' results unwritten."""

    def checked(*args: Any, **options: Any) -> Any:
        kinds = {leaf.is_meta for leaf in tree_leaves(args) if isinstance(leaf, Tensor)}
        if len(kinds) > 1:
            raise ValueError("some of the tensors are on the meta device, and some are not")
        return empty_results(*args, **options)

    return checked


def _without_forward_mode(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch would give the results of a custom operator tangents of zero."""

    def checked(*args: Any, **options: Any) -> Any:
        if forward_ad._current_level >= 0:
            raise NotImplementedError("fp8d's operators have no forward-mode gradients")
        return kernel(*args, **options)

    return checked


def _define(
    schema: str,
    kernel: Callable[..., Any],
    empty_results: Callable[..., Any],
    backward: Callable[..., Any] | None = None,
    setup: Callable[..., None] | None = None,
) -> None:
    """With no `backward`, autograd passes the operator by, and its results need no gradient."""
    name = _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    for key in ("CPU", "CUDA"):
        _library.impl(name, _without_forward_mode(kernel) if backward else kernel, key)
    torch.library.register_fake(f"fp8d::{name}", _on_one_device(empty_results), lib=_library)
    if backward:
        torch.library.register_autograd(
            f"fp8d::{name}", backward, setup_context=setup, lib=_library
        )
    else:
        _library.impl(name, torch.library.fallthrough_kernel, "Autograd")


_CAST = 'Tensor x, str format="e4m3fn", str scaling="tensor", *, bool pow2=False, float epsilon=0.'
_define(f"quantize({_CAST}, bool mx_bytes=False) -> (Tensor, Tensor)", _quantize, _empty_quantize)
_define(
    f"quantize_transpose({_CAST}, bool mx_bytes=False) -> (Tensor, Tensor, Tensor, Tensor)",
    _quantize_transpose,
    _empty_quantize_transpose,
)
_define(
    'cast(Tensor x, Tensor scale, str format="e4m3fn") -> (Tensor, Tensor, Tensor)',
    _cast,
    _empty_cast,
)
_define(
    'dequantize(Tensor data, Tensor scale_inv, str scaling="tensor", ScalarType? dtype=None)'
    " -> Tensor",
    dequantize,
    _empty_dequantize,
)
_define(
    f"fake_quantize({_CAST}) -> Tensor",
    _fake_quantize,
    _empty_fake_quantize,
    _fake_quantize_backward,
)
_define(
    "transpose(Tensor x) -> Tensor",
    transpose,
    _empty_transpose,
    _transpose_backward,
    _transpose_setup,
)
_define('amax(Tensor x, str scaling="tensor") -> Tensor', _amax, _empty_amax)
_define(
    "l2norm(Tensor[] tensors) -> (Tensor, Tensor)",
    _l2norm,
    _empty_l2norm,
    _l2norm_backward,
    _l2norm_setup,
)
_define(
    "scale(Tensor[] tensors, Tensor factor) -> Tensor[]",
    _scale,
    _empty_scale,
    _scale_backward,
    _scale_setup,
)
_define(
    "scale_(Tensor(a!)[] tensors, Tensor factor) -> ()",
    _without_forward_mode(_scale_in_place),
    lambda *inputs: None,
)
