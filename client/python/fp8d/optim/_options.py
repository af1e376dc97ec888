"""The options of a parameter group, and which parameters the optimizer can take."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from itertools import count, pairwise
from typing import Any, NamedTuple

import torch

from .._boxes import is_dtensor, local_of
from .._dtypes import DType, name_of
from .._operands import Scaling, tile_of
from .._storage import CastRule
from ..ops import FORMATS
from ..tensor import Float8Tensor
from ..tensor._shard import Float8Shard
from ._fields import MOMENT_FIELDS

Group = dict[str, Any]
FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_MAX_RANK = 8


class Member(NamedTuple):
    """A parameter with its group, and the words by which errors name it."""

    param: torch.Tensor
    group: Group
    label: str
    number: int
    """Its place among the parameters of all groups."""


class Options(NamedTuple):
    """The options of a group that shape its state."""

    rule: CastRule | None
    """The cast of its plain matrices."""
    moments: str
    remainders: bool
    seed: int
    amax_history: int
    margin: int


def members_of(groups: Sequence[Group]) -> Iterator[Member]:
    numbers = count()
    for number, group in enumerate(groups):
        names = group.get("param_names", ())
        for index, param in enumerate(group["params"]):
            if index < len(names):
                label = str(names[index])
            else:
                label = f"parameter {index} of group {number} (shape {list(param.shape)})"
            yield Member(param, group, label, next(numbers))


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
    options_of(group)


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


def options_of(group: Group) -> Options:
    """It raises for an option that is not supported."""
    for name in ("amsgrad", "differentiable"):
        if group.get(name):
            raise ValueError(f"fp8d's AdamW does not support {name}=True: use torch.optim.AdamW")
    if not group.get("decoupled_weight_decay", True):
        raise ValueError("AdamW always decouples weight decay: use torch.optim.Adam")
    scaling = group.get("scaling", "tensor")
    hashable = tuple(scaling) if isinstance(scaling, list) else scaling
    rule = _rule(group.get("format"), hashable, bool(group.get("pow2")))
    moments = group.get("moments", "f32")
    if not isinstance(moments, str) or moments not in MOMENT_FIELDS:
        raise ValueError(f"moments is {moments!r}: use {', '.join(map(repr, MOMENT_FIELDS))}")
    numbers = {name: group.get(name, 0) for name in ("seed", "amax_history", "margin")}
    for name, number in numbers.items():
        if not isinstance(number, int) or number < 0:
            raise ValueError(f"{name} is {number!r}, but must be an integer of 0 or more")
    if numbers["margin"] and not numbers["amax_history"]:
        raise ValueError("margin is for delayed scaling: give amax_history too")
    return Options(rule, moments, bool(group.get("remainders", True)), **numbers)


@functools.cache
def _rule(format: DType, scaling: Scaling, pow2: bool) -> CastRule | None:
    tile_of(scaling)
    if format is None:
        return None
    with contextlib.suppress(ValueError):  # whose message would offer all dtypes
        if name_of(format) in FORMATS:
            return CastRule(name_of(format), scaling, pow2 and scaling != "mx")
    raise ValueError(f"format is {format}: use {', '.join(FORMATS)} or None")


def data_of(param: torch.Tensor) -> torch.Tensor:
    """The tensor in which this rank holds a parameter: a plain one, or a Float8Tensor."""
    local: torch.Tensor = local_of(param)
    return local.plain if type(local) is Float8Shard else local


def grad_of(param: torch.Tensor) -> Any:
    """Megatron accumulates in `main_grad`, and leaves `grad` empty or a dummy."""
    main = getattr(param, "main_grad", None)
    return param.grad if main is None else main


def check_scaler_sees_gradients(groups: Sequence[Group]) -> None:
    if any(grad_of(param) is not param.grad for group in groups for param in group["params"]):
        raise RuntimeError(
            "a GradScaler neither unscales nor checks a main_grad: call step(inv_scale=...), and "
            "lower your scale when the optimizer has `skipped`"
        )


def check_parameters(members: Sequence[Member]) -> None:
    """Raises unless these parameters can take a step together."""
    device = data_of(members[0].param).device
    for given, _, label, _ in members:
        param = data_of(given)
        if getattr(given, "_fsdp_flattened", False):
            raise TypeError(
                f"{label} belongs to FullyShardedDataParallel, whose shards do not tell which "
                "ranks hold the rest: use torch.distributed.fsdp.fully_shard"
            )
        if param.dtype not in FLOATS:
            raise TypeError(f"{label} is {param.dtype}, but must be float32, float16 or bfloat16")
        if isinstance(given, Float8Tensor):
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
    for given, _, label, _ in members:
        param = data_of(given)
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
    grad = grad_of(param)
    if grad.layout != torch.strided:
        raise RuntimeError(
            f"{label}: AdamW does not support sparse gradients; use torch.optim.SparseAdam for it"
        )
    readable = is_dense(data_of(grad)) or isinstance(grad, Float8Tensor)
    like = param if is_dtensor(grad) else data_of(param)
    if not readable or grad.dtype not in FLOATS or grad.shape != like.shape:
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
