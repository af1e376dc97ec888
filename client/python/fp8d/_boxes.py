"""The part of a tensor that one rank of a mesh holds, and how it meets the tensor's tiles."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from ._operands import Scaling, scale_shape, tile_of


def local_of(tensor: torch.Tensor) -> Any:
    """What this rank holds of a DTensor; any other tensor as it is."""
    return getattr(tensor, "_local_tensor", tensor)


def is_dtensor(tensor: torch.Tensor) -> bool:
    """It asks without importing torch.distributed.tensor, which takes a second."""
    return hasattr(tensor, "_local_tensor")


@dataclass(frozen=True)
class Box:
    """In each dimension of `whole`, `size` indices from `offset` on, as one of so many `shards`."""

    whole: tuple[int, ...]
    offset: tuple[int, ...]
    size: tuple[int, ...]
    shards: tuple[int, ...]

    def numbering(self) -> tuple[int, int, int]:
        """The fp8d_numbering of its elements. It cannot tell of two cuts after the first dimension,
        and then still gives no two elements one number."""
        strides = [math.prod(self.whole[dim + 1 :]) for dim in range(len(self.whole))]
        first = sum(offset * stride for offset, stride in zip(self.offset, strides, strict=True))
        cut = max((dim for dim, count in enumerate(self.shards) if count > 1), default=0)
        if cut == 0:
            return first, 0, 0
        return first, self.size[cut] * strides[cut], self.whole[cut] * strides[cut]

    def divides(self, dim: int, extent: int) -> bool:
        """Whether every rank's edges in `dim` lie at multiples of `extent`; 0 is all of it."""
        shards = self.shards[dim]
        return (
            shards == 1 or extent == 1 or (extent > 0 and self.whole[dim] % (shards * extent) == 0)
        )


class Tiling:
    """A box has tiles of its own, each of which lies within one tile of the whole tensor.

    A box from row 192 on, under tiles of 128 rows, has tiles of 64: its first takes the scale of
    the whole's second, and its next two both take that of the third.
    """

    def __init__(self, box: Box, scaling: Scaling, device: torch.device) -> None:
        rank, tile = len(box.whole), tile_of(scaling)
        extents = (0,) * rank if tile == (0, 0) else ((1,) * rank + tile)[2:]
        self.is_cut = not all(box.divides(dim, extent) for dim, extent in enumerate(extents))
        """Whether any rank shares a tile with another."""
        own = [
            math.gcd(at, extent) if extent else 0
            for at, extent in zip(box.offset, extents, strict=True)
        ]
        self.tile: Scaling = scaling if tuple(own) == extents else ((1, *own)[-2], own[-1])
        self.whole_tiles = math.prod(scale_shape(box.whole, scaling))
        self.index = torch.zeros(int(0 not in box.size), dtype=torch.int64, device=device)
        """If `is_cut`: for each of the box's tiles in turn, the number of the whole's."""
        for dim, extent in enumerate(extents):
            if extent and self.is_cut:
                starts = torch.arange(0, box.size[dim], own[dim], device=device) + box.offset[dim]
                tiles = -(-box.whole[dim] // extent)
                self.index = (self.index[:, None] * tiles + starts // extent).flatten()
