"""Float8Tensor: a torch.Tensor that holds FP8 codes and stands for their dequantized values."""

import copy
import dataclasses
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from ._default import default_client
from ._dtypes import DType, name_of
from ._operands import Quantized, Scaling, swapped, tile_of
from ._storage import CastRule, Heuristic, Storage, load_ops

aten = torch.ops.aten
_Geometry = tuple[tuple[int, ...], tuple[int, ...], int]


class Float8Tensor(torch.Tensor):
    """Made by `Float8Tensor.quantize`. Its `dtype` is the nominal one: f32, f16 or bf16.

    PyTorch's operations see the dequantized values. Views share the codes, and an in-place
    operation on any of them quantizes the whole tensor anew.
    """

    _storage: Storage

    @staticmethod
    def __new__(
        cls: Any, storage: Storage, dtype: torch.dtype, geometry: _Geometry | None = None
    ) -> "Float8Tensor":
        codes = storage.parts.data
        shape, strides, offset = geometry or _geometry(codes)
        self: Float8Tensor = torch.Tensor._make_wrapper_subclass(
            cls, shape, strides, offset, dtype=dtype, device=codes.device
        )
        self._storage = storage
        return self

    @staticmethod
    def quantize(
        x: torch.Tensor,
        format: DType = None,
        scaling: Scaling = "tensor",
        *,
        heuristic: Heuristic = "memory",
        pow2: bool = False,
        epsilon: float = 0.0,
    ) -> "Float8Tensor":
        """Casts `x` to FP8. Gradients pass through unchanged."""
        format = name_of(format or default_client(x.device).default_format)
        rule = CastRule(format, scaling, pow2, epsilon)
        result: Float8Tensor = _Quantize.apply(x, rule, heuristic)
        return result

    def dequantize(self, dtype: torch.dtype | None = None) -> torch.Tensor:
        """The values as a plain tensor. Gradients pass through unchanged."""
        result: torch.Tensor = _Dequantize.apply(self, dtype or self.dtype)
        return result

    def quantize_(self, x: torch.Tensor) -> "Float8Tensor":
        """Takes the values of `x`, with new scales, unseen by autograd."""
        with torch.no_grad():
            self.copy_(x)
        return self

    @property
    def data(self) -> torch.Tensor:
        """The codes, as a torch.float8_* tensor. Use `detach()` for the values."""
        codes: torch.Tensor = self._storage.parts.data
        return codes.as_strided(*_geometry(self))

    @data.setter
    def data(self, other: torch.Tensor) -> None:
        if not isinstance(other, Float8Tensor):
            raise TypeError("a Float8Tensor takes new values by quantize_() or copy_()")
        torch.Tensor.data.__set__(self, other)
        self._storage = other._storage

    @property
    def scale_inv(self) -> torch.Tensor:
        if not self._has_own_scales():
            raise ValueError("this view cuts across the tiles: take the scales of the whole tensor")
        scales: torch.Tensor = self._storage.parts.scale_inv
        return scales

    @property
    def scaling(self) -> Scaling:
        return self._storage.rule.scaling

    @property
    def heuristic(self) -> Heuristic:
        """`performance` keeps the transpose up to date; `memory` makes it when asked."""
        return self._storage.heuristic

    @heuristic.setter
    def heuristic(self, heuristic: Heuristic) -> None:
        self._storage.set_heuristic(heuristic)

    def transposed(self) -> Quantized:
        """Contiguous codes and scales with the last two dimensions swapped, to be read only."""
        if self._is_whole():
            codes, scales = self._storage.transposes()
        else:
            scales = self.scale_inv
            codes = default_client(self.device).transpose(self.data)
        rows, cols = tile_of(self.scaling)
        return Quantized(codes.view(swapped(self.shape)), scales, (cols, rows), self.dtype)

    def _is_whole(self) -> bool:
        codes = self._storage.parts.data
        return bool(self.shape == codes.shape and self.is_contiguous())

    def _has_own_scales(self) -> bool:
        return self._is_whole() or tile_of(self.scaling) == tile_of("tensor")

    def _values(self, dtype: torch.dtype | None = None) -> torch.Tensor:
        dtype = dtype or self.dtype
        if self.numel() >= self._storage.parts.data.numel() or not self._has_own_scales():
            return self._storage.values(dtype).as_strided(*_geometry(self))
        part = Quantized(self.data, self.scale_inv)
        values: torch.Tensor = default_client(self.device).dequantize(part, dtype)
        return values

    def __repr__(self, *, tensor_contents: Any = None) -> str:
        rule = self._storage.rule
        return f"Float8Tensor({self._values()}, format={rule.format}, scaling={rule.scaling})"

    def tolist(self) -> Any:
        return self._values().tolist()

    def __reduce_ex__(self, protocol: Any) -> Any:
        storage = self._storage
        is_parameter = isinstance(self, torch.nn.Parameter)
        about = (self.dtype, _geometry(self), self.requires_grad, is_parameter)
        return _rebuild, (storage.tensors(), dataclasses.astuple(storage.rule), *about)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Float8Tensor":
        return _rebuild(*copy.deepcopy(self.__reduce_ex__(None)[1], memo))

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is aten.view.dtype or torch.Tag.inplace_view in func.tags:
            raise TypeError(f"a Float8Tensor has no {func.__name__}: use its data or dequantize()")
        if func.is_view:
            return _view(func, args, kwargs)
        handler = _HANDLERS.get(func)
        result = handler(*args, **kwargs) if handler else NotImplemented
        if result is not NotImplemented:
            return result
        if func._schema.is_mutable:
            return _in_place(func, args, kwargs)
        args, kwargs = tree_map_only(cls, cls._values, (args, kwargs))
        return func(*args, **kwargs)


