"""Converts between fp8d's dtypes and those of PyTorch and NumPy, which load only when used."""

import functools
import importlib
from typing import Any, TypeAlias

from ._library import native

DType: TypeAlias = Any
"""A name such as "bf16" or "e4m3fn", or a dtype of PyTorch, NumPy or ml_dtypes."""

# PyTorch, NumPy and ml_dtypes spell them alike.
_LONG_NAMES = {name: long for name, (_, _, long) in native.dtypes.items()}
_SHORT_NAMES = {long: short for short, long in _LONG_NAMES.items()}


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


def size_of(dtype: DType) -> int:
    return int(native.dtypes[name_of(dtype)][1]) // 8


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
    if name.startswith(("bfloat", "float8")):
        return numpy.dtype(getattr(importlib.import_module("ml_dtypes"), name))
    return numpy.dtype(name)
