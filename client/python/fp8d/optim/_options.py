"""The options of a parameter group, and which parameters the optimizer can take."""

import functools
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch

from .._dtypes import DType, name_of
from .._operands import Scaling, tile_of
from .._storage import CastRule
from ..ops import FORMATS
from ..tensor import Float8Tensor

Group = dict[str, Any]
FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_MAX_RANK = 8


class Member(NamedTuple):
    """A parameter with its group, and the words by which errors name it."""

    param: torch.Tensor
    group: Group
    label: str


def members_of(groups: Sequence[Group]) -> Iterator[Member]:
    for number, group in enumerate(groups):
        names = group.get("param_names", ())
        for index, param in enumerate(group["params"]):
            if index < len(names):
                label = str(names[index])
            else:
                label = f"parameter {index} of group {number} (shape {list(param.shape)})"
            yield Member(param, group, label)


def rate_of(group: Group) -> float:
    """The learning rate. A schedule that ends at 0, such as LinearLR's, can round to just below."""
    rate = float(group["lr"])
    return 0.0 if -1e-12 < rate < 0 else rate


def check_group(group: Group) -> None:
    if "max_norm" in group:
        raise ValueError("max_norm clips all groups together: give it to AdamW, not to a group")
    for name in ("lr", "eps", "weight_decay"):
        if not (rate_of(group) if name == "lr" else float(group[name])) >= 0:
            raise ValueError(f"{name} is {group[name]}, but must be 0 or more")
    if len(group["betas"]) != 2 or not all(0 <= beta < 1 for beta in group["betas"]):
        raise ValueError(f"betas are {group['betas']}, but must be two from 0 to below 1")
    rule_of_group(group)


def is_capturable(groups: Sequence[Group]) -> bool:
    return any(group.get("capturable") for group in groups)


def check_can_capture(groups: Sequence[Group]) -> None:
    """Raises unless a CUDA graph can hold a step of these groups."""
    for group in groups:
        if not group.get("capturable"):
            raise RuntimeError("to capture a step in a CUDA graph, give AdamW capturable=True")
        others = (*group["betas"], group["eps"], group["weight_decay"])
        if any(getattr(value, "is_cuda", False) for value in others):
            raise RuntimeError(
                "a captured step reads only lr on the GPU: give betas, eps and weight_decay as "
                "numbers"
            )


def rule_of_group(group: Group) -> CastRule | None:
    """The cast of the group's plain matrices. It raises for an option that is not supported."""
    for name in ("amsgrad", "differentiable"):
        if group.get(name):
            raise ValueError(f"fp8d's AdamW does not support {name}=True: use torch.optim.AdamW")
    if not group.get("decoupled_weight_decay", True):
        raise ValueError("AdamW always decouples weight decay: use torch.optim.Adam")
    scaling = group.get("scaling", "tensor")
    hashable = tuple(scaling) if isinstance(scaling, list) else scaling
    return _rule(group.get("format"), hashable, bool(group.get("pow2")))


@functools.cache
def _rule(format: DType, scaling: Scaling, pow2: bool) -> CastRule | None:
    tile_of(scaling)
    if format is None:
        return None
    if name_of(format) not in FORMATS:
        raise ValueError(f"format is {format}: use {', '.join(FORMATS)} or None")
    return CastRule(name_of(format), scaling, pow2 and scaling != "mx")


def check_parameters(members: Sequence[Member]) -> None:
    """Raises unless these parameters can take a step together."""
    device = members[0].param.device
    for param, _, label in members:
        if param.dtype not in FLOATS:
            raise TypeError(f"{label} is {param.dtype}, but must be float32, float16 or bfloat16")
        if isinstance(param, Float8Tensor):
            if not param._is_whole():
                raise ValueError(f"{label} is a view of a Float8Tensor, but must be a whole one")
        elif not is_dense(param):
            raise TypeError(f"{label} is {describe(param)}, but must be dense, on cpu or cuda")
        if param.ndim > _MAX_RANK:
            raise ValueError(f"{label} has {param.ndim} dimensions, but the most is {_MAX_RANK}")
        if param.device != device:
            raise ValueError(
                f"{label} is on {param.device}, and {members[0].label} on {device}: "
                "use an optimizer for each device"
            )


def check_distinct(members: Sequence[Member]) -> None:
    """Raises if two parameters share memory, since each would overwrite the other's update."""
    spans = []
    for param, _, label in members:
        held = param._storage.parts.data if isinstance(param, Float8Tensor) else param
        if held.numel():
            # Strided views can interleave without sharing, so only their first element counts.
            size = held.nbytes if held.is_contiguous() else 1
            spans.append((held.data_ptr(), held.data_ptr() + size, label))
    for (_, end, one), (start, _, other) in pairwise(sorted(spans)):
        if start < end:
            raise ValueError(
                f"{one} and {other} share memory: tie weights by using one Parameter in both "
                "places, and give it to the optimizer once"
            )


def check_gradient(param: torch.Tensor, label: str) -> None:
    grad = param.grad
    if grad.layout != torch.strided:
        raise RuntimeError(
            f"{label}: AdamW does not support sparse gradients; use torch.optim.SparseAdam for it"
        )
    readable = is_dense(grad) or isinstance(grad, Float8Tensor)
    if not readable or grad.dtype not in FLOATS or grad.shape != param.shape:
        raise TypeError(
            f"{label}: the gradient is {describe(grad)}, but must be a dense float32, float16 or "
            "bfloat16 tensor of the parameter's shape"
        )


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether the tensor holds its own elements, in memory that an engine can reach."""
    plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    return bool(plain and tensor.layout == torch.strided and (tensor.is_cpu or tensor.is_cuda))


def describe(tensor: torch.Tensor) -> str:
    layout = "" if tensor.layout == torch.strided else f"{tensor.layout} "
    name = type(tensor).__name__
    return f"a {layout}{name} of {tensor.dtype} {list(tensor.shape)} on {tensor.device}"
