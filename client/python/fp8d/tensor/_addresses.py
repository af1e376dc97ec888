"""What code gets that asks for a Float8Tensor's memory, though no memory holds its values.

The address of a copy would serve a caller that reads at once. But a kernel that wrote there would
change nothing, and one that kept the address would read stale or freed memory. The request does not
say which it is, so all callers are refused except the writers of checkpoints that are listed here.
"""

import sys
import weakref

import torch

from .._storage import Storage
from ._wrapper import Wrapper, geometry_of

CHECKPOINT_WRITERS = frozenset(
    [
        "accelerate.utils.modeling",
        "huggingface_hub.serialization._torch",
        "safetensors.torch",
        "torch.distributed._state_dict_utils",
        "torch.distributed.checkpoint._state_dict_stager",
        "transformers.modeling_utils",
    ]
)
"""Modules that only compare addresses, to find tied weights, or read while they hold the tensor."""

_copies: weakref.WeakKeyDictionary[Storage, weakref.ref[torch.Tensor]] = weakref.WeakKeyDictionary()


def is_asked_by_checkpoint_writer() -> bool:
    """Whether one of those modules called the method that calls this function."""
    return sys._getframe(2).f_globals.get("__name__") in CHECKPOINT_WRITERS


def host_copy(tensor: Wrapper) -> torch.Tensor:
    """The current values, in host memory that lasts as long as `tensor`.

    Views of one Storage lie in one copy of the whole, so their addresses overlap as they would for
    plain tensors.
    """
    storage = tensor._storage
    values = storage.values(tensor.dtype)
    whole = _copies[storage]() if storage in _copies else None
    if whole is None:
        with torch.inference_mode(False):  # so that it can be written again in either mode
            whole = torch.empty(values.shape, dtype=values.dtype, device="cpu")
        _copies[storage] = weakref.ref(whole)
    tensor._host_copy = whole
    return whole.copy_(values).as_strided(*geometry_of(tensor))
