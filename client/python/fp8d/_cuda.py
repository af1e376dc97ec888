"""What the library takes from PyTorch on a GPU: its streams and its memory. None starts CUDA."""

import os
import sys

from ._library import native


def stream_for_state() -> int | None:
    """The stream of a call that has no CUDA tensor, but names state that may be on a GPU."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return None
    return int(torch._C._cuda_getCurrentRawStream(torch.cuda.current_device()))


def find_allocator() -> bool:
    """Shows PyTorch's allocator to the C half. False if there is no PyTorch with CUDA yet."""
    extension = sys.modules.get("torch._C")
    return extension is not None and native.find_allocator(os.fsencode(str(extension.__file__)))


def takes_torch_memory(device: str | None) -> bool:
    """Whether a new embedded engine on `device` gets its device memory from PyTorch.

    One that opens a GPU only for a CUDA tensor can count on PyTorch being there by then.
    """
    is_routed = os.environ.get("FP8D_ROUTE", "none") != "none"
    return (device in (None, "auto") and not is_routed) or find_allocator()


def engine_device(device: object) -> str:
    """The library's name for a device. As in PyTorch, "cuda" with no index is the current GPU."""
    name = str(device)
    if name == "cuda":
        torch = sys.modules.get("torch")
        return f"cuda:{torch.cuda.current_device() if torch and torch.cuda.is_initialized() else 0}"
    return "cpu" if name == "cpu:0" else name
