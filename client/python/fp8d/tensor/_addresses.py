"""What code gets that asks for a Float8Tensor's memory, though no memory holds its values.

The address of a copy would serve a caller that reads at once. But a kernel that wrote there would
change nothing, and one that kept the address would read stale or freed memory. The request does not
say which it is, so all callers are refused except the writers of checkpoints that are listed here.
"""

import sys
import weakref

import torch

from .._storage import Storage
from ._wrapper import FORBID_ALL_ADDRESSES, Wrapper, geometry_of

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


def asking_module() -> str:
    """The name of the module that called the method that calls this function."""
    return str(sys._getframe(2).f_globals.get("__name__"))


def may_see_empty_storage(module: str) -> bool:
    """Where reading the storage could crash, only PyTorch gets it, to tell aliases by."""
    hands_it_on = module == "torch._tensor"  # as Tensor.storage() does
    return FORBID_ALL_ADDRESSES is not None or (module.startswith("torch.") and not hands_it_on)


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
