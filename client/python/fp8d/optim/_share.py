"""How `state_dict()` shows one rank's share of a tensor of the state."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from ._entries import PLACEMENT, Entry
from ._fields import FIELDS

aten = torch.ops.aten
Fetch = Callable[[str], torch.Tensor]
"""Gives the whole of the entry's tensor of that name, if this rank saves for all."""
_ATTRIBUTE = "fp8d_share"
"""A saved share is a plain flat tensor. This attribute has the entry's `first`, `shape` and
`gather`."""


class Place(NamedTuple):
    name: str
    first: int
    shape: tuple[int, ...]
    gather: int


def _boxes(shape: tuple[int, ...], first: int, end: int) -> Iterator[tuple[list[int], list[int]]]:
    """The offsets and sizes of the fewest boxes that make up a flat range, in its order."""
    if first >= end:
        return
    if not shape:
        yield [], []
        return
    row = math.prod(shape[1:])
    while first < end:
        index, inside = divmod(first, row)
        rows = 0 if inside else (end - first) // row
        if rows:
            yield [index] + [0] * (len(shape) - 1), [rows, *shape[1:]]
        else:
            for offsets, sizes in _boxes(shape[1:], inside, min(row, inside + end - first)):
                yield [index, *offsets], [1, *sizes]
        first = (index + max(rows, 1)) * row


class Share(torch.Tensor):
    """It has the shape of the whole, as a DTensor has, and tells torch.distributed.checkpoint which
    boxes of that it holds. It can be copied, moved and saved, but is not for computing."""

    _flat: torch.Tensor
    _place: Place
    _fetch_whole: Fetch | None

    @staticmethod
    def __new__(
        cls: Any,
        flat: torch.Tensor,
        place: Place,
        fetch_whole: Fetch | None = None,
    ) -> "Share":
        shape = FIELDS[place.name].shape(place.shape)
        self: Share = torch.Tensor._make_wrapper_subclass(
            cls, shape, dtype=flat.dtype, device=flat.device
        )
        self._flat, self._place, self._fetch_whole = flat, place, fetch_whole
        torch._C._set_throw_on_mutable_data_ptr(self)
        return self

    def to_local(self) -> torch.Tensor:
        return self._flat

    def data_ptr(self) -> int:
        """As of a DTensor. By this, async_save knows to copy the attributes to a `new_empty`."""
        return 0

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        shares = [each for each in args if isinstance(each, cls)]
        share = shares[0]
        if func.overloadpacket in (aten.detach, aten.alias, aten.clone, aten._to_copy):
            return cls(func(share._flat, **kwargs or {}), share._place, share._fetch_whole)
        if func is aten.new_empty.default and tuple(args[1]) == share.shape:
            return cls(func(share._flat, share._flat.shape, **kwargs or {}), share._place)
        if (
            func.overloadpacket in (aten.copy_, aten.equal)
            and len(shares) == 2
            and shares[1]._place[:3] == share._place[:3]
        ):
            result = func(share._flat, shares[1]._flat)
            return share if func.overloadpacket is aten.copy_ else result
        raise TypeError(
            f"one rank's share of the optimizer's state has no {func.__name__}: use its "
            "to_local(), or the optimizer's full_state_dict()"
        )

    def __repr__(self, *, tensor_contents: Any = None) -> str:
        return f"Share({self._flat}, first={self._place.first}, shape={list(self.shape)})"

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return self.clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        saved = self._fetch_whole(self._place.name) if self._fetch_whole else self._flat.detach()
        first = 0 if self._fetch_whole else self._place.first
        setattr(saved, _ATTRIBUTE, (first, self._place.shape, self._place.gather))
        return saved.__reduce_ex__(protocol)

    def _chunks(self) -> Iterator[tuple[torch.Size, torch.Tensor]]:
        flat, used = self._flat.view(-1), 0
        first = FIELDS[self._place.name].length(self._place.first)
        for offsets, sizes in _boxes(tuple(self.shape), first, first + len(flat)):
            yield torch.Size(offsets), flat[used : used + math.prod(sizes)].view(sizes)
            used += math.prod(sizes)

    def __create_chunk_list__(self) -> list[Any]:
        describe = torch.distributed.checkpoint.ChunkStorageMetadata
        return [describe(offsets, chunk.shape) for offsets, chunk in self._chunks()]

    def __create_write_items__(self, fqn: str, _: Any) -> list[Any]:
        checkpoint = torch.distributed.checkpoint
        properties = checkpoint.metadata.TensorProperties(self.dtype)
        return [
            checkpoint.WriteItem(
                checkpoint.metadata.MetadataIndex(fqn, chunk.offsets),
                checkpoint.planner.WriteItemType.SHARD,
                tensor_data=checkpoint.planner.TensorWriteData(chunk, properties, self.shape),
            )
            for chunk in self.__create_chunk_list__()
        ]

    def __get_tensor_shard__(self, index: Any) -> torch.Tensor:
        return dict(self._chunks())[index.offset]


def as_shares(entry: Entry, fetch_whole: Fetch | None) -> Entry:
    """A rank's entry with the keys and shapes of a whole one."""
    shown = {key: value for key, value in entry.items() if key not in PLACEMENT}
    for name, field in FIELDS.items():
        if name in entry and math.prod(entry["shape"]):
            is_whole = entry[name].shape == field.shape(entry["shape"])
            place = Place(name, 0 if is_whole else entry["first"], entry["shape"], entry["gather"])
            shown[name] = Share(entry[name], place, fetch_whole)
    return shown


def from_shares(shown: Entry) -> Entry:
    """The inverse of `as_shares`, also after saving and loading."""
    entry = dict(shown)
    for name, value in shown.items():
        place = value._place[1:] if isinstance(value, Share) else getattr(value, _ATTRIBUTE, None)
        if place is not None:
            entry[name] = value._flat if isinstance(value, Share) else value.detach()
            first, entry["shape"], entry["gather"] = place
            entry["first"] = max(first, entry.get("first", 0))
    return entry
