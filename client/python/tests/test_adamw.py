"""The steps of fp8d.optim.AdamW on one rank. tests/interop/test_training.py has several."""

import pytest

import fp8d
from support import SCALINGS, bits

torch = pytest.importorskip("torch")
from adamw_support import (  # noqa: E402 - it needs PyTorch
    EDITS,
    AdamW,
    changed_options,
    check_edit,
    give_gradients,
    masters,
    mixed,
    parameters,
    snapshot,
    train,
    values_of,
)


@pytest.mark.parametrize("resident", [False, True])
def test_follows_pytorch_with_groups_a_scheduler_and_clipping(client, device, resident):
    def build(kind, **options):
        params = parameters(device)
        second = {"params": params[2:], "weight_decay": 0, "lr": 0.1, "maximize": True}
        groups = [{"params": params[:2]}, second]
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
        ours.step(inv_scale=1 / 1024 if seed % 2 else torch.tensor(1 / 1024, device=device))
        norm = torch.nn.utils.clip_grad_norm_(expected, 50)
        theirs.step()
        torch.testing.assert_close(ours.grad_norm, norm)
        assert torch.equal(params[0].grad, untouched)
        our_schedule.step()
        their_schedule.step()
    torch.testing.assert_close(params, expected)
    assert all(entry.keys() == {"step", "exp_avg", "exp_avg_sq"} for entry in ours.state.values())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_parameters_follow_pytorch_in_f32(device, dtype):
    params = parameters(device, dtype)
    expected = [torch.nn.Parameter(values_of(param)) for param in params]
    ours, theirs = AdamW(params, lr=1e-4), torch.optim.AdamW(expected, lr=1e-4)
    for seed in range(5):
        train(ours, params, [seed])
        for twin, param in zip(expected, params, strict=True):
            twin.grad = values_of(param.grad)
        theirs.step()
    torch.testing.assert_close(masters(ours), expected, rtol=1e-6, atol=1e-7)
    assert list(map(bits, params)) == [bits(master.to(dtype)) for master in masters(ours)]


