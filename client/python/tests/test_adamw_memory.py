"""The optimizer's smaller state, delayed scaling, offloading and main_grad, on one rank."""

import copy

import pytest

import fp8d
from support import bits

torch = pytest.importorskip("torch")
from adamw_support import (  # noqa: E402 - it needs PyTorch
    AdamW,
    check_resume,
    give_gradients,
    masters,
    mixed,
    snapshot,
    train,
    values_of,
    wide,
)

small_moments = pytest.mark.parametrize("moments", ["bf16", "fp8"])


def matrix(dtype=torch.bfloat16, shape=(256, 512)):
    torch.manual_seed(0)
    return [torch.nn.Parameter(torch.randn(shape).to(dtype))]


def moments_of(optimizer, param):
    """In f32, from the stored bytes by PyTorch alone."""
    entry = optimizer.state[param]
    if "exp_avg" in entry:
        return entry["exp_avg"].float(), entry["exp_avg_sq"].float()
    return tuple(
        entry[f"{name}_codes"].view(format).float()
        * torch.exp2(entry[f"{name}_scales"] - 127.0).repeat_interleave(32, -1)
        for name, format in (("exp_avg", torch.float8_e4m3fn), ("exp_avg_sq", torch.float8_e5m2))
    )


@pytest.mark.parametrize(("moments", "size"), [("f32", 10), ("bf16", 6), ("fp8", 4.0625)])
def test_bytes_for_each_bf16_parameter(moments, size):
    params = matrix()
    optimizer = AdamW(params, moments=moments)
    train(optimizer, params, [1])
    for entry in (optimizer.state[params[0]], optimizer.state_dict()["state"][0]):
        held = [value.untyped_storage().nbytes() for name, value in entry.items() if name != "step"]
        assert sum(held) == size * params[0].numel()


def test_remainders_give_the_masters_of_f32_and_differ_only_in_ties():
    params, twins = matrix(shape=(1024, 1024)), matrix(shape=(1024, 1024))
    split, whole = AdamW(params, lr=0.01), AdamW(twins, lr=0.01, remainders=False)
    train(split, params, range(4))
    train(whole, twins, range(4))
    master = whole.state[twins[0]]["master"]
    assert bits(split.master(params[0])) == bits(master) == bits(masters(split)[0])
    low = master.view(torch.int32) & 0x1FFFF
    assert (low == 0x8000).any() and torch.equal(params[0] != twins[0], low == 0x8000)


@pytest.mark.parametrize("value", [0.0, -0.0, torch.inf, -torch.inf])
def test_an_old_remainder_does_not_spoil_a_pruned_or_masked_weight(value):
    params = matrix()
    optimizer = AdamW(params)
    train(optimizer, params, [1])
    params[0].data.fill_(value)
    optimizer.param_groups[0]["lr"] = 0
    train(optimizer, params, [2])
    assert params[0].eq(value).all()


@pytest.mark.parametrize("first", [False, True])
def test_masters_change_form_without_loss(first):
    params, twins = matrix(shape=(16, 64)), matrix(shape=(16, 64))
    changing, steady = AdamW(params, remainders=first), AdamW(twins)
    train(changing, params, [1, 2])
    changing.param_groups[0]["remainders"] = not first
    train(changing, params, [3])
    train(steady, twins, [1, 2, 3])
    assert ("remainder" in changing.state[params[0]]) != first
    assert bits(changing.master(params[0])) == bits(steady.master(twins[0]))


@small_moments
def test_small_moments_are_unbiased_where_nearest_would_stall(moments):
    """A second moment loses a thousandth in each step, far less than its last place."""
    params, twins = matrix(), matrix()
    ours, exact = AdamW(params, moments=moments), AdamW(twins)
    for optimizer, own in ((ours, params), (exact, twins)):
        train(optimizer, own, [1])
        own[0].grad.zero_()
        for _ in range(200):
            optimizer.step()
    for got, wanted in zip(moments_of(ours, params[0]), moments_of(exact, twins[0]), strict=True):
        assert got.abs().sum() / wanted.abs().sum() == pytest.approx(1, abs=0.005)


def test_a_tiny_gradient_beside_a_large_one_takes_no_wild_step():
    params = [torch.nn.Parameter(torch.zeros(64, 32))]
    optimizer = AdamW(params, lr=1, weight_decay=0, moments="fp8")
    for seed in range(100):
        give_gradients(params, seed)
        params[0].grad *= torch.logspace(0, -7, 32)
        before = values_of(params[0])
        optimizer.step()
        assert (params[0] - before).abs().max() < 3


@small_moments
def test_rounding_depends_on_the_seed_and_the_parameter_but_not_on_threads(moments):
    def run(threads, seed):
        params = matrix(shape=(1100, 512)) + matrix(shape=(1100, 512))
        optimizer = AdamW(params, moments=moments, seed=seed, client=fp8d.connect(threads=threads))
        give_gradients(params, 1)
        params[1].grad = params[0].grad
        optimizer.step()
        return [bits(moments_of(optimizer, param)[0]) for param in params]

    first, second = run(1, 0)
    assert [first, second] == run(3, 0) and first != second and first not in run(1, 1)


@pytest.mark.parametrize("after", ["f32", "bf16", "fp8"])
@pytest.mark.parametrize("before", ["f32", "bf16", "fp8"])
def test_moments_carry_over_to_another_kind(before, after):
    params, twins = matrix(), matrix()
    optimizer, exact = AdamW(params, moments=before), AdamW(twins)
    train(optimizer, params, range(3))
    optimizer.param_groups[0]["moments"] = after
    train(optimizer, params, [3])
    train(exact, twins, range(4))
    assert len(optimizer.state[params[0]]) == (6 if after == "fp8" else 4)
    for got, wanted in zip(
        moments_of(optimizer, params[0]), moments_of(exact, twins[0]), strict=True
    ):
        assert (got - wanted).norm() < 0.15 * wanted.norm()


