"""Converts between fp8d's dtypes and those of PyTorch and NumPy, which load only when used."""

import contextlib
import functools
import importlib
from collections.abc import Sequence
from typing import Any, TypeAlias

from ._library import native

DType: TypeAlias = Any
"""A name such as "bf16" or "e4m3fn", or a dtype of PyTorch, NumPy or ml_dtypes."""

# PyTorch, NumPy and ml_dtypes spell them alike.
_LONG_NAMES = {name: long for name, (_, _, long) in native.dtypes.items()}
_SHORT_NAMES = {long: short for short, long in _LONG_NAMES.items()}

_NUMPY_PAIRS = [("e2m1_x2", "u1")]
"""NumPy has no dtype for two e2m1 codes in a byte, so this structured one stands for it."""
_SHORT_NAMES[str(_NUMPY_PAIRS)] = "e2m1"


def is_torch_dtype(dtype: DType) -> bool:
    return type(dtype).__module__ == "torch"


def is_swapped(dtype: DType) -> bool:
    """Whether it is a NumPy dtype of the byte order that this processor does not use."""
    return not getattr(dtype, "isnative", True)


@functools.cache
def name_of(dtype: DType) -> str:
    """fp8d's name for a dtype, of either byte order."""
    text = str(dtype.newbyteorder() if is_swapped(dtype) else dtype).removeprefix("torch.")
    if isinstance(dtype, type) and dtype.__module__ in ("numpy", "ml_dtypes"):
        text = dtype.__name__
    name: str = _SHORT_NAMES.get(text, text)
    if name == "float4_e2m1fn":
        raise ValueError('float4_e2m1fn has a byte for each code: use "e2m1", which has two in one')
    if name not in native.dtypes:
        raise ValueError(f"fp8d has no dtype {dtype!r}: use one of {', '.join(native.dtypes)}")
    return name


class _Numbers(dict[DType, int]):
    def __missing__(self, dtype: DType) -> int:
        number: int = 0 if dtype is None else native.dtypes[name_of(dtype)][0]
        if not is_swapped(dtype):  # the C half reads arrays of the dtypes held here as they lie
            self[dtype] = number
        return number


NUMBERS = _Numbers({name: number for name, (number, _, _) in native.dtypes.items()})
"""A dtype's number in fp8d.h; 0 for None."""


@functools.cache
def size_of(dtype: DType) -> int:
    """The bytes of an array's item."""
    return -(-int(native.dtypes[name_of(dtype)][1]) // 8)


@functools.cache
def is_fp4(dtype: DType) -> bool:
    """An array of it has two elements in each item, and so half of the last dimension."""
    with contextlib.suppress(ValueError):  # which an operation on the array would raise
        return name_of(dtype) == "e2m1"
    return False


def in_elements(shape: Sequence[int], dtype: DType) -> Any:
    """An array's shape as the engine counts it."""
    return (*shape[:-1], 2 * shape[-1]) if shape and is_fp4(dtype) else shape


def in_items(shape: Sequence[int], dtype: DType) -> Any:
    """The shape of the array for those elements."""
    if not is_fp4(dtype):
        return shape
    if not shape or shape[-1] % 2:
        raise ValueError(f"e2m1 needs an even last dimension, not the shape {list(shape)}")
    return (*shape[:-1], shape[-1] // 2)


@functools.cache
def torch_dtype(dtype: DType) -> Any:
    torch = importlib.import_module("torch")
    name = _LONG_NAMES[name_of(dtype)]
    if not hasattr(torch, name):
        raise ValueError(f"PyTorch {torch.__version__} lacks {name}: use a newer one")
    return getattr(torch, name)


@functools.cache
def numpy_dtype(dtype: DType) -> Any:
    numpy = importlib.import_module("numpy")
    name = _LONG_NAMES[name_of(dtype)]
    if is_swapped(dtype):
        return dtype
    if is_fp4(dtype):
        return numpy.dtype(_NUMPY_PAIRS)
    if name.startswith(("bfloat", "float8")):
        return numpy.dtype(getattr(importlib.import_module("ml_dtypes"), name))
    return numpy.dtype(name)
