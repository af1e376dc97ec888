"""Parameters that are DTensors: where their shards lie, and reductions over their mesh."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist

from .._boxes import Box, is_dtensor, local_of
from ._fields import Field


class Placement:
    """How one DTensor lies on its mesh."""

    def __init__(self, param: Any, label: str) -> None:
        from torch.distributed.tensor._utils import (  # noqa: PLC0415 - it is slow to import
            compute_local_shape_and_global_offset,
        )

        self.mesh, self._spec = param.device_mesh, param._spec
        coordinate = self.mesh.get_coordinate()
        if coordinate is None:
            raise ValueError(f"{label} lies on a mesh without this rank: leave it out here")
        if any(placement.is_partial() for placement in param.placements):
            raise ValueError(f"{label} is a partial DTensor, but must be sharded or replicated")
        shards = [1] * param.ndim
        self.is_counted = True
        """Of the ranks with the same shard, one adds it to the norm."""
        for axis, placement in enumerate(param.placements):
            if placement.is_replicate():
                self.is_counted &= coordinate[axis] == 0
            else:
                shards[placement.dim] *= self.mesh.size(axis)
        size, offset = compute_local_shape_and_global_offset(
            param.shape, self.mesh, param.placements
        )
        held = local_of(param)
        if held.numel() != torch.Size(size).numel():
            raise ValueError(
                f"{label} has a shard of shape {list(held.shape)}, "
                f"where its placements say {list(size)}"
            )
        self.box = Box(tuple(param.shape), tuple(offset), tuple(held.shape), tuple(shards))

    def spread(self, local: torch.Tensor, shape: Sequence[int]) -> Any:
        """A DTensor placed as the parameter is. `from_local` would move it off the host."""
        whole = torch.empty(shape, device="meta")
        meta = type(self._spec.tensor_meta)(whole.shape, whole.stride(), local.dtype)
        spec = dataclasses.replace(self._spec, tensor_meta=meta)
        return dist.tensor.DTensor(local, spec, requires_grad=False)

    def local(self, tensor: Any) -> torch.Tensor:
        """This rank's part of a DTensor like the parameter, which may still be partial."""
        if is_dtensor(tensor) and tensor.placements != self._spec.placements:
            tensor = tensor.redistribute(placements=self._spec.placements)
        local: torch.Tensor = local_of(tensor)
        return local.wait() if hasattr(local, "wait") else local

    def part(self, tensor: torch.Tensor, field: Field) -> torch.Tensor:
        """This rank's part of a tensor of the state, which may also be whole."""
        if is_dtensor(tensor):
            return self.local(tensor)
        offsets, sizes = field.shape(self.box.offset), field.shape(self.box.size)
        dims = range(len(self.box.size))
        return tensor[tuple(slice(offsets[dim], offsets[dim] + sizes[dim]) for dim in dims)]


def all_reduce(tensor: torch.Tensor, how: Any, mesh: Any) -> torch.Tensor:
    """Over all ranks of the mesh. The tensor may be on the host, as with FSDP2's CPU offload."""
    moved = tensor if tensor.device.type == mesh.device_type else tensor.to(mesh.device_type)
    for axis in range(mesh.ndim):
        if mesh.size(axis) > 1:
            dist.all_reduce(moved, how, mesh.get_group(axis))
    return moved.to(tensor.device)
