"""Float8Tensor: a torch.Tensor that holds FP8 codes and stands for their dequantized values.

_wrapper     how it is built: a shape and strides over a Storage, with no memory of its own
_tensor      its public members, and pickling
_dispatch    what PyTorch's operators do with it
_writes      the operators that write to it, collectives included
_masters     what those start from within the step of another optimizer
_composites  two operators that must be caught earlier
_addresses   what code gets that asks for its memory
_shard       what FSDP2 keeps of it on each rank
_products    F.linear by FP8 matrix products
"""

import torch

from . import _composites
from ._products import use_scaled_mm
from ._tensor import Float8Tensor, _rebuild

__all__ = ["Float8Tensor", "use_scaled_mm"]

# Saved files know them by these names.
Float8Tensor.__module__ = _rebuild.__module__ = __name__
torch.serialization.add_safe_globals([_rebuild])
_composites.register()
