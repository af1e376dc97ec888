"""The optimizer calls of `fp8d.te`, against PyTorch's optimizers and the formulas of their
kernels."""

import enum

import pytest

import fp8d
from support import bits

torch = pytest.importorskip("torch")
te = fp8d.te
SETTINGS = (0.01, 0.9, 0.95, 1e-6)  # lr, beta1, beta2, epsilon
DECAY = 0.1


def tensors(device, dtype=torch.float32, seed=0, zeros=False):
    torch.manual_seed(seed)
    values = [torch.randn(shape) * (not zeros) for shape in [(5, 77), (0,), (1000,)]]
    return [each.bfloat16().to(device, dtype) for each in values]


def cloned(values, dtype=None):
    return [each.to(dtype, copy=True) for each in values]


def flag_on(device, value=0):
    return torch.tensor([value], dtype=torch.int32, device=device)


def by_pytorch(device, make_optimizer, steps=3):
    params = tensors(device)
    optimizer = make_optimizer(params)
    for step in range(1, steps + 1):
        for param, grad in zip(params, tensors(device, seed=step), strict=True):
            param.grad = grad
        optimizer.step()
    return params


def adam_by_pytorch(device, mode=1):
    kind = torch.optim.AdamW if mode else torch.optim.Adam
    return by_pytorch(device, lambda p: kind(p, SETTINGS[0], SETTINGS[1:3], SETTINGS[3], DECAY))


def run_adam(function, device, params, *more, mode=1, last=(), moments=torch.float32):
    state = [tensors(device, moments, zeros=True) for _ in "mv"]
    for step in (1, 2, 3):
        lists = [tensors(device, torch.bfloat16, step), params, *state, *more]
        ignored = flag_on(device, 1)
        te.multi_tensor_applier(function, ignored, lists, *SETTINGS, step, mode, 1, DECAY, *last)


@pytest.mark.parametrize("mode", [0, 1])
def test_adam(device, mode):
    params = tensors(device)
    run_adam(te.multi_tensor_adam, device, params, mode=mode)
    torch.testing.assert_close(params, adam_by_pytorch(device, mode))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_adam_with_masters(device, dtype):
    params, masters = tensors(device, dtype), tensors(device)
    run_adam(te.multi_tensor_adam, device, params, masters)
    torch.testing.assert_close(masters, adam_by_pytorch(device))
    assert list(map(bits, params)) == list(map(bits, cloned(masters, dtype)))


def test_adam_on_16_bits_rounds_to_nearest_and_may_skip_the_bias_correction(device):
    grads, params = tensors(device, torch.bfloat16, 1), tensors(device, torch.bfloat16)
    m, v = (tensors(device, torch.bfloat16, zeros=True) for _ in "mv")
    g, p = grads[2].float(), params[2].float()
    te.multi_tensor_adam(0, flag_on(device), [grads, params, m, v], 0.5, 0.5, 0.75, 1, 1, 1, 0, 0)
    assert torch.equal(params[2], (p - 0.5 * (g / 2 / (g.abs() / 2 + 1))).bfloat16())
    assert torch.equal(v[2], (g * g / 4).bfloat16())


def test_adam_param_remainder(device):
    params, remainders = tensors(device, torch.bfloat16), tensors(device, torch.int16, zeros=True)
    run_adam(te.multi_tensor_adam_param_remainder, device, params, remainders)
    masters = tensors(device)
    run_adam(te.multi_tensor_adam, device, masters)
    for param, remainder, master in zip(params, remainders, masters, strict=True):
        low, high = master.view(torch.int16).view(*master.shape, 2).unbind(-1)
        assert torch.equal(remainder, low)
        assert torch.equal(param.view(torch.int16), high + (low < 0))


DType = enum.IntEnum("DType", {"kFloat8E4M3": 7, "kFloat8E5M2": 8})


