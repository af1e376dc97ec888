"""The client and `fp8d.te` on PyTorch tensors."""

import pytest

import fp8d
from support import SCALINGS, bits

torch = pytest.importorskip("torch")
te = fp8d.te
FLOATS = [torch.float32, torch.float16, torch.bfloat16]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("fp8", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_quantize_agrees_with_pytorch(client, device, dtype, fp8):
    x = torch.randn(33, 65).to(dtype)
    largest = torch.finfo(fp8).max
    scale = torch.tensor(largest) / x.float().abs().max()
    codes = (x.float() * scale).clamp(-largest, largest).to(fp8)
    q = client.quantize(x.to(device).requires_grad_(), fp8)
    assert (q.data.dtype, q.data.device.type) == (fp8, device)
    assert bits(q.data) == bits(codes)
    assert bits(client.dequantize(q, dtype)) == bits((codes.float() * (1 / scale)).to(dtype))


@pytest.mark.parametrize("scaling", SCALINGS)
def test_strided_inputs_and_outputs(client, device, scaling):
    x = torch.randn(70, 260, device=device)[2:, ::2].T
    expected = client.quantize(x.contiguous(), scaling=scaling)
    codes = torch.empty(x.shape[::-1], dtype=expected.data.dtype, device=device).T
    q = client.quantize(x, scaling=scaling, out=codes)
    assert (bits(codes), bits(q.scale_inv)) == (bits(expected.data), bits(expected.scale_inv))
    wide = torch.zeros(130, 100, device=device)
    client.dequantize(q, out=wide[:, :68])
    assert torch.equal(wide[:, :68], client.dequantize(expected))
    assert not wide[:, 68:].any()


class Subclass(torch.Tensor):
    """Takes the path of every tensor under a PyTorch without DLPack's exchange API."""


@pytest.mark.parametrize("pick", [lambda x: x, lambda x: x[::2], lambda x: x.as_subclass(Subclass)])
def test_autograd_notices_a_write(device, pick):
    client = fp8d.default_client(torch.device(device))
    weight, x = torch.ones(4, device=device, requires_grad=True), torch.ones(4, device=device)
    loss = (weight * x).sum()
    client.l2norm(pick(x))
    loss.backward(retain_graph=True)
    client.scale(pick(x), 2)
    assert x[0] == 2
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inference_mode(client, device):
    with torch.inference_mode():
        x = torch.full((3,), 7.0, device=device)
        assert torch.equal(client.dequantize(client.quantize(x)), x)


def test_memory_from_the_client(client, device):
    x = client.empty((3, 1000), torch.bfloat16, device)
    assert (x.device.type, x.dtype, x.data_ptr() % 64) == (device, torch.bfloat16, 0)
    x[1, :2] = torch.tensor([3, 4])
    assert client.l2norm(x) == 5


def test_calls_follow_the_current_stream(client, device):
    if device == "cpu":
        pytest.skip("only CUDA tensors have streams")
    x = torch.zeros(1 << 20, device=device)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()), client.registered(x):
        torch.cuda._sleep(100_000_000)
        x.fill_(1)
        assert client.l2norm(x) == 1024
        client.scale(x, 2)
        assert x.sum() == 1 << 21


def test_tensors_without_plain_memory_are_refused():
    client, x = fp8d.connect(), torch.ones(2, 2)
    for tensor in (x.to_sparse(), x.to("meta"), fp8d.Float8Tensor.quantize(x)):
        with pytest.raises(TypeError, match=r"dense tensors|wraps other"):
            client.l2norm(tensor)
    with pytest.raises(ValueError, match="broadcast"):
        client.scale(torch.ones(1).expand(3), 2)


@pytest.fixture(params=[65536, 333])
def applier(request):
    return te.MultiTensorApply(request.param)


@pytest.fixture
def flag(device):
    return torch.zeros(1, dtype=torch.int32, device=device)


def mixed(device):
    sizes = [777, 0, 65537, 1, 555]
    return [torch.randn(n, device=device).to(FLOATS[i % 3]) for i, n in enumerate(sizes)]


@pytest.mark.parametrize("dtype", FLOATS)
def test_te_scale(applier, device, flag, dtype):
    inputs = mixed(device)
    outputs = [torch.empty_like(x, dtype=dtype) for x in inputs]
    assert applier(te.multi_tensor_scale, flag, [inputs, outputs], 0.3) is None
    assert list(map(bits, outputs)) == [bits((x.float() * 0.3).to(dtype)) for x in inputs]
    assert flag.item() == 0
    inputs[2][-1], inputs[3][0] = torch.nan, 4
    applier(te.multi_tensor_scale, flag, [inputs, inputs], 0.25)
    assert (flag.item(), inputs[3].item()) == (1, 1)


def test_te_norms(applier, device, flag):
    inputs = mixed(device)
    norms = torch.stack([x.double().norm() for x in inputs]).float()
    total, each = applier(te.multi_tensor_l2norm, flag, [inputs], True)
    torch.testing.assert_close(each, norms)
    torch.testing.assert_close(total, norms.norm().view(1))
    same, nothing = te.multi_tensor_l2norm(7, flag, [inputs])
    assert (bits(same), nothing.shape) == (bits(total), (0,))
    half = torch.tensor([0.5], device=device)
    total, each = applier(te.multi_tensor_unscale_l2norm, flag, [inputs], half, True)
    torch.testing.assert_close((total, each), (same / 2, norms / 2))
    assert flag.item() == 0
    inputs[0][5] = torch.inf
    total, _ = applier(te.multi_tensor_l2norm, flag, [inputs], False)
    assert (flag.item(), total.item()) == (1, torch.inf)


def test_te_compute_scale(applier, device, flag):
    amax = torch.tensor([3.5, 3, 0, torch.inf], device=device)
    scale, inverse = torch.empty_like(amax), torch.empty_like(amax)
    function = te.multi_tensor_compute_scale_and_scale_inv
    applier(function, flag, [[amax], [scale], [inverse]], 448.0, True, 0.0)
    assert (scale.tolist(), inverse.tolist()) == ([128, 128, 1, 1], [1 / 128, 1 / 128, 1, 1])
    applier(function, flag, [[amax], [scale], [inverse]], 57344.0, False, 7.0)
    assert scale.tolist() == [8192, 8192, 8192, 1]
    with pytest.raises(ValueError, match=r"must be \[amaxes, scales, scale_invs\]"):
        applier(function, flag, [[amax], [scale]], 448.0, False, 0.0)