class _Quantize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, rule: CastRule, heuristic: Heuristic) -> Float8Tensor:
        values = x._values() if isinstance(x, Float8Tensor) else x
        return Float8Tensor(Storage.of(values, rule, heuristic), x.dtype)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return grad, None, None


class _Dequantize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Float8Tensor, dtype: torch.dtype) -> torch.Tensor:
        return x._values(dtype).contiguous().detach()

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
        return grad, None


def _geometry(tensor: torch.Tensor) -> _Geometry:
    return tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())


def _rebuild(
    tensors: Any,
    rule: Any,
    dtype: torch.dtype,
    geometry: _Geometry,
    requires_grad: bool,
    is_parameter: bool,
) -> Float8Tensor:
    """Saved files name this function, so it can only gain optional arguments."""
    tensor: Any = Float8Tensor(Storage.from_tensors(tensors, CastRule(*rule)), dtype, geometry)
    if is_parameter:
        tensor = torch.nn.Parameter(tensor)
    result: Float8Tensor = tensor.requires_grad_(requires_grad)
    return result


torch.serialization.add_safe_globals([_rebuild])


def _view(func: Any, args: Any, kwargs: Any) -> Any:
    # In inference mode, `reshape` and `to` arrive whole, though they may copy.
    if func is not aten.detach.default:
        result = func.decompose(*args, **kwargs)
        if result is not NotImplemented:
            return result
    base = args[0]
    return tree_map(
        lambda codes: Float8Tensor(base._storage, base.dtype, _geometry(codes)),
        func(base.data, *args[1:], **kwargs),
    )


def _in_place(func: Any, args: Any, kwargs: Any) -> Any:
    """Runs `func` on dequantized tensors, and quantizes those that it wrote."""
    names = [argument.name for argument in func._schema.arguments]
    given = dict(zip(names, args, strict=False)) | kwargs
    written = [
        given.get(argument.name)
        for argument in func._schema.arguments
        if argument.alias_info and argument.alias_info.is_write
    ]
    targets = [leaf for leaf in tree_leaves(written) if isinstance(leaf, Float8Tensor)]
    wholes = {target._storage: target._storage.values(target.dtype) for target in targets}
    stand_ins = {id(t): wholes[t._storage].as_strided(*_geometry(t)) for t in targets}
    args, kwargs = tree_map_only(
        Float8Tensor,
        lambda tensor: stand_ins[id(tensor)] if id(tensor) in stand_ins else tensor._values(),
        (args, kwargs),
    )
    result = func(*args, **kwargs)
    if any(stand_ins[id(target)].shape != target.shape for target in targets):
        raise ValueError("a Float8Tensor cannot be resized to take a result")
    for storage, values in wholes.items():
        storage.store(values)
    originals = {id(stand_ins[id(target)]): target for target in targets}
    return tree_map(lambda leaf: originals.get(id(leaf), leaf), result)


def _copy(target: Any, source: Any, non_blocking: bool = False) -> Any:
    """A whole tensor takes new values with one rounding, and codes like its own with none."""
    if not (isinstance(target, Float8Tensor) and target._is_whole()):
        return NotImplemented
    if not isinstance(source, torch.Tensor):
        return NotImplemented
    storage = target._storage
    if isinstance(source, Float8Tensor):
        theirs = source._storage
        alike = (theirs.rule.format, source.scaling) == (storage.rule.format, target.scaling)
        if alike and source._is_whole() and source.shape == target.shape:
            parts = theirs.copied(target.device).parts
            default_client(target.device).run(load_ops([(storage, parts)]))
            return target
        source = source._values(torch.float32)
    if source.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        source = source.to(torch.float32)
    storage.store(source.to(target.device).expand(target.shape))
    return target


def _to_copy(
    source: Float8Tensor, dtype: Any = None, device: Any = None, **unused: Any
) -> torch.Tensor:
    """Stays FP8 where that keeps the dtype and every value."""
    device = torch.device(device or source.device)
    stays = dtype in (None, source.dtype) and device.type in ("cpu", "cuda")
    if not (stays and source._has_own_scales()):
        return NotImplemented
    return Float8Tensor(source._storage.copied(device, source.data), source.dtype)


_HANDLERS: dict[Any, Any] = {
    aten.copy_.default: _copy,
    aten.clone.default: _to_copy,
    aten._to_copy.default: _to_copy,
}