@pytest.mark.parametrize(
    ("given", "dtype"),
    [
        (DType.kFloat8E4M3, torch.float8_e4m3fn),
        (DType.kFloat8E5M2, torch.float8_e5m2),
        (torch.float8_e5m2, torch.float8_e5m2),
    ],
)
def test_adam_fp8(device, given, dtype):
    codes, masters = tensors(device, torch.uint8, zeros=True), tensors(device)
    scales, amaxes, inverses = (
        [torch.full((1,), x, device=device) for _ in codes] for x in (200.0, 0.5, 0.0)
    )
    run_adam(
        te.multi_tensor_adam_fp8, device, codes, masters, scales, amaxes, inverses, last=[given]
    )
    torch.testing.assert_close(masters, adam_by_pytorch(device))
    largest = torch.finfo(dtype).max
    assert torch.equal(
        codes[2], (masters[2] * 200).clamp(-largest, largest).to(dtype).view(torch.uint8)
    )
    assert amaxes[2] >= masters[2].abs().max() and amaxes[1] == 0.5 and inverses[2] == 1 / scales[2]


@pytest.mark.parametrize("with_masters", [False, True])
def test_capturable_adam_unscales_the_gradients_and_heeds_the_flag(device, with_masters):
    function = (
        te.multi_tensor_adam_capturable_master if with_masters else te.multi_tensor_adam_capturable
    )
    params, masters = (
        tensors(device, torch.bfloat16 if with_masters else torch.float32),
        tensors(device),
    )
    state = [tensors(device, zeros=True) for _ in "mv"] + [masters] * with_masters
    lr, inv_scale = torch.tensor(SETTINGS[0], device=device), torch.full((1,), 0.25, device=device)
    for step, skips in ((1, 0), (2, 1), (2, 0), (3, 0)):
        grads = [grad * 4 for grad in tensors(device, params[0].dtype, step)]
        count, lists = flag_on(device, step), [grads, params, *state]
        function(0, flag_on(device, skips), lists, lr, *SETTINGS[1:], count, 1, 1, DECAY, inv_scale)
        assert torch.equal(
            grads[2], tensors(device, params[0].dtype, step)[2] * (4 if skips else 1)
        )
    torch.testing.assert_close(masters if with_masters else params, adam_by_pytorch(device))
    assert not with_masters or torch.equal(params[2], masters[2].bfloat16())


@pytest.mark.parametrize(
    ("momentum", "dampening", "nesterov"), [(0, 0, 0), (0.9, 0.2, 0), (0.9, 0, 1)]
)
def test_sgd(device, momentum, dampening, nesterov):
    weights, copies = tensors(device), tensors(device, torch.float16, zeros=True)
    momenta = [torch.full_like(weight, torch.nan) for weight in weights]
    for step, skips in ((1, 0), (2, 1), (2, 0), (3, 0)):
        lists = [[grad * 4 for grad in tensors(device, seed=step)], weights, momenta, copies]
        rule = (DECAY, momentum, dampening, 0.1, nesterov, step == 1, False, 0.25)
        te.multi_tensor_sgd(0, flag_on(device, skips), lists, *rule)
    wanted = by_pytorch(
        device, lambda p: torch.optim.SGD(p, 0.1, momentum, dampening, DECAY, bool(nesterov))
    )
    torch.testing.assert_close(weights, wanted)
    assert torch.equal(copies[2], weights[2].half())


def test_sgd_with_decay_after_the_momentum(device):
    lists = [[torch.full((3,), x, dtype=torch.float16, device=device)] for x in (1, 8, 2)]
    te.multi_tensor_sgd(0, flag_on(device), lists, 0.25, 0.5, 0, 0.5, False, False, True, 1)
    assert (lists[2][0].tolist(), lists[1][0].tolist()) == ([2] * 3, [6] * 3)


def test_scale_tensor(device):
    flag, x = flag_on(device), [torch.tensor([3, torch.inf], device=device)]
    out = cloned(x, torch.float16)
    te.multi_tensor_scale_tensor(0, flag, [x, out], torch.full((1,), 0.5, device=device))
    assert out[0].tolist() == [1.5, torch.inf] and flag == 1


def test_the_e8m0_of_every_bf16_amax(device):
    """Transformer Engine multiplies by 1/448 in f32, and rounds up to a power of two."""
    amaxes = torch.arange(2**15, dtype=torch.int16).view(torch.bfloat16)
    wanted = (amaxes.float() * (1 / 448)).double().log2().ceil().clamp(-127, 127).nan_to_num(
        128
    ) + 127
    out = torch.zeros(2**15, dtype=torch.uint8, device=device)
    te.multi_tensor_applier(
        te.multi_tensor_compute_scale_inv_e8m0, None, [[amaxes.to(device)], [out]]
    )
    assert out.tolist() == wanted.tolist()
