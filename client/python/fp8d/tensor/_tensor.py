"""Float8Tensor's public members, and pickling."""

import copy
import dataclasses
import weakref
from typing import Any

import torch

from .._default import default_client
from .._dtypes import DType, is_fp4, name_of, torch_dtype
from .._operands import Quantized, Scaling, scale_dtype_of, swapped, tile_of
from .._storage import (
    ENGINE_DTYPES,
    CastRule,
    Heuristic,
    Storage,
    from_compiler,
    is_fake,
    transpose,
)
from ._addresses import CHECKPOINT_WRITERS, asking_module, host_copy, may_see_empty_storage
from ._dispatch import dispatch
from ._shard import Codes, Float8Shard
from ._wrapper import NO_MEMORY, Geometry, Wrapper, geometry_of


class Float8Tensor(Wrapper):
    """Made by `Float8Tensor.quantize`. Its `dtype` is the nominal one: that of the values.

    PyTorch's operations see the dequantized values. Views share the codes, and an in-place
    operation on any of them quantizes the whole tensor anew.
    """

    __slots__ = ()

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
        _check_values(x)
        if epsilon and scaling == "mx":
            raise ValueError("epsilon has no effect with mx scaling: leave it out")
        result: Float8Tensor = _quantize(x, format, scaling, heuristic, pow2, epsilon)
        return result

    def dequantize(self, dtype: torch.dtype | None = None) -> torch.Tensor:
        """The values as a plain tensor. Gradients pass through unchanged."""
        return _Dequantize.apply(self, dtype or self.dtype)

    def quantize_(self, x: torch.Tensor) -> "Float8Tensor":
        """Takes the values of `x`, with new scales, unseen by autograd."""
        with torch.no_grad():
            self.copy_(x)
        return self

    @property
    def codes(self) -> torch.Tensor:
        """The codes, as a torch.float8_* tensor in the same memory."""
        self._leave_graph("codes")
        return self._codes()

    @property
    def scale_inv(self) -> torch.Tensor:
        self._leave_graph("scale_inv")
        if not self._has_own_scales():
            raise ValueError("this view cuts across the tiles: take the scales of the whole tensor")
        return from_compiler(self._storage.parts.scale_inv)

    def _leave_graph(self, member: str) -> None:
        """torch.compile would take the member for another input, and miss writes between them."""
        if torch._guards.TracingContext.try_get() and not is_fake(self._whole_codes):
            raise torch._dynamo.exc.Unsupported(
                f"take a Float8Tensor's {member} outside of a function compiled with fullgraph"
            )

    @property
    def scaling(self) -> Scaling:
        return self._storage.rule.scaling

    @property
    def heuristic(self) -> Heuristic:
        """`performance` keeps the transpose up to date; `memory` makes it when asked."""
        return self._storage.heuristic

    @heuristic.setter
    def heuristic(self, heuristic: Heuristic) -> None:
        if heuristic != self.heuristic and self.is_cpu and self.is_shared():
            raise ValueError(
                "other processes would not learn of a new heuristic: set it before the "
                "Float8Tensor is shared"
            )
        self._storage.set_heuristic(heuristic)

    def transposed(self) -> Quantized:
        """Contiguous codes and scales with the last two dimensions swapped, to be read only."""
        if self._is_whole():
            codes, scales = self._storage.transposes()
        else:
            scales, codes = self.scale_inv, transpose(self.codes)
        rows, cols = tile_of(self.scaling)
        return Quantized(codes.view(swapped(self.shape)), scales, (cols, rows), self.dtype)

    @property
    def data(self) -> "Float8Tensor":
        """As of any tensor: the same values in the same memory, unseen by autograd.

        Assigning a Float8Tensor shares its codes. A plain tensor is quantized by this one's rule.
        """
        result: Float8Tensor = torch.Tensor.data.__get__(self)
        return result

    @data.setter
    def data(self, other: torch.Tensor) -> None:
        if not isinstance(other, Float8Tensor):
            _check_values(other)
            other = Float8Tensor(self._storage_for(other.detach()), other.dtype)
        torch.Tensor.data.__set__(self, other)
        self._storage = other._storage

    def _storage_for(self, values: torch.Tensor) -> Storage:
        """`Module.to(dtype)` assigns the tensor's own values, which need no second rounding."""
        storage = Storage.of(values, self._storage.rule, self._storage.heuristic)
        if self._is_whole() and self.shape == values.shape and not (self.is_meta or values.is_meta):
            own = self._values().to(values.device, values.dtype)
            storage.take_if((own == values).all(), self._storage)
        return storage

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return dispatch(func, args, kwargs or {})

    def new_zeros(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        """FSDP2 makes a rank's shard by this call. Every other caller gets a plain tensor."""
        zeros = super().new_zeros(*args, **kwargs)
        if not asking_module().endswith("._fsdp_param"):
            return zeros
        return Float8Shard(zeros, Codes(self._storage.rule, Float8Tensor))

    def contiguous(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        """DTensor scatters the result by a call that bypasses subclasses, so it gets the values."""
        if asking_module().endswith(".placement_types"):
            return self.dequantize().contiguous(*args, **kwargs)
        return super().contiguous(*args, **kwargs)

    # The methods of a tensor that reach its memory with no operator.

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(value, torch.Tensor) and value.ndim == 0:
            value = value[None]  # PyTorch would store a scalar straight into memory
        super().__setitem__(index, value)

    def __repr__(self, *, tensor_contents: Any = None) -> str:
        rule = self._storage.rule
        contents = f"size={tuple(self.shape)}" if is_fake(self._whole_codes) else self._values()
        return f"Float8Tensor({contents}, format={rule.format}, scaling={rule.scaling})"

    def __format__(self, format_spec: str) -> str:
        return format(self._values() if self.ndim == 0 else repr(self), format_spec)

    def tolist(self) -> Any:
        return self._values().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        if not force:
            raise TypeError(
                "NumPy cannot share a Float8Tensor's memory: use dequantize().numpy(), or "
                "numpy(force=True)"
            )
        return self._values().numpy(force=True)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if copy is False:
            raise ValueError(NO_MEMORY)
        array = self.dequantize().__array__(dtype)
        array.flags.writeable = bool(copy)  # a write would not reach the tensor
        return array

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        if not copy:
            raise BufferError(NO_MEMORY)
        return self.dequantize().__dlpack__(**options)

    @property
    def __cuda_array_interface__(self) -> Any:
        raise AttributeError(NO_MEMORY)

    def data_ptr(self) -> int:
        if asking_module() not in CHECKPOINT_WRITERS:
            raise RuntimeError(NO_MEMORY)
        return int(host_copy(self).data_ptr())

    def untyped_storage(self) -> Any:
        """PyTorch tells aliases by it. It has the size of the values, but reading it raises."""
        module = asking_module()
        if module in CHECKPOINT_WRITERS:
            return host_copy(self).untyped_storage()
        if not may_see_empty_storage(module):
            raise RuntimeError(NO_MEMORY)
        return super().untyped_storage()

    def share_memory_(self) -> "Float8Tensor":
        for part in self._storage.tensors():
            part.share_memory_()
        return self

    def is_shared(self) -> bool:
        return all(part.is_shared() for part in self._storage.tensors())

    def __reduce_ex__(self, protocol: Any) -> Any:
        storage = self._storage
        # As bytes, because the pickle module cannot load tensors of PyTorch's FP8 dtypes.
        tensors = tuple(
            part.view(torch.uint8) if part.itemsize == 1 else part for part in storage.tensors()
        )
        attributes = dict(self.__dict__)
        is_parameter = attributes.pop("_is_param", False)
        about = (self.dtype, geometry_of(self), self.requires_grad, is_parameter, attributes)
        return _rebuild, (tensors, dataclasses.astuple(storage.rule), *about)

    def __copy__(self) -> "Float8Tensor":
        result: Float8Tensor = self.data.requires_grad_(self.requires_grad)
        result.__dict__.update(self.__dict__)
        return result

    def __deepcopy__(self, memo: dict[int, Any]) -> "Float8Tensor":
        if not self.is_leaf:
            raise RuntimeError("only a leaf of the graph can be deep-copied: detach() it first")
        storage = copy.deepcopy(self._storage, memo)
        result: Float8Tensor = Float8Tensor(storage, self.dtype, geometry_of(self))
        memo[id(self)] = result.requires_grad_(self.requires_grad)
        result.__dict__.update(copy.deepcopy(self.__dict__, memo))
        if not isinstance(self, torch.nn.Parameter):  # whose copy has no gradient
            result.grad = copy.deepcopy(self.grad, memo)
        return result


def _check_values(x: Any) -> None:
    if not isinstance(x, torch.Tensor) or x.dtype not in (*ENGINE_DTYPES, torch.float64):
        found = x.dtype if isinstance(x, torch.Tensor) else type(x).__name__
        raise TypeError(
            f"a Float8Tensor stands for float32, float16, bfloat16 or float64 values, not {found}"
        )


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _quantize(
    x: torch.Tensor,
    format: DType,
    scaling: Scaling,
    heuristic: Heuristic,
    pow2: bool,
    epsilon: float,
) -> Any:
    """torch.compile runs this to see its operators; it could not follow the Python code."""
    format = format or default_client().default_format
    if is_fp4(format):
        raise ValueError("a Float8Tensor holds only FP8: for e2m1, use a client's quantize")
    return _Quantize.apply(x, CastRule(name_of(format), scaling, pow2, epsilon), heuristic)


class _Quantize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, rule: CastRule, heuristic: Heuristic) -> Float8Tensor:
        values = x._values() if isinstance(x, Float8Tensor) else x
        result: Float8Tensor = Float8Tensor(Storage.of(values, rule, heuristic), x.dtype)
        return result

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


_loaded: weakref.WeakValueDictionary[int, Storage] = weakref.WeakValueDictionary()
"""By the memory of their codes, so that views which were saved together share a Storage again."""


def _rebuild(
    tensors: Any,
    rule: Any,
    dtype: torch.dtype,
    geometry: Geometry,
    requires_grad: bool,
    is_parameter: bool,
    attributes: dict[str, Any] | None = None,
) -> Float8Tensor:
    """Saved files name this function, so it can only gain optional arguments."""
    cast = CastRule(*rule)
    if cast.scaling == "mx":  # fp8d 0.1.0 saved an epsilon that had no effect
        cast = dataclasses.replace(cast, epsilon=0.0)
    dtypes = 2 * [torch_dtype(cast.format), torch_dtype(scale_dtype_of(cast.scaling))]
    parts = [
        part.view(part_dtype)
        for part, part_dtype in zip(tensors, dtypes, strict=False)
        if part is not None
    ]
    memory = torch._C._storage_address(parts[0])
    storage = _loaded.setdefault(memory, Storage.from_tensors(parts, cast))
    tensor: Any = Float8Tensor(storage, dtype, geometry)
    if is_parameter:
        tensor = torch.nn.Parameter(tensor)
    tensor.__dict__.update(attributes or {})
    result: Float8Tensor = tensor.requires_grad_(requires_grad)
    return result
