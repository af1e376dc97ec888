"""A Float8Tensor stands for its values: as `.data`, in modules, and under every kind of write."""

import pytest

import fp8d
from support import SCALINGS

torch = pytest.importorskip("torch")

from float8_support import assert_holds_cast, float8_linear, held, random_float8  # noqa: E402

Float8Tensor = fp8d.Float8Tensor


def test_data_reads_the_values(device):
    weight = float8_linear(device=device).weight
    values = weight.dequantize()
    assert torch.equal(torch.zeros_like(values).copy_(weight.data), values)
    assert torch.equal(weight.data.double(), values.double())
    assert not weight.data.requires_grad and not isinstance(weight.data, torch.nn.Parameter)
    assert weight.codes.dtype == torch.float8_e4m3fn


def test_data_writes_the_values_unseen_by_autograd(device):
    weight = float8_linear(device=device, heuristic="performance").weight
    new, version = torch.rand(8, 64, device=device), weight._version
    weight.data.copy_(new)
    assert_holds_cast(weight, new)
    tripled = weight.dequantize() * 3
    weight.data.mul_(3)
    assert_holds_cast(weight, tripled)
    assert weight._version == version


@pytest.mark.parametrize("scaling", SCALINGS)
def test_assigning_plain_data_quantizes_it(device, scaling):
    weight = float8_linear(scaling, device=device, heuristic="performance").weight
    old, before = weight.data, held(weight)
    new = torch.rand(40, 3, device=device, dtype=torch.bfloat16).T
    weight.data = new
    assert_holds_cast(weight, new)
    assert (weight.dtype, weight.heuristic, weight.scaling) == (new.dtype, "performance", scaling)
    assert weight.requires_grad and isinstance(weight, torch.nn.Parameter)
    assert held(old) == before
    weight.data = old
    assert held(weight) == before
    old.zero_()
    assert weight.count_nonzero() == 0


def test_data_that_cannot_be_assigned():
    weight, plain = float8_linear().weight, torch.nn.Parameter(torch.ones(8, 64))
    before = held(weight)
    for wrong in (torch.ones(8, 64, dtype=torch.int32), 1.0):
        with pytest.raises(TypeError, match="stands for float32"):
            weight.data = wrong
    with pytest.raises(TypeError, match="replace the parameter"):
        plain.data = weight
    assert held(weight) == before and plain.sum() == 8 * 64


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_a_module_changes_dtype_and_keeps_its_codes(device, dtype):
    layer = float8_linear(device=device)
    weight, before, values = layer.weight, held(layer.weight), layer.weight.dequantize()
    layer(torch.ones(64, device=device)).sum().backward()
    layer.to(dtype)
    assert layer.weight is weight and weight.dtype == weight.grad.dtype == dtype
    assert torch.equal(weight, values.to(dtype)) and held(weight) == before
    assert layer(torch.ones(64, device=device, dtype=dtype)).dtype == dtype
    assert torch.equal(layer.float().weight, values)


@pytest.mark.parametrize("move", ["cpu", "share_memory", "float"])
def test_a_module_keeps_hooks_attributes_and_graphs(move):
    layer, seen = float8_linear(), []
    layer.weight.note = "decays"
    layer.weight.register_hook(seen.append)
    pending = layer(torch.ones(64)).sum()
    getattr(layer, move)()
    pending.backward()
    layer(torch.ones(64)).sum().backward()
    assert len(seen) == 2 and layer.weight.note == "decays"


@pytest.mark.parametrize("by_way_of", ["nothing", "to", "to_empty"])
def test_to_empty_keeps_the_rule(device, by_way_of):
    layer, source = float8_linear("block"), float8_linear("block", seed=1)
    if by_way_of != "nothing":
        assert getattr(layer, by_way_of)(device="meta").weight.codes.is_meta
    layer.to_empty(device=device)
    row = torch.zeros(8, 64, device=device)
    layer.weight.data[2] = row[2] = 1e-3
    assert_holds_cast(layer.weight, row)
    layer.load_state_dict(source.state_dict())
    assert held(layer.weight) == held(source.weight) and layer.weight.requires_grad


def test_quantizing_on_the_meta_device():
    weight = Float8Tensor.quantize(torch.empty(8, 64, device="meta"), scaling="row")
    assert weight.scale_inv.shape == (8, 1) and (weight @ weight.T).shape == (8, 8)


def test_new_tensors_like_it_are_plain():
    t = random_float8()
    for new in (torch.empty_like(t), torch.zeros_like(t), t.new_empty(t.shape), t.new_empty(3)):
        assert type(new) is torch.Tensor


def test_memory_formats_are_honoured():
    t = Float8Tensor.quantize(torch.randn(2, 3, 4, 5))
    last = t.contiguous(memory_format=torch.channels_last)
    assert last.is_contiguous(memory_format=torch.channels_last) and torch.equal(last, t)
    assert t.mT.clone().stride() == t.mT.stride()


def test_inference_mode_takes_a_tensor_from_outside(device):
    layer, x = float8_linear(device=device), torch.randn(3, 64, device=device)
    values, wanted = layer.weight.dequantize(), layer(x)
    with torch.inference_mode():
        assert torch.equal(layer(x), wanted)
        assert torch.equal(layer.weight.T[3], values.T[3])
        assert torch.equal(layer.state_dict()["weight"].reshape(-1), values.reshape(-1))
        layer.weight.data.neg_()
    assert_holds_cast(layer.weight, -values)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("norm", [torch.nn.BatchNorm1d, torch.nn.InstanceNorm1d])
def test_running_statistics_are_written(mode, norm):
    ours, plain = (norm(4, track_running_stats=True) for _ in range(2))
    ours.running_mean = Float8Tensor.quantize(ours.running_mean)
    x = torch.randn(6, 4, 5) + 3
    with mode():
        assert torch.equal(ours(x), plain(x))
        torch.testing.assert_close(ours.running_mean + 0, plain.running_mean, rtol=0.07, atol=0)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_evaluation_leaves_running_statistics_alone(mode):
    norm = torch.nn.BatchNorm1d(4).eval()
    norm.running_mean = Float8Tensor.quantize(torch.rand(4))
    version = norm.running_mean.codes._version
    with mode():
        norm(torch.randn(6, 4))
    assert norm.running_mean.codes._version == version


def test_a_write_to_several_views_at_once():
    t = random_float8()
    values, version = t.dequantize(), t._version
    for each in (t, values):
        torch._foreach_add_([each[0], each[5]], 2.0)
    assert_holds_cast(t, values)
    assert t._version > version


@pytest.mark.parametrize(
    "call",
    [
        lambda t: t.view(torch.int32),
        lambda t: torch.view_as_complex(t.view(-1, 2)),
        torch._neg_view,
        lambda t: t.t_(),
        lambda t: t.resize_(3),
        lambda t: torch.empty(0).set_(t),
    ],
)
def test_what_needs_the_values_in_memory_raises(call):
    with pytest.raises(TypeError, match="a Float8Tensor has no"):
        call(random_float8())


def test_a_scalar_formats_as_a_number():
    assert f"{Float8Tensor.quantize(torch.tensor(1.5), pow2=True):.2f}" == "1.50"


def test_mx_scaling_refuses_an_epsilon():
    with pytest.raises(ValueError, match="epsilon has no effect"):
        random_float8("mx", epsilon=1e-3)
