"""State that the engine holds, as tensors that a program can read and edit."""

import uuid
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from .._boxes import is_dtensor, local_of
from .._client import Client
from .._errors import Error, NotFoundError, make_error
from .._operands import Op, Resident, op
from ._fields import FIELDS, Field
from ._layout import Weight

_PREFIX = "adamw/"


def explain_loss(error: Exception) -> None:
    """Raises StateLostError if `error` is about a name of the optimizer's that has gone."""
    if isinstance(error, NotFoundError) and f"'{_PREFIX}" in str(error):
        message = (
            "the optimizer's resident state is no longer in the daemon, which has crashed or freed "
            "it: load a checkpoint with load_state_dict"
        )
        raise make_error("state_lost", False, message) from error


class _Lease:
    """Frees resident tensors that were made together, once nothing refers to any of them. The
    daemon frees them if the process dies first."""

    def __init__(self, client: Client, tensors: list[Resident], are_codes: bool) -> None:
        client.run(op("create", out=tensors, leased=True, no_scales=are_codes))
        self.client = client
        weakref.finalize(self, _free, client, op("free", x=[each.name for each in tensors]))


def _free(client: Client, free: Op) -> None:
    with suppress(Error):  # the client may be closed, or the daemon gone
        client.run(free)


@dataclass(frozen=True, eq=False)
class _Held:
    """One tensor in the engine, which a ResidentTensor shares with its views."""

    lease: _Lease
    operand: Resident
    field: Field
    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device

    def read(self, device: torch.device | None = None) -> torch.Tensor:
        values = torch.empty(self.shape, dtype=self.dtype, device=device or self.device)
        self._run(op("copy", x=self.operand, out=self.field.operand(values)))
        return values

    def write(self, values: torch.Tensor) -> None:
        self._run(op("copy", x=self.field.operand(values), out=self.operand))

    def _run(self, copy: Op) -> None:
        try:
            self.lease.client.run(copy)
        except Error as error:
            explain_loss(error)
            raise


class ResidentTensor(torch.Tensor):
    """Each PyTorch operation on it reads it from the engine, and one in place writes it back."""

    held: _Held

    @staticmethod
    def __new__(cls: Any, held: _Held, like: torch.Tensor) -> "ResidentTensor":
        geometry = like.shape, like.stride(), like.storage_offset()
        self: ResidentTensor = torch.Tensor._make_wrapper_subclass(
            cls, *geometry, dtype=held.dtype, device=held.device
        )
        self.held = held
        torch._C._set_throw_on_mutable_data_ptr(self)  # or C++ callers would write to address 0
        return self

    def fetch(self, device: torch.device | None = None) -> torch.Tensor:
        """A plain copy."""
        return self._view_of(self.held.read(device))

    def _view_of(self, whole: torch.Tensor) -> torch.Tensor:
        return whole.as_strided(self.shape, self.stride(), self.storage_offset())

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, values: torch.Tensor) -> None:
        if values.shape != self.shape:
            raise ValueError(f"resident state of shape {list(self.shape)} cannot change its shape")
        self.copy_(values)

    def __repr__(self, *, tensor_contents: Any = None) -> str:
        return f"ResidentTensor({self.held.operand.name!r}, shape={list(self.shape)})"

    def tolist(self) -> Any:
        return self.fetch().tolist()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.fetch().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return self.fetch()

    def _has_no_memory(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("resident state has no memory in this process: use its clone()")

    numpy = share_memory_ = __dlpack__ = _has_no_memory
    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        reshapes = func is torch.ops.aten.view.dtype or torch.Tag.inplace_view in func.tags
        if reshapes or func.namespace != "aten":
            raise TypeError(f"resident state has no {func.__name__}: use its clone()")
        if func.is_view:
            # In inference mode, `reshape` and `to` arrive whole, though they may copy.
            if func is not torch.ops.aten.detach.default:
                result = func.decompose(*args, **kwargs)
                if result is not NotImplemented:
                    return result
            held = args[0].held
            blank = args[0]._view_of(torch.empty(held.shape, device="meta"))
            return tree_map(lambda view: cls(held, view), func(blank, *args[1:], **kwargs))

        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, cls)]
        wholes = {held: held.read() for held in {tensor.held for tensor in tensors}}
        copies = {id(tensor): tensor._view_of(wholes[tensor.held]) for tensor in tensors}
        args, kwargs = tree_map_only(cls, lambda tensor: copies[id(tensor)], (args, kwargs))
        result = func(*args, **kwargs)
        if func._schema.is_mutable:
            if any(copies[id(tensor)].shape != tensor.shape for tensor in tensors):
                raise ValueError("resident state cannot be resized to take a result")
            for held, values in wholes.items():
                held.write(values)
        originals = {id(copies[id(tensor)]): tensor for tensor in tensors}
        return tree_map(lambda leaf: originals.get(id(leaf), leaf), result)


def resident_zeros(
    client: Client, weights: Sequence[Weight], name: str, dtype: torch.dtype, device: torch.device
) -> list[torch.Tensor]:
    """The state `name` of this rank's part of each weight."""
    prefix, field = f"{_PREFIX}{uuid.uuid4().hex}", FIELDS[name]
    blanks = [torch.empty(field.shape(w.part_shape), dtype=dtype, device="meta") for w in weights]
    tensors, operands = [], []
    for index, (weight, blank) in enumerate(zip(weights, blanks, strict=True)):
        like = field.operand(blank)
        tensor = operand = Resident(f"{prefix}/{index}/{name}", tuple(like.shape), like.dtype)
        if name == "master" and not weight.is_whole:
            # A range knows its place only within a whole tensor. A bucket cuts two weights at most.
            tensor = Resident(tensor.name, weight.param.shape, "f32")
            operand = Resident(tensor.name, tensor.shape, "f32", "data", weight.first, weight.count)
        tensors.append(tensor)
        operands.append(operand)
    lease = _Lease(client, tensors, are_codes=name.endswith("_codes"))
    return [
        ResidentTensor(_Held(lease, operand, field, tuple(blank.shape), dtype, device), blank)
        for operand, blank in zip(operands, blanks, strict=True)
    ]


def plain(value: Any, device: torch.device | None = None) -> Any:
    """A copy of resident state; anything else as it is."""
    return value.fetch(device) if isinstance(value, ResidentTensor) else value


def fetched(value: Any) -> Any:
    """Resident state, also as the shard of a DTensor, as a copy on the host; all else as it is."""
    if not isinstance(value, torch.Tensor) or not isinstance(local_of(value), ResidentTensor):
        return value
    local = local_of(value).fetch(torch.device("cpu"))
    return type(value)(local, value._spec, requires_grad=False) if is_dtensor(value) else local
