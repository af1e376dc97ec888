"""Describes the operands that the C half's fast paths decline.

One whose memory is not its values in order is copied: it may be strided, of the other byte order,
lazily negated, or one of PyTorch's zero tensors.
"""

import functools
import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

from ._aliasing import Use, View, check_writes_are_seen
from ._cuda import find_allocator
from ._dtypes import NUMBERS, in_elements, is_fp4
from ._library import native
from ._operands import Array, Part, Resident, Shard, Temp

HOST, DEVICE, RESIDENT, TEMP = range(4)
PARTS = get_args(Part)


class Descriptor(NamedTuple):
    """An fp8d_tensor, in the order in which the C half reads it."""

    dtype: int
    place: int
    target: int | str
    shape: tuple[int, ...]
    device: int = -1
    part: int = 0
    is_shard: bool = False
    first: int = 0
    length: int = 0


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


@functools.cache
def use_torch() -> bool:
    """Shows PyTorch to the C half, and tells whether that can read its tensors by itself."""
    torch = sys.modules["torch"]
    exchange = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    bump = torch._C._increment_version  # the public function costs as much as a small call
    storage_address = getattr(torch._C, "_storage_address", None)  # only a hint for prefetching
    stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)  # it makes no Stream object
    questions = (torch.Tensor.is_neg, torch.Tensor.storage_offset, storage_address, stream)
    find_allocator()
    return bool(native.use_torch(torch.Tensor, torch.nn.Parameter, bump, *questions, exchange))


def check_is_dense(tensor: Any) -> None:
    """Refuses a kind of PyTorch tensor that does not keep its values in memory of its own."""
    torch = sys.modules["torch"]
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise TypeError(
            f"a {type(tensor).__name__} wraps other tensors or has no values: "
            "pass a plain tensor, such as its dequantize() or to_local()"
        )
    if tensor.layout != torch.strided or tensor.is_nested or not (tensor.is_cpu or tensor.is_cuda):
        layout = "a nested tensor" if tensor.is_nested else tensor.layout
        raise TypeError(f"fp8d takes dense tensors on cpu or cuda, not {layout} on {tensor.device}")


def check_has_memory(tensor: Any) -> None:
    """Also refuses a dense tensor whose memory is gone or hidden."""
    check_is_dense(tensor)
    try:
        start = tensor.data_ptr() - tensor.storage_offset() * tensor.element_size()
    except RuntimeError:
        start = 0
    if not start and tensor.numel() and not tensor._is_zerotensor():
        raise TypeError(
            "a tensor has no memory: its storage was freed, or it is an argument of a function "
            "under torch.func or torch.vmap"
        )


def _may_overlap(shape: Sequence[int], strides: Sequence[int], item: int) -> bool:
    """False if each dimension steps over all that the finer ones span, as in any slice."""
    span = item
    for stride, length in sorted(zip(map(abs, strides), shape, strict=True)):
        if length > 1 and stride < span:
            return 0 not in shape
        span += stride * (length - 1)
    return False


def _describe_held(operand: Resident | Temp) -> Descriptor:
    dtype, shape = NUMBERS[operand.dtype], tuple(operand.shape)
    if operand.count is None and operand.first:
        raise ValueError(f"{operand} has a first element, so it needs a count")
    extent = (operand.count is not None, operand.first, operand.count or 0)
    if isinstance(operand, Temp):
        return Descriptor(dtype, TEMP, operand.number, shape, -1, 0, *extent)
    if operand.part not in PARTS:
        raise ValueError(f"{operand.part!r} is no part: use one of {', '.join(PARTS)}")
    return Descriptor(dtype, RESIDENT, operand.name, shape, -1, PARTS.index(operand.part), *extent)