VARIANTS = [
    {"moments": "bf16"},
    {"moments": "fp8", "seed": 5},
    {"scaling": "tensor", "amax_history": 3, "margin": 1},
]


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_each_variant_resumes_bit_for_bit(client, device, variant, resident):
    options = {"client": client, "resident": resident, "max_norm": 1, "make": wide}
    check_resume(False, device, loading={"resident": not resident}, **options, **variant)


@pytest.mark.parametrize("how", [{"offload": True}, {"capturable": True}], ids=str)
@pytest.mark.parametrize("variant", [{}, *VARIANTS], ids=str)
def test_offloading_and_capturable_change_no_bit(device, variant, how, monkeypatch):
    monkeypatch.setattr("fp8d.optim._offload.BATCH_ELEMENTS", 3000)

    def run(**options):
        params, optimizer = wide(device, **variant, **options)
        train(optimizer, params, [1, 2])
        give_gradients(params, 3, torch.nan)
        optimizer.step()
        assert optimizer.skipped
        give_gradients(params, 4, 8.0)
        optimizer.step(inv_scale=torch.tensor(0.125, device=device))
        homes = {
            value.device.type for entry in optimizer.state.values() for value in entry.values()
        }
        assert homes == {"cpu" if options.get("offload") else device}
        return snapshot(optimizer)

    assert run(**how) == run()


@pytest.mark.parametrize("float8", [False, True])
def test_delayed_scaling_casts_by_earlier_amaxes(float8):
    (param,) = matrix(torch.float32)
    if float8:
        param = torch.nn.Parameter(fp8d.Float8Tensor.quantize(param))
    optimizer = AdamW([param], lr=0.1, weight_decay=2, format="e4m3fn", amax_history=3, margin=1)
    amaxes = [values_of(param).abs().max()]
    for seed in range(6):
        train(optimizer, [param], [seed])
        scale, master = torch.tensor(224.0) / max(amaxes[-3:]), optimizer.master(param)
        wanted = fp8d.default_client().quantize(master, "e4m3fn", scale=scale)
        assert torch.equal(param, fp8d.default_client().dequantize(wanted))
        amaxes.append(master.abs().max())
    assert amaxes[-1] < 0.5 * amaxes[0]


def test_a_delayed_float8_weight_that_was_saved_as_values_resumes_exactly():
    def build():
        params = [torch.nn.Parameter(fp8d.Float8Tensor.quantize(matrix()[0]))]
        return params, AdamW(params, lr=0.01, amax_history=2, margin=1)

    (params, optimizer), (fresh, resumed) = build(), build()
    train(optimizer, params, [1, 2])
    fresh[0].data.copy_(params[0].data.dequantize())
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    train(optimizer, params, [3])
    train(resumed, fresh, [3])
    assert snapshot(resumed) == snapshot(optimizer)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("margin", [0, 1, 2])
@pytest.mark.parametrize("capturable", [False, True])
def test_a_write_to_a_delayed_float8_weight_replaces_only_the_masters_that_it_changes(
    dtype, margin, capturable
):
    found = []
    for writes in (False, True):
        param = torch.nn.Parameter(fp8d.Float8Tensor.quantize(matrix()[0].detach().to(dtype)))
        optimizer = AdamW([param], lr=1e-4, amax_history=4, margin=margin, capturable=capturable)
        for seed in range(5):
            train(optimizer, [param], [seed])
            if writes:
                param.data.clamp_(-1000, 1000)
        found.append(optimizer.master(param))
    assert torch.equal(*found)
    least = divmod(int(found[0].abs().argmin()), param.shape[1])
    param.data[least] = 0.25 * found[0].abs().max()
    train(optimizer, [param], [5])
    moved = (optimizer.master(param) - found[0]).abs() > 1e-3
    assert moved.nonzero().tolist() == [list(least)]


@pytest.mark.parametrize("unscales", [False, True])
def test_a_grad_scaler_is_refused_with_a_main_grad(unscales):
    param = torch.nn.Parameter(torch.ones(4))
    optimizer, scaler = AdamW([param]), torch.amp.GradScaler("cpu")
    scaler.scale(param.sum()).backward()
    param.main_grad = param.grad.clone()
    if unscales:
        scaler.unscale_(optimizer)
    with pytest.raises(RuntimeError, match="neither unscales nor checks a main_grad"):
        scaler.step(optimizer)
    assert param.eq(1).all()


def test_main_grad_is_read_in_place_of_grad():
    (params, optimizer), (twins, usual) = mixed(max_norm=1), mixed(max_norm=1)
    give_gradients(params, 1)
    for index, param in enumerate(params):
        param.main_grad = param.grad.float()
        param.grad = torch.full_like(param.grad, torch.nan) if index % 2 else None
    optimizer.step()
    train(usual, twins, [1])
    assert snapshot(optimizer) == snapshot(usual)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"moments": "fp16"}, "moments is 'fp16'"),
        ({"seed": 0.5}, "seed is 0.5"),
        ({"margin": 1}, "give amax_history too"),
        ({"format": "e4m3fn", "scaling": "row", "amax_history": 4}, "needs tensor scaling"),
        ({"offload": True, "capturable": True}, "neither capturable"),
    ],
)
def test_options_that_cannot_work_are_refused(options, words):
    params = matrix()
    with pytest.raises(ValueError, match=words):
        train(AdamW(params, **options), params, [1])
