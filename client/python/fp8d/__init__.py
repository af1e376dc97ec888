"""FP8 quantization, scale updates and multi-tensor norms, in this process or in a daemon.

`fp8d.Float8Tensor`, `fp8d.ops`, `fp8d.te` and `fp8d.optim` need PyTorch, and import it when first
used.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ._client import Client, connect
from ._convert import convert
from ._convert_tensors import convert_tensors
from ._default import default_client, set_default_client
from ._errors import (
    DeadlineError,
    Error,
    InvalidError,
    NotFoundError,
    StateLostError,
    UnavailableError,
)
from ._library import native as _native
from ._operands import Quantized, Resident, Shard, Temp, op, scale_shape
from ._plan import Plan

if TYPE_CHECKING:
    from . import ops as ops
    from . import optim as optim
    from . import te as te
    from . import testing as testing
    from .tensor import Float8Tensor as Float8Tensor
    from .tensor import use_scaled_mm as use_scaled_mm

__version__: str = _native.version
__all__ = [
    "Client",
    "DeadlineError",
    "Error",
    "InvalidError",
    "NotFoundError",
    "Plan",
    "Quantized",
    "Resident",
    "Shard",
    "StateLostError",
    "Temp",
    "UnavailableError",
    "connect",
    "convert",
    "convert_tensors",
    "default_client",
    "op",
    "scale_shape",
    "set_default_client",
]


def __getattr__(name: str) -> Any:
    if name in ("ops", "optim", "te", "testing"):
        return importlib.import_module(f"{__name__}.{name}")
    if name in ("Float8Tensor", "use_scaled_mm"):
        return getattr(importlib.import_module(f"{__name__}.tensor"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
