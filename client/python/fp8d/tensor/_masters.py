"""Master weights for a Float8Tensor that an optimizer other than fp8d's updates in place.

A step is mostly smaller than the gap between two FP8 values. If each started from the rounded
values it would be lost, and the weight would never train. So a write within a step starts from what
the last such write left before it was rounded.
"""

import sys
import weakref
from types import FrameType

import torch

from .._storage import SCALE_ERROR, Storage, is_fake
from ._wrapper import Wrapper

# Not in the optimizer's `state`: many optimizers take an empty one as the sign of their first step.
_masters: weakref.WeakKeyDictionary[
    torch.optim.Optimizer, weakref.WeakKeyDictionary[Storage, torch.Tensor]
] = weakref.WeakKeyDictionary()


def values_to_write(target: Wrapper) -> torch.Tensor:
    """The whole of which `target` is a view, as a plain tensor for an operator to write."""
    storage = target._storage
    values = storage.values(target.dtype)
    optimizer = _stepping_optimizer()
    if optimizer is None:
        return values
    if is_fake(values) and torch._guards.TracingContext.try_get():  # the write then runs eagerly
        raise torch._dynamo.exc.Unsupported("an optimizer's step on a Float8Tensor is not compiled")
    own = _masters.setdefault(optimizer, weakref.WeakKeyDictionary())
    if storage not in own:  # optimizers of one weight share its master
        own[storage] = next(
            (each[storage] for each in _masters.values() if storage in each), values
        )
    master = own[storage]
    if master is not values:
        # An element that is no longer its rounded master was edited, and the edit wins.
        rounded = Storage.of(master, storage.rule, "memory").values(target.dtype)
        is_kept = torch.isclose(rounded, values, rtol=SCALE_ERROR, atol=0)
        torch.where(is_kept, master, values, out=master)
    return master


def _stepping_optimizer() -> torch.optim.Optimizer | None:
    """Found on the stack, where PyTorch wraps every optimizer's `step`.

    A global step hook would also run for optimizers with no Float8Tensor, and would miss the end of
    a step that raises.
    """
    frame: FrameType | None = sys._getframe()
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if module.startswith("fp8d.optim."):  # which has masters of its own
            return None
        if module == "torch.optim.optimizer":
            caller = frame.f_locals.get("self")
            if isinstance(caller, torch.optim.Optimizer):
                return caller
        frame = frame.f_back
    return None
