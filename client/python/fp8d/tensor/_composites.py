"""Two operators that go wrong on a tensor subclass before `__torch_dispatch__` hears of them.

PyTorch takes a composite operator apart ahead of that hook. The dispatch key PythonTLSSnapshot
comes earlier still, and calls on plain tensors pass it by. A call with no Float8Tensor goes on to
PyTorch's own kernel.
"""

import functools
from typing import Any

import torch

from ._wrapper import Wrapper

aten = torch.ops.aten
_library = torch.library.Library("aten", "IMPL")


def run_composite(func: Any, *args: Any, **kwargs: Any) -> Any:
    """Runs PyTorch's own kernel, which calls other operators."""
    return func._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)


def _can_take_data(func: Any, tensor: torch.Tensor, data: torch.Tensor) -> Any:
    """`tensor.data = data` asks this. It would leave a plain tensor with no memory."""
    if isinstance(data, Wrapper) and not isinstance(tensor, Wrapper):
        raise TypeError(
            "the .data of a plain tensor cannot be a Float8Tensor: assign its dequantize(), or "
            "replace the parameter with torch.nn.Parameter(the Float8Tensor)"
        )
    return run_composite(func, tensor, data)


def _matrix_rank(func: Any, matrix: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """Given a subclass, PyTorch's kernel leaves `out` unwritten."""
    values = matrix._values() if isinstance(matrix, Wrapper) else matrix
    return run_composite(func, values, *args, **kwargs)


def register() -> None:
    ranks = ("out", "out_tol_tensor", "atol_rtol_float_out", "atol_rtol_tensor_out")
    kernels: dict[Any, Any] = {getattr(aten.linalg_matrix_rank, n): _matrix_rank for n in ranks}
    kernels[aten._has_compatible_shallow_copy_type.default] = _can_take_data
    for func, kernel in kernels.items():
        _library.impl(func, functools.partial(kernel, func), "PythonTLSSnapshot")
