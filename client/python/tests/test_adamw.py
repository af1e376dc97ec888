"""fp8d.optim.AdamW on one rank. tests/interop/test_training.py has several."""

import copy
import gc

import pytest

import fp8d
from support import SCALINGS, bits

torch = pytest.importorskip("torch")
AdamW = fp8d.optim.AdamW
SHAPES = [(130, 70), (70,), (3, 5, 40), ()]


def parameters(device, dtype=torch.float32):
    torch.manual_seed(0)
    return [torch.nn.Parameter(torch.randn(shape).to(device, dtype)) for shape in SHAPES]


def give_gradients(params, seed, scale=1.0):
    torch.manual_seed(seed)
    for param in params:
        param.grad = (torch.randn(param.shape) * scale).to(param.device, param.dtype)


def train(optimizer, params, seeds):
    for seed in seeds:
        give_gradients(params, seed)
        optimizer.step()


def masters(optimizer):
    return [entry["master"] for _, entry in sorted(optimizer.state_dict()["state"].items())]


@pytest.mark.parametrize("resident", [False, True])
def test_follows_pytorch_with_groups_a_scheduler_and_clipping(client, device, resident):
    def build(kind, **options):
        params = parameters(device)
        groups = [{"params": params[:2]}, {"params": params[2:], "weight_decay": 0, "lr": 0.1}]
        optimizer = kind(groups, lr=0.02, betas=(0.8, 0.95), weight_decay=0.1, **options)
        return params, optimizer, torch.optim.lr_scheduler.OneCycleLR(optimizer, [0.02, 0.1], 10)

    params, ours, our_schedule = build(AdamW, max_norm=50, client=client, resident=resident)
    expected, theirs, their_schedule = build(torch.optim.AdamW)
    for seed in range(1, 9):
        give_gradients(params, seed, 1024 * seed / 8)
        give_gradients(expected, seed, seed / 8)
        if seed < 3:
            params[1].grad = expected[1].grad = None
        untouched = params[0].grad.clone()
        ours.step(inv_scale=1 / 1024)
        norm = torch.nn.utils.clip_grad_norm_(expected, 50)
        theirs.step()
        torch.testing.assert_close(ours.grad_norm, norm)
        assert torch.equal(params[0].grad, untouched)
        our_schedule.step()
        their_schedule.step()
    torch.testing.assert_close([m.to(device) for m in masters(ours)], expected)