class Staging:
    """The contiguous copies of one call or plan. Operands that view the same elements share one."""

    def __init__(self) -> None:
        self._copies: dict[tuple[Any, ...], Array] = {}
        self._sources: list[tuple[Array, Array]] = []  # each copy, and what it is a copy of
        self._outputs: dict[tuple[Any, ...], Array] = {}
        self._written: list[Array] = []
        self._originals: dict[int, View] = {}  # by the address of the copy

    def describe(self, operand: Any, writes: bool) -> Descriptor:
        if is_torch(operand):
            return self._describe_torch(operand, writes)
        if isinstance(operand, Shard):
            dtype, place, target, held, device = self.describe(operand.data, writes)[:5]
            if place not in (HOST, DEVICE):
                raise TypeError("a range of a Resident or Temp is given by its first and count")
            whole = tuple(operand.shape)
            return Descriptor(
                dtype, place, target, whole, device, 0, True, operand.first, math.prod(held)
            )
        if isinstance(operand, str):
            return Descriptor(0, RESIDENT, operand, ())
        if isinstance(operand, Resident | Temp):
            return _describe_held(operand)
        if hasattr(operand, "__array_interface__"):
            return self._describe_numpy(operand, writes)
        raise TypeError(
            f"fp8d takes PyTorch tensors, NumPy arrays and names, not {type(operand).__name__}"
        )

    def _describe_torch(self, tensor: Any, writes: bool) -> Descriptor:
        use_torch()
        check_has_memory(tensor)
        dtype, device = NUMBERS[tensor.dtype], tensor.get_device()
        shape = in_elements(tensor.shape, tensor.dtype)
        if is_fp4(tensor.dtype):  # which PyTorch cannot copy
            tensor = tensor.view(sys.modules["torch"].uint8)
        if tensor._is_zerotensor() or tensor.is_neg() or not tensor.is_contiguous():
            tensor = self._copy_torch(tensor.detach(), writes)
        elif writes:
            self._written.append(tensor)
        return Descriptor(dtype, HOST if device < 0 else DEVICE, tensor.data_ptr(), shape, device)

    def _copy_torch(self, tensor: Any, writes: bool) -> Array:
        shape, strides = tensor.shape, tensor.stride()
        key = (tensor.device, tensor.data_ptr(), tensor.dtype, tensor.is_neg(), shape, strides)
        if writes and tensor._is_zerotensor():
            raise ValueError("an output is one of PyTorch's zero tensors, which are read-only")
        if writes:
            self._add_output(key, tensor, _may_overlap(shape, strides, 1))
        if key not in self._copies:
            in_order = sys.modules["torch"].contiguous_format
            copy = self._copies[key] = tensor.clone(memory_format=in_order)
            self._sources.append((copy, tensor))
            if tensor.numel() and not tensor._is_zerotensor():
                item = tensor.element_size()
                steps = [stride * item for stride in strides]
                self._originals[copy.data_ptr()] = View.of(tensor.data_ptr(), shape, steps, item)
        return self._copies[key]

    def _describe_numpy(self, value: Any, writes: bool) -> Descriptor:
        import numpy  # noqa: PLC0415 - users of PyTorch alone need not have it

        array = numpy.asarray(value)
        if writes and not (array.flags.writeable and isinstance(value, numpy.ndarray)):
            raise ValueError("an output array is read-only")
        dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
        number = NUMBERS[dtype]
        key = (array.ctypes.data, array.dtype, array.shape, array.strides)
        if key not in self._copies:
            copy = self._copies[key] = array.astype(dtype, order="C", copy=False)
            if array.size and copy is not array:
                view = View.of(array.ctypes.data, array.shape, array.strides, array.itemsize)
                self._originals[copy.ctypes.data] = view
                self._sources.append((copy, array))
        if writes and self._copies[key] is not array:
            self._add_output(key, array, _may_overlap(array.shape, array.strides, array.itemsize))
        return Descriptor(
            number, HOST, self._copies[key].ctypes.data, in_elements(array.shape, dtype)
        )

    def _add_output(self, key: tuple[Any, ...], output: Array, overlaps: bool) -> None:
        if overlaps:
            raise ValueError(
                "an output is broadcast or overlaps itself, so its elements share memory: "
                "pass a contiguous copy"
            )
        self._outputs[key] = output

    def has_copies(self) -> bool:
        return bool(self._originals)

    def check(self, operands: list[tuple[int, bool, int, int]]) -> None:
        """Takes each operand's operation, whether it is written, its address and its bytes."""
        uses = [
            Use(op, writes, self._originals[address], address)
            if address in self._originals
            else Use(op, writes, View(address, (size,), (1,)), None)
            for op, writes, address, size in operands
        ]
        check_writes_are_seen(uses)

    def refresh(self) -> None:
        """Gives the copies their originals' values again, before a plan's run."""
        for copy, original in self._sources:
            if is_torch(copy):
                torch = sys.modules["torch"]
                with torch.inference_mode():  # in which the copy may have been made
                    copy.copy_(original)
                if copy.is_cuda:  # it may be another stream's, which must not reuse it too soon
                    copy.record_stream(torch.cuda.current_stream(copy.device))
            else:
                copy[...] = original

    def publish(self) -> None:
        """Makes the results visible, after the call."""
        for key, output in self._outputs.items():
            output[...] = self._copies[key]
        if self._written:
            sys.modules["torch"].autograd.graph.increment_version(self._written)
