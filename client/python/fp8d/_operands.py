"""Operations, and the operands that are more than an array."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from ._dtypes import DType
from ._library import native

Array: TypeAlias = Any
"""A torch.Tensor or a numpy.ndarray."""
Scaling: TypeAlias = str | tuple[int, int]
""""tensor", "row", "column", "group", "block", "mx", "nv" or "nv2d"; or a tile (rows, cols), in
which 0 is all."""
Op: TypeAlias = dict[str, Any]
Part: TypeAlias = Literal["data", "scale", "scale_inv", "amax", "history", "storage"]


def op(kind: str, /, **fields: Any) -> Op:
    """One operation of fp8d.h, for `Client.run`: `op("l2norm", x=grads, total=norm)`.

    Kinds, fields and options have fp8d.h's names in lower case, and an option is a bool. A list
    is one operand or a list or tuple of them. None leaves a field unset.
    """
    fields["kind"] = kind
    return fields


@dataclass(frozen=True)
class Shard:
    """A flat range of a tensor of `shape`: `data` holds its elements, from element `first` on."""

    data: Array
    shape: Sequence[int]
    first: int


@dataclass(frozen=True)
class Resident:
    """A tensor or recipe that the engine holds; with `count`, a flat range of it."""

    name: str
    shape: Sequence[int] = ()
    dtype: DType = None
    part: Part = "data"
    first: int = 0
    count: int | None = None


@dataclass(frozen=True)
class Temp:
    """A tensor of zeros that lives for one batch, where that runs; with `count`, a flat range."""

    number: int
    shape: Sequence[int] = ()
    dtype: DType = "f32"
    first: int = 0
    count: int | None = None


@dataclass(slots=True)
class Quantized:
    """Codes with their scales. `dtype` names the dtype that they stand for.

    e2m1 codes lie two in a byte, so the last dimension of `data` is half that of the values.
    """

    data: Array
    scale_inv: Array
    scaling: Scaling = "tensor"
    dtype: DType = None
    transposed: Array | None = None
    transposed_scale_inv: Array | None = None
    global_scale_inv: Array | None = None
    """Of nv scaling: the one f32 that multiplies all of `scale_inv`."""
    swizzled: bool = False
    """Whether `scale_inv` is flat, in the order that cuBLAS and CUTLASS read."""


def scale_shape(
    shape: Sequence[int], scaling: Scaling, *, swizzled: bool = False
) -> tuple[int, ...]:
    """The shape of the scales of a tensor of `shape`."""
    result: tuple[int, ...] = native.scale_shape(tuple(shape), scaling, swizzled)
    return result


@functools.cache
def tile_of(scaling: Scaling) -> tuple[int, int]:
    tile: tuple[int, int] = native.scaling(scaling)[0]
    return tile


@functools.cache
def scale_dtype_of(scaling: Scaling) -> str:
    return str(native.scaling(scaling)[1])


def is_nv(scaling: Scaling) -> bool:
    return scale_dtype_of(scaling) == "e4m3fn"


def swapped(shape: Sequence[int]) -> tuple[int, ...]:
    """The shape of the transpose, for which rank 0 or 1 counts as [1, K]."""
    *leading, rows, cols = (1,) * (2 - len(shape)) + tuple(shape)
    return (*leading, cols, rows)
