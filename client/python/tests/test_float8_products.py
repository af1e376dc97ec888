"""F.linear on a Float8Tensor weight, under fp8d.use_scaled_mm."""

import pytest

import fp8d

torch = pytest.importorskip("torch")
linear, quantize = torch.nn.functional.linear, fp8d.Float8Tensor.quantize


def operands(device, scaling="tensor", cols=64):
    weight = torch.nn.Parameter(quantize(torch.randn(48, cols, device=device), "e4m3fn", scaling))
    return torch.randn(3, 5, cols, device=device, requires_grad=True), weight


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("has_bias", [False, True])
def test_it_multiplies_the_codes_of_the_input_and_the_weight(device, has_bias, mode):
    if device == "cuda" and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("this GPU has no FP8 products")
    if device == "cpu" and not torch._C._dispatch_has_kernel_for_dispatch_key(
        "aten::_scaled_mm", "CPU"
    ):
        pytest.skip("this PyTorch has no FP8 products on a CPU")
    x, weight = operands(device)
    bias = torch.randn(48, device=device) if has_bias else None
    with fp8d.use_scaled_mm(), mode():
        result = linear(x, weight, bias)
    wanted = linear(quantize(x, "e4m3fn").dequantize(), weight.dequantize(), bias)
    torch.testing.assert_close(result, wanted, rtol=1e-3, atol=1e-2)
    assert (linear(x, weight, bias) - wanted).abs().max() > 0.1


def test_gradients_are_those_of_the_values(device):
    x, weight = operands(device)
    wanted = torch.autograd.grad(linear(x, weight).sum(), (x, weight))
    with fp8d.use_scaled_mm():
        torch.testing.assert_close(
            torch.autograd.grad(linear(x, weight).sum(), (x, weight)), wanted
        )


@pytest.mark.parametrize(("scaling", "cols"), [("group", 64), ("tensor", 50)])
def test_other_weights_are_dequantized(device, scaling, cols):
    x, weight = operands(device, scaling, cols)
    with fp8d.use_scaled_mm():
        assert torch.equal(linear(x, weight), linear(x, weight.dequantize()))
