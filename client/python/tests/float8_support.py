"""What the tests of Float8Tensor share."""

import torch

from fp8d import Float8Tensor
from support import bits


def random_float8(scaling="row", dtype=torch.float32, device="cpu", seed=0, **options):
    torch.manual_seed(seed)
    values = torch.randn(8, 64).to(device, dtype)
    return Float8Tensor.quantize(values, "e4m3fn", scaling, **options)


def float8_linear(*arguments, **options):
    """A layer from 64 features to 8, whose weight is a `random_float8`."""
    weight = random_float8(*arguments, **options)
    layer = torch.nn.Linear(64, 8, dtype=weight.dtype, device=weight.device)
    layer.weight = torch.nn.Parameter(weight)
    return layer


def held(tensor):
    """The bits of the codes and the scales."""
    return bits(tensor.codes), bits(tensor.scale_inv)


def assert_holds_cast(tensor, values):
    """The tensor, and its transpose, hold what quantizing `values` gives."""
    wanted = Float8Tensor.quantize(values, tensor.codes.dtype, tensor.scaling)
    assert isinstance(tensor, Float8Tensor)
    assert held(tensor) == held(wanted)
    assert bits(tensor.transposed().data) == bits(wanted.codes.mT)
