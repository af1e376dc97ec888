"""How a Float8Tensor is built: a shape and strides over a Storage, with no memory of its own."""

import sys
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._mode_utils import no_dispatch
from torch.utils.weak import WeakIdKeyDictionary

from .._operands import tile_of
from .._storage import CastRule, Storage, for_compiler, from_compiler, is_fake

if TYPE_CHECKING:
    from typing_extensions import Self

Geometry = tuple[tuple[int, ...], tuple[int, ...], int]
"""A shape, strides and an offset, in elements of the whole."""

NO_MEMORY = "no memory holds the values of a Float8Tensor: use its dequantize() or its codes"
FORBID_ALL_ADDRESSES = getattr(torch._C, "_set_storage_data_ptr_access_error_msg", None)
"""Builds of PyTorch without CUDA may lack it, and can forbid only addresses to write to."""
_PART_NAMES = ("_whole_codes", "_whole_scales", "_transposed_codes", "_transposed_scales")
_byte_views = WeakIdKeyDictionary()
"""Of mx scales. The compiler compares its inputs by identity, so each is made once."""


def geometry_of(tensor: torch.Tensor) -> Geometry:
    return tuple(tensor.shape), tensor.stride(), tensor.storage_offset()


def _part(index: int) -> Any:
    """A property that gives the compiler one of the tensors of the Storage."""

    def get(self: "Wrapper") -> torch.Tensor:
        part = self._storage.tensors()[index]
        dtype = for_compiler(part.dtype)
        if dtype == part.dtype:
            return part
        if part not in _byte_views:
            with no_dispatch():  # the compiler may ask while it fakes every operator
                _byte_views[part] = part.view(dtype).detach()
        return _byte_views[part]

    return property(torch.compiler.disable(get))


class _HiddenFromModules:
    """A method that `Module.to` and its kin do not find, when they look for `__tensor_flatten__`.

    A parameter that has it is swapped for a new tensor, even by a call that changes nothing, and so
    loses its hooks and attributes. Any other parameter is kept, and has its `data` assigned.
    """

    def __init__(self, method: Any) -> None:
        self._method = method

    def __get__(self, tensor: Any, cls: Any) -> Any:
        caller: Any = sys._getframe(1)
        while caller.f_back and caller.f_globals.get("__name__") == "torch.utils._python_dispatch":
            caller = caller.f_back
        module = caller.f_globals.get("__name__")
        if (module, caller.f_code.co_name) == ("torch.nn.modules.module", "_apply"):
            raise AttributeError(self._method.__name__)
        return self._method.__get__(tensor, cls)


class Wrapper(torch.Tensor):
    """The base of Float8Tensor."""

    # torch.distributed.checkpoint stages a tensor as a plain one, and gives that the attributes
    # in its __dict__ and in the slots of its own class. Slots of a base stay out of the file.
    __slots__ = ("_host_copy", "_storage")
    _storage: Storage
    _host_copy: torch.Tensor

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __new__(
        cls: Any, storage: Storage, dtype: torch.dtype, geometry: Geometry | None = None
    ) -> Any:
        codes = storage.parts.data
        shape, strides, offset = geometry or geometry_of(codes)
        self = torch.Tensor._make_wrapper_subclass(
            cls, shape, strides, offset, dtype=dtype, device=codes.device
        )
        self._storage = storage
        if is_fake(codes):
            _declare_alias(self, codes)
        else:
            _forbid_addresses(self)
        return self

    def _view(self, geometry: Geometry) -> "Self":
        """Another tensor on the same codes."""
        # A view is an inference tensor if its base is one, whatever the mode is now.
        with torch.inference_mode(self.is_inference()):
            view: Self = type(self)(self._storage, self.dtype, geometry)
        return view

    def _codes(self) -> torch.Tensor:
        return self._storage.parts.data.as_strided(*geometry_of(self))

    def _is_whole(self) -> bool:
        codes = self._storage.parts.data
        return bool(self.shape == codes.shape and self.is_contiguous())

    def _has_own_scales(self) -> bool:
        return self._is_whole() or tile_of(self._storage.rule.scaling) == tile_of("tensor")

    def _values(self, dtype: torch.dtype | None = None) -> torch.Tensor:
        """A plain tensor with the same values and strides, unseen by autograd."""
        dtype = dtype or self.dtype
        if self._is_whole():
            return self._storage.values(dtype)
        if self.is_contiguous() and self._has_own_scales():
            return self._storage.values(dtype, self._codes().view(-1)).view(self.shape)
        return self._values_in_whole(dtype)

    def _values_in_whole(self, dtype: torch.dtype | None = None) -> torch.Tensor:
        """The values as a view of those of the whole, so that the offset is the same too."""
        return self._storage.values(dtype or self.dtype).as_strided(*geometry_of(self))

    # torch.compile and torch.export take a tensor apart into plain ones, which they fetch by name.

    _whole_codes, _whole_scales, _transposed_codes, _transposed_scales = map(_part, range(4))

    @_HiddenFromModules
    def __tensor_flatten__(self) -> tuple[list[str], tuple[CastRule, torch.dtype, int]]:
        names = _PART_NAMES[: len(self._storage.tensors())]
        return list(names), (self._storage.rule, self.dtype, self.storage_offset())

    @classmethod
    def __tensor_unflatten__(
        cls, parts: dict[str, torch.Tensor], facts: Any, shape: Any, strides: Any
    ) -> Any:
        rule, dtype, offset = facts
        tensors = [parts[name] for name in _PART_NAMES[: len(parts)]]
        tensors = [part if is_fake(part) else from_compiler(part) for part in tensors]
        return cls(Storage.from_tensors(tensors, rule), dtype, (shape, strides, offset))

    def _stable_hash_for_caching(self) -> str:
        """All that a compiled graph assumes of the tensor."""
        whole = self._storage.parts.data.shape
        facts = (self.__tensor_flatten__(), geometry_of(self), whole, self.device)
        return repr((facts, self.requires_grad))


def _declare_alias(tensor: torch.Tensor, traced_codes: torch.Tensor) -> None:
    """Gives traced tensors on the same codes one storage, by which the compiler finds aliases."""
    first = vars(traced_codes).setdefault("_first_wrapper", tensor)
    torch._functionalize_unsafe_set(tensor, first)


def _forbid_addresses(tensor: torch.Tensor) -> None:
    """Makes C++ code that asks for the tensor's address raise, where it would follow NULL."""
    if FORBID_ALL_ADDRESSES:
        FORBID_ALL_ADDRESSES(torch._C._storage_address(tensor), NO_MEMORY)
    else:
        torch._C._set_throw_on_mutable_data_ptr(tensor)