@pytest.mark.parametrize("scaling", SCALINGS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("heuristics", [["performance"], ["performance", "memory"]])
def test_weights_are_the_cast_masters(device, scaling, dtype, heuristics):
    params = parameters(device, dtype)
    for heuristic in heuristics:
        own = fp8d.Float8Tensor.quantize(params[2], "e5m2", scaling, heuristic=heuristic)
        params.append(torch.nn.Parameter(own))
    optimizer = AdamW(params[:2] + params[3:], lr=0.1, format="e4m3fn", scaling=scaling)
    optimizer.add_param_group({"params": params[2], "format": None})
    train(optimizer, params, [1, 2])
    client, state = fp8d.default_client(params[0].device), optimizer.state
    for param, format in ((params[0], "e4m3fn"), *((param, "e5m2") for param in params[4:])):
        q = client.quantize(state[param]["master"], format, scaling)
        assert bits(optimizer.quantized(param).data) == bits(q.data)
        assert torch.equal(param, client.dequantize(q, dtype))
    assert bits(params[4].transposed().data) == bits(optimizer.quantized(params[4]).data.mT)
    for param in params[1:4]:
        assert torch.equal(param, optimizer.master(param).to(dtype))
        with pytest.raises(ValueError, match=r"parameter \d of group \d .* has no FP8 codes"):
            optimizer.quantized(param)


@pytest.mark.parametrize("steps_before", [0, 2])
def test_a_step_at_lr_0_changes_no_parameter(device, steps_before):
    params, optimizer = mixed(device)
    train(optimizer, params, range(steps_before))
    before = snapshot(optimizer)[0]
    for group in optimizer.param_groups:
        group["lr"] = 0.0
    train(optimizer, params, [5])
    assert snapshot(optimizer)[0] == before
    for param in params:
        assert optimizer.state[param]["step"] == steps_before + 1
        assert optimizer.state[param]["exp_avg"].any()


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_survives_the_next_step(client, device, edit, resident):
    check_edit(edit, device, client=client, resident=resident)


@pytest.mark.parametrize("options", [{"remainders": False}, {"offload": True}], ids=str)
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_survives_whole_masters_and_offloading(device, edit, options):
    check_edit(edit, device, **options)


def test_a_swap_and_its_return_lose_no_bits(device):
    """As when averaged weights stand in for an evaluation."""
    (params, optimizer), (twins, unbroken) = mixed(device), mixed(device)
    train(optimizer, params, [1, 2])
    for param in params:
        kept = param.detach().clone()
        param.data.copy_(param * 3)
        param.data.copy_(kept)
    train(optimizer, params, [3])
    train(unbroken, twins, [1, 2, 3])
    assert snapshot(optimizer) == snapshot(unbroken)


def test_changed_options_take_effect(client, device):
    assert changed_options(device, client=client, resident=True) == changed_options(device)


def test_a_step_is_one_batch():
    client = fp8d.connect()
    params, optimizer = mixed(max_norm=1, client=client)
    train(optimizer, params, [1])
    first, second = (client.status()["batches"] for _ in range(2))
    train(optimizer, params, [2])
    assert client.status()["batches"] - second == second - first + 1


def test_a_step_makes_an_earlier_backward_pass_fail():
    params, optimizer = mixed()
    losses = [(param * param).sum() for param in params]
    train(optimizer, params, [1])
    for loss in losses:
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


@pytest.mark.parametrize("resident", [False, True])
def test_steps_in_inference_mode_and_under_compile(resident):
    (params, optimizer), (twins, plain) = mixed(resident=resident), mixed()
    give_gradients(params, 1)
    with torch.inference_mode():
        optimizer.step()
    give_gradients(params, 2)
    torch.compile(optimizer.step, backend="eager")()
    train(plain, twins, [1, 2])
    assert snapshot(optimizer) == snapshot(plain)


@pytest.mark.parametrize("steps_before", [0, 2])
def test_overflow_skips_the_step(device, steps_before):
    (params, optimizer), (twins, unbroken) = mixed(device), mixed(device)
    train(optimizer, params, range(steps_before))
    before = snapshot(optimizer)[0]
    give_gradients(params, 9)
    params[2].grad[1, 1] = torch.inf
    optimizer.step()
    assert optimizer.skipped
    assert snapshot(optimizer)[0] == before
    train(optimizer, params, [5])
    train(unbroken, twins, [*range(steps_before), 5])
    assert not optimizer.skipped
    assert snapshot(optimizer) == snapshot(unbroken)


def test_a_long_run_of_skips_raises_unless_there_is_a_loss_scale():
    model = torch.nn.Linear(4, 4)
    optimizer = AdamW(model.named_parameters())

    def skip(times, **scale):
        model.bias.grad[0] = torch.nan
        for _ in range(times):
            optimizer.step(**scale)
            assert optimizer.skipped

    for seed in range(2):  # a good step starts the count again
        train(optimizer, model.parameters(), [seed])
        skip(19)
    with pytest.raises(FloatingPointError, match=r"20 steps in a row .* gradient of bias"):
        skip(1)
    skip(50, inv_scale=0.5)


@pytest.mark.parametrize("maximize", [False, True])
@pytest.mark.parametrize("unscale_first", [False, True])
def test_grad_scaler(device, maximize, unscale_first):
    params, twins = parameters(device), parameters(device)
    optimizer, plain = (AdamW(each, max_norm=1, maximize=maximize) for each in (params, twins))
    scaler = torch.amp.GradScaler(device, init_scale=2.0**30)
    for factor in (1, *[torch.inf] * 25, 2):
        optimizer.zero_grad()
        scaler.scale(sum(param.square().sum() for param in params) * factor).backward()
        if unscale_first:
            scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
        if factor != torch.inf:
            plain.zero_grad()
            plain.step(lambda k=factor: (sum(p.square().sum() for p in twins) * k).backward())
    assert scaler.get_scale() == 32
    assert list(map(bits, params)) == list(map(bits, twins))


@pytest.mark.parametrize("format", [None, "e4m3fn"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_strided_and_empty_parameters(device, dtype, format):
    def run(arrange):
        torch.manual_seed(0)
        shapes = [(8, 3, 5, 5), (6, 9), (4, 4), (0, 3)]
        values = arrange(*(torch.randn(shape).to(device, dtype) for shape in shapes))
        params = [torch.nn.Parameter(value) for value in values]
        optimizer = AdamW(params, lr=0.1, format=format)
        train(optimizer, params, [1, 2])
        assert [param.stride() for param in params] == [value.stride() for value in values]
        assert optimizer.state[params[3]]["step"] == 2
        return snapshot(optimizer)

    def strided(conv, matrix, square, empty):
        last = conv.contiguous(memory_format=torch.channels_last)
        return last, matrix.T.contiguous().T, square.repeat_interleave(2, 1)[:, ::2], empty

    assert run(strided) == run(lambda *values: values)


def test_a_parameter_in_two_modules_takes_one_step():
    def run(kind):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Embedding(9, 4), torch.nn.Linear(4, 9))
        model[1].weight = model[0].weight
        model(torch.arange(9)).square().sum().backward()
        kind(model.parameters(), lr=0.1).step()
        return model[1].weight

    torch.testing.assert_close(run(AdamW), run(torch.optim.AdamW))


def _sparse_gradient(param):
    param.grad = param.grad.to_sparse()


def _recast(dtype):
    def change(param):
        param.grad, param.data = None, param.data.to(dtype)
        param.grad = torch.ones_like(param)

    return change


@pytest.mark.parametrize("steps_before", [0, 1])
@pytest.mark.parametrize(
    ("spoil", "error", "words"),
    [
        (_sparse_gradient, RuntimeError, "does not support sparse gradients"),
        (_recast(torch.float64), TypeError, "is torch.float64"),
        (_recast(torch.complex64), TypeError, "is torch.complex64"),
    ],
)
def test_errors_name_the_parameter(spoil, error, words, steps_before):
    for named in (False, True):
        params = parameters()
        optimizer = AdamW(zip("abcd", params, strict=True) if named else params)
        train(optimizer, params, range(steps_before))
        give_gradients(params, 5)
        spoil(params[2])
        before = list(map(bits, params))
        label = "^c" if named else r"^parameter 2 of group 0 \(shape \[3, 5, 40\]\)"
        with pytest.raises(error, match=f"{label}.* {words}"):
            optimizer.step()
        assert list(map(bits, params)) == before


@pytest.mark.parametrize("steps_before", [0, 1])
def test_two_parameters_in_one_memory_are_refused(steps_before):
    params = [torch.nn.Parameter(torch.ones(4, 4)) for _ in range(2)]
    optimizer = AdamW(zip(("head", "tokens"), params, strict=True))
    train(optimizer, params, range(steps_before))
    params[1].data = params[0].data
    with pytest.raises(ValueError, match="head and tokens share memory"):
        train(optimizer, params, [1])


@pytest.mark.parametrize("keyword", ["foreach", "fused"])
def test_pytorchs_hints_change_nothing(keyword):
    off = dict.fromkeys(["amsgrad", "maximize", "capturable", "differentiable"], False)
    (params, optimizer), (twins, plain) = mixed(**off, **{keyword: True}), mixed()
    train(optimizer, params, [1])
    train(plain, twins, [1])
    assert snapshot(optimizer) == snapshot(plain)


@pytest.mark.parametrize(
    "option",
    [
        {"lr": -1},
        {"betas": (0.9, 1)},
        {"format": "bf16"},
        {"scaling": "x"},
        {"amsgrad": True},
        {"differentiable": True},
    ],
    ids=str,
)
def test_bad_options_are_refused_wherever_they_are_set(option):
    name = next(iter(option))
    with pytest.raises(ValueError, match={"lr": "learning rate", "betas": "beta"}.get(name, name)):
        AdamW(parameters(), **option)
    with pytest.raises(ValueError, match=name):
        AdamW([{"params": parameters(), **option}])
    params, optimizer = mixed()
    train(optimizer, params, [1])
    optimizer.param_groups[0].update(option)
    with pytest.raises(ValueError, match=name.removesuffix("s")):
        optimizer.step()


def test_a_schedule_may_round_to_just_below_0():
    params = parameters()
    optimizer = AdamW(params)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 0.3, 0.0, total_iters=3)
    for seed in range(3):
        train(optimizer, params, [seed])
        schedule.step()
    assert optimizer.param_groups[0]["lr"] < 0
    before = list(map(bits, params))
    optimizer.load_state_dict(optimizer.state_dict())
    optimizer.step()
    assert list(map(bits, params)) == before


def test_a_negative_max_norm_is_refused():
    with pytest.raises(ValueError, match="max_norm"):
        AdamW(parameters(), max_norm=-1)


def test_eps_may_be_0_but_not_max_norm():
    params, expected = parameters(), parameters()
    train(AdamW(params, eps=0), params, [1])
    train(torch.optim.AdamW(expected, eps=0), expected, [1])
    torch.testing.assert_close(params, expected)
    with pytest.raises(ValueError, match="None not to clip"):
        AdamW(params, max_norm=0)


def test_a_group_cannot_have_its_own_max_norm():
    with pytest.raises(ValueError, match="all groups together"):
        AdamW([{"params": parameters(), "max_norm": 1.0}])


@pytest.mark.parametrize("weight_decay", [0, 0.1])
def test_an_infinite_parameter_stays_as_it_is(weight_decay):
    mask = torch.nn.Parameter(torch.tensor([1, -torch.inf, torch.inf]))
    train(AdamW([mask], weight_decay=weight_decay), [mask], [1])
    assert mask[0] != 1 and mask[1:].tolist() == [-torch.inf, torch.inf]
