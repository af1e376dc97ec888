"""Operators that write to a Float8Tensor: they run on its values, which are then quantized anew."""

import functools
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from ._masters import values_to_write
from ._wrapper import Wrapper, geometry_of

_STATISTICS = ("running_mean", "running_var")


@functools.cache
def _writable_arguments(func: Any) -> list[str]:
    arguments = func._schema.arguments
    names = [each.name for each in arguments if each.alias_info and each.alias_info.is_write]
    # Two families write more than their schemas declare.
    name = func._schema.name
    if func.namespace == "c10d" and name.endswith("_"):
        names.append(arguments[0].name)
    if func.namespace == "aten" and "backward" not in name and "no_" not in name:
        names += [each.name for each in arguments if each.name in _STATISTICS]
    return names


def targets_of(func: Any, args: Any, kwargs: Any) -> list[Wrapper]:
    """The Float8Tensors that this call writes."""
    names = _writable_arguments(func)
    if not names:
        return []
    given = dict(zip((each.name for each in func._schema.arguments), args, strict=False)) | kwargs
    if not given.get("training", given.get("use_input_stats", True)):
        names = [name for name in names if name not in _STATISTICS]
    written = tree_leaves([given.get(name) for name in names])
    return [leaf for leaf in written if isinstance(leaf, Wrapper)]


def write(func: Any, args: Any, kwargs: Any, targets: list[Wrapper]) -> Any:
    """Runs `func` with plain stand-ins for the targets, and quantizes what it left in them."""
    if func.namespace == "c10d":
        _check_can_wait(func)
    wholes: dict[Any, torch.Tensor] = {}
    for target in targets:
        if target._storage not in wholes:
            wholes[target._storage] = values_to_write(target)
    stand_ins = {id(t): wholes[t._storage].as_strided(*geometry_of(t)) for t in targets}
    args, kwargs = tree_map_only(
        Wrapper,
        lambda tensor: stand_ins[id(tensor)] if id(tensor) in stand_ins else tensor._values(),
        (args, kwargs),
    )
    result = func(*args, **kwargs)
    written = [stand_ins[id(target)] for target in targets]
    _wait(func, result, written)
    for target, values in zip(targets, written, strict=True):
        if values.shape != target.shape:
            raise ValueError(
                f"a Float8Tensor of shape {list(target.shape)} cannot be resized to take a result "
                f"of shape {list(values.shape)}"
            )
        _put_back(values, wholes[target._storage].as_strided(*geometry_of(target)))
    for storage, values in wholes.items():
        storage.store(values)
    if func._schema.name.startswith("aten::_foreach_"):  # their kernels do it, not autograd
        torch.autograd.graph.increment_version(targets)
    originals = {id(values): target for values, target in zip(written, targets, strict=True)}
    return tree_map(lambda leaf: originals.get(id(leaf), leaf), result)


def _put_back(values: torch.Tensor, place: torch.Tensor) -> None:
    """Some operators, such as those of torch.linalg, give their `out` strides of their own."""
    if geometry_of(values) != geometry_of(place) or not torch._C._is_alias_of(values, place):
        place.copy_(values.clone())


def _check_can_wait(func: Any) -> None:
    """Refuses communication that need not end until the program has made further calls."""
    if func._schema.name.startswith("c10d::recv"):
        raise TypeError("a Float8Tensor cannot receive: receive into a plain tensor, then copy_()")
    if dist.distributed_c10d._world.pg_coalesce_state:
        raise TypeError(
            "a coalesced collective cannot write a Float8Tensor: use a plain tensor, then copy_()"
        )


def _wait(func: Any, result: Any, written: list[torch.Tensor]) -> None:
    """A collective returns before it has written its results."""
    if func.namespace == "c10d":
        boxed = result[-1] if isinstance(result, tuple) else result
        work = None if boxed is None else dist.Work.unbox(boxed)
        if work is not None:
            work.wait()
    elif func.namespace == "_c10d_functional":
        for values in written:
            torch.ops._c10d_functional.wait_tensor(values)