@pytest.mark.parametrize("scaling", SCALINGS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_weights_are_the_cast_masters(device, scaling, dtype):
    params = parameters(device, dtype)
    own = fp8d.Float8Tensor.quantize(params[2], "e5m2", scaling, heuristic="performance")
    params.append(torch.nn.Parameter(own))
    optimizer = AdamW([{"params": params[:2] + params[3:]}], lr=0.1, scaling=scaling)
    optimizer.add_param_group({"params": params[2], "format": None})
    train(optimizer, params, [1, 2])
    client, state = fp8d.default_client(params[0].device), optimizer.state
    for param, format in ((params[0], "e4m3fn"), (params[4], "e5m2")):
        q = client.quantize(state[param]["master"], format, scaling)
        assert bits(optimizer.quantized(param).data) == bits(q.data)
        assert torch.equal(param, client.dequantize(q, dtype))
    assert bits(params[4].transposed().data) == bits(params[4].data.mT)
    for param in params[1:4]:
        assert torch.equal(param, state[param]["master"].to(dtype))


def test_a_step_is_one_batch():
    params, client = parameters("cpu"), fp8d.connect()
    optimizer = AdamW(params, max_norm=1, client=client)
    train(optimizer, params, [1])
    first, second = (client.status()["batches"] for _ in range(2))
    train(optimizer, params, [2])
    assert client.status()["batches"] - second == second - first + 1


@pytest.mark.parametrize("steps_before", [0, 2])
def test_overflow_skips_the_step(device, steps_before):
    params, twins = parameters(device), parameters(device)
    optimizer, unbroken = AdamW(params), AdamW(twins)
    train(optimizer, params, range(steps_before))
    before = list(map(bits, params))
    give_gradients(params, 9)
    params[2].grad[1, 1, 1] = torch.inf
    optimizer.step()
    assert optimizer.skipped
    assert list(map(bits, params)) == before
    train(optimizer, params, [5])
    train(unbroken, twins, [*range(steps_before), 5])
    assert not optimizer.skipped
    assert list(map(bits, params)) == list(map(bits, twins))


def test_grad_scaler(device):
    params, twins = parameters(device), parameters(device)
    optimizer, plain = AdamW(params, max_norm=1), AdamW(twins, max_norm=1)
    scaler = torch.amp.GradScaler(device, init_scale=256)
    for factor in (1, torch.inf, 2):
        optimizer.zero_grad()
        scaler.scale(sum(param.square().sum() for param in params) * factor).backward()
        scaler.step(optimizer)
        scaler.update()
        if factor != torch.inf:
            plain.zero_grad()
            plain.step(lambda k=factor: (sum(p.square().sum() for p in twins) * k).backward())
    assert scaler.get_scale() == 128
    assert list(map(bits, params)) == list(map(bits, twins))


@pytest.mark.parametrize("resident", [False, True])
def test_a_resumed_run_equals_an_unbroken_one(client, device, resident, tmp_path):
    params, fresh = parameters(device, torch.bfloat16), parameters(device, torch.bfloat16)
    optimizer = AdamW(params, lr=0.1, scaling="row", client=client, resident=resident)
    train(optimizer, params, [1, 2])
    torch.save(optimizer.state_dict(), tmp_path / "state.pt")
    resumed = AdamW(fresh, client=client, resident=not resident)
    resumed.load_state_dict(torch.load(tmp_path / "state.pt"))
    assert list(map(bits, fresh)) == list(map(bits, params))
    train(optimizer, params, [3, 4])
    train(resumed, fresh, [3, 4])
    assert list(map(bits, masters(resumed))) == list(map(bits, masters(optimizer)))
    assert list(map(bits, fresh)) == list(map(bits, params))


def test_takes_over_from_pytorch():
    expected = parameters("cpu")
    theirs = torch.optim.AdamW(expected, lr=0.1)
    train(theirs, expected, [1, 2])
    params = copy.deepcopy(expected)
    ours = AdamW(params)
    ours.load_state_dict(theirs.state_dict())
    train(theirs, expected, [3])
    train(ours, params, [3])
    torch.testing.assert_close(masters(ours), expected)


def test_resident_state_goes_with_the_optimizer(own_daemon):
    params, client = parameters("cpu"), fp8d.connect(own_daemon.local)
    optimizer = AdamW(params, client=client, resident=True)
    train(optimizer, params, [1])
    assert client.status()["resident"]["bytes"] >= 12 * sum(p.numel() for p in params)
    del optimizer
    gc.collect()
    assert client.status()["resident"]["tensors"] == 0


def test_a_wrong_state_is_refused_and_changes_nothing():
    params = parameters("cpu")
    optimizer = AdamW(params)
    train(optimizer, params, [1])
    before, wrong = list(map(bits, masters(optimizer))), copy.deepcopy(optimizer.state_dict())
    wrong["state"][2] = wrong["state"][0]
    with pytest.raises(ValueError, match="the saved state has 9100 elements"):
        optimizer.load_state_dict(wrong)
    assert list(map(bits, masters(optimizer))) == before


@pytest.mark.parametrize(
    "option",
    [{"lr": -1}, {"betas": (0.9, 1)}, {"format": "bf16"}, {"scaling": "x"}, {"max_norm": -1}],
)
def test_bad_options_are_refused(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        AdamW(parameters("cpu"), **option)
