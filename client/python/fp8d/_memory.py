"""Makes arrays: plain ones like another, and ones in the library's memory."""

import contextlib
import importlib
import math
import sys
from array import array
from collections.abc import Sequence
from typing import Any

from ._dtypes import DType, in_elements, in_items, is_torch_dtype, numpy_dtype, size_of, torch_dtype
from ._operands import Array, Resident, Shard, Temp
from ._staging import check_is_dense, is_torch, use_torch

_LEAST_POOLED_ITEMS = 256 << 10
"""For less, `malloc` has warm memory, and a copy from a daemon costs little."""


class Scalar(array):  # type: ignore[type-arg]  # array is generic only since Python 3.12
    """One f32 that is an operand without PyTorch or NumPy, and is quicker to make."""

    __slots__ = ()
    dtype = "f32"


def as_scalar(value: Any) -> Any:
    """A Python number as an operand; anything else as it is."""
    return Scalar("f", (value,)) if isinstance(value, int | float) else value


class _Integer(array):  # type: ignore[type-arg]
    __slots__ = ()
    dtype = "i64"


def as_integer(value: Any) -> Any:
    """A Python integer, modulo 2^64, as an i64 operand; anything else as it is."""
    return _Integer("Q", (value % 2**64,)) if isinstance(value, int) else value


def shape_of(x: Any) -> Any:
    """The shape of an input, before outputs are made like it, which only a dense one allows."""
    if is_torch(x):
        check_is_dense(x)
    return in_elements(x.shape, getattr(x, "dtype", None))


def new_like(like: Any, shape: Sequence[int], dtype: DType) -> Array:
    """An array of the same library and device as `like`; if that is None, as `dtype` suggests."""
    if isinstance(like, Shard | Resident | Temp | str):
        raise TypeError(f"a call on a {type(like).__name__} needs its output to be given")
    shape = in_items(shape, dtype)
    if is_torch(like):
        return like.new_empty(shape, dtype=torch_dtype(dtype))
    if like is None and wants_torch(dtype):
        return sys.modules["torch"].empty(shape, dtype=torch_dtype(dtype))
    return importlib.import_module("numpy").empty(shape, numpy_dtype(dtype))


def new_result(link: Any, timeout_ms: int, like: Any, shape: Sequence[int], dtype: DType) -> Array:
    """As `new_like`, but a large one on the host lies in a buffer from the link's pool."""
    items = in_items(shape, dtype)
    count = math.prod(items)
    if count < _LEAST_POOLED_ITEMS or isinstance(like, Shard | Resident | Temp | str):
        return new_like(like, shape, dtype)
    size = count * size_of(dtype)
    if not (wants_torch(dtype) if like is None else is_torch(like)):
        buffer = link.take_buffer(size, timeout_ms)
        return importlib.import_module("numpy").ndarray(items, numpy_dtype(dtype), buffer)
    torch = sys.modules["torch"]
    if like is not None and not (like.is_cpu and type(like) in (torch.Tensor, torch.nn.Parameter)):
        return new_like(like, shape, dtype)
    flat = torch.frombuffer(link.take_buffer(size, timeout_ms), dtype=torch_dtype(dtype))
    return flat.resize_(items)  # unlike `view`, this leaves it a tensor of its own


def wants_torch(dtype: DType) -> bool:
    """A name means PyTorch if the program has imported it, else NumPy."""
    return sys.modules.get("torch") is not None if isinstance(dtype, str) else is_torch_dtype(dtype)


class _DeviceBytes:
    def __init__(self, memory: Any, size: int) -> None:
        self._memory = memory
        self._synchronize: Any = None
        self.__cuda_array_interface__ = {
            "shape": (size,),
            "typestr": "|u1",
            "data": (memory.address(), False),
            "version": 2,
        }

    def as_tensor(self) -> Array:
        torch = importlib.import_module("torch")
        tensor = torch.as_tensor(self)
        self._device, self._synchronize = tensor.device, torch.cuda.synchronize
        return tensor

    def __del__(self) -> None:
        if self._synchronize:  # PyTorch's kernels may still be using the memory
            self._synchronize(self._device)


def _on_gpu(index: str) -> Any:
    """An engine that serves any GPU allocates on the current one, and from PyTorch."""
    torch = importlib.import_module("torch")
    use_torch()
    if index and torch.cuda.is_available():
        return torch.cuda.device(int(index))
    return contextlib.nullcontext()


def allocate(link: Any, shape: Sequence[int], dtype: DType, device: str) -> Array:
    """Zeros in the library's memory. "cuda" is the engine's GPU, or else the current one."""
    kind, _, index = device.partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdigit()):
        raise ValueError(f"the device must be 'cpu', or 'cuda' for the engine's GPU: {device!r}")
    if any(length < 0 for length in shape):
        raise ValueError(f"the shape {tuple(shape)} has a negative length")
    shape = in_items(shape, dtype)
    count, item = math.prod(shape), size_of(dtype)
    size = max(count, 1) * item  # neither library wraps an empty buffer
    if kind == "cuda":
        with _on_gpu(index):
            memory = link.alloc(size, True)
        flat = _DeviceBytes(memory, size).as_tensor().view(torch_dtype(dtype))
        if index and flat.get_device() != int(index):
            raise ValueError(f"the engine's GPU is {flat.device}, so it has no memory on {device}")
    elif wants_torch(dtype):
        flat = sys.modules["torch"].frombuffer(link.alloc(size, False), dtype=torch_dtype(dtype))
    else:
        flat = importlib.import_module("numpy").frombuffer(
            link.alloc(size, False), numpy_dtype(dtype)
        )
    shaped = flat[:count].reshape(tuple(shape))
    return shaped.detach() if is_torch(shaped) else shaped
