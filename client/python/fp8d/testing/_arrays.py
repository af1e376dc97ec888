"""The arrays that a judged function takes, and reading whatever it returns."""

import importlib
from typing import Any, Protocol

import numpy as np

from .._dtypes import name_of, numpy_dtype, torch_dtype
from .._staging import is_torch

Bits = Any
"""A NumPy array of unsigned integers that are as wide as the items whose bits they hold."""


class Arrays(Protocol):
    kind: str

    def dtype(self, name: str) -> Any: ...

    def from_bits(self, bits: Bits, dtype: str) -> Any: ...


class NumPyArrays:
    kind = 'NumPy arrays (library="numpy")'

    def dtype(self, name: str) -> Any:
        return np.dtype("u1") if name == "e2m1" else numpy_dtype(name)

    def from_bits(self, bits: Bits, dtype: str) -> Any:
        return bits.view(self.dtype(dtype))


class TorchArrays:
    kind = 'PyTorch tensors (library="torch")'

    def __init__(self, device: Any) -> None:
        self._torch = importlib.import_module("torch")
        self._device = self._torch.empty(0, device=device).device  # a bad one raises here

    def dtype(self, name: str) -> Any:
        return self._torch.uint8 if name == "e2m1" else torch_dtype(name)

    def from_bits(self, bits: Bits, dtype: str) -> Any:
        signed = self._torch.from_numpy(bits.view(f"i{bits.itemsize}"))
        return signed.to(self._device).view(self.dtype(dtype))


def to_numpy(value: Any) -> Any:
    """An array of the same dtype and shape; e2m1 in pairs becomes bytes."""
    if not is_torch(value):
        array = np.asarray(value)
        return array.view("u1") if array.dtype.names else array
    torch = importlib.import_module("torch")
    tensor = value.detach().cpu().resolve_neg().contiguous()
    name = name_of(tensor.dtype)
    bits = tensor.reshape(-1).view(torch.uint8).numpy()
    return bits.view("u1" if name == "e2m1" else numpy_dtype(name)).reshape(tuple(tensor.shape))
