"""Float8Tensor."""

import copy
import io

import pytest

import fp8d
from support import SCALINGS, bits

torch = pytest.importorskip("torch")
Float8Tensor = fp8d.Float8Tensor


def parts(tensor):
    codes = tensor.codes if isinstance(tensor, Float8Tensor) else tensor.data
    return bits(codes), bits(tensor.scale_inv)


def assert_transpose_is_current(tensor):
    swapped = tensor.transposed()
    assert swapped.data.is_contiguous()
    assert bits(swapped.data) == bits(tensor.codes.mT)
    assert torch.equal(fp8d.default_client(tensor.device).dequantize(swapped), tensor.mT)


@pytest.mark.parametrize("scaling", SCALINGS)
@pytest.mark.parametrize("heuristic", ["memory", "performance"])
def test_parts_and_updates(device, scaling, heuristic):
    x = torch.randn(130, 70, device=device, dtype=torch.bfloat16)
    client = fp8d.default_client(x.device)
    t = Float8Tensor.quantize(x, "e5m2", scaling, heuristic=heuristic)
    assert (t.dtype, t.codes.dtype, t.shape) == (torch.bfloat16, torch.float8_e5m2, x.shape)
    assert parts(t) == parts(client.quantize(x, "e5m2", scaling))
    kept = t.transposed().data
    assert (kept.data_ptr() == t.transposed().data.data_ptr()) == (heuristic == "performance")
    address, other = t.codes.data_ptr(), torch.randn(130, 70, device=device) * 100
    assert parts(t.quantize_(other)) == parts(client.quantize(other, "e5m2", scaling))
    assert_transpose_is_current(t)
    expected = client.quantize(t.dequantize() + 1, "e5m2", scaling)
    assert t.add_(1) is t
    assert (parts(t), t.codes.data_ptr()) == (parts(expected), address)
    assert_transpose_is_current(t)
    t.copy_(Float8Tensor.quantize(x, "e5m2", scaling))
    assert_transpose_is_current(t)


def test_the_heuristic_can_change():
    t = Float8Tensor.quantize(torch.randn(3, 4), scaling="row")
    for heuristic in ("performance", "memory"):
        t.detach().heuristic = heuristic
        assert t.heuristic == t.clone().heuristic == heuristic
        assert_transpose_is_current(t)
    with pytest.raises(ValueError, match="'memory' or 'performance'"):
        t.heuristic = "fast"


VIEWS = [
    lambda t: t.view(-1),
    lambda t: t.reshape(2, 3, 64),
    lambda t: t.T,
    lambda t: t[1:4, ::2],
    lambda t: t[2],
    lambda t: t.chunk(2)[1],
    lambda t: t[None].expand(2, 6, 64),
    lambda t: t.detach(),
]


@pytest.mark.parametrize("scaling", ["tensor", "row", "mx"])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_views_share_and_clones_do_not(device, scaling, mode):
    with mode():
        t = Float8Tensor.quantize(torch.randn(6, 64, device=device), scaling=scaling)
        views, before = [view(t) for view in VIEWS], t.dequantize()
        copies = [each.clone() for each in views]
        t.mul_(3)
        for view, shared, copied in zip(VIEWS, views, copies, strict=True):
            assert isinstance(shared, Float8Tensor)
            assert bits(shared.codes) == bits(view(t.codes))
            assert torch.equal(shared.dequantize(), view(t.dequantize()))
            assert torch.equal(copied, view(before))
        assert isinstance(copies[-1], Float8Tensor)
        assert torch.equal(t.T.reshape(-1), t.dequantize().T.reshape(-1))


def test_a_write_to_a_view_rescales_the_whole(device):
    t = Float8Tensor.quantize(torch.ones(2, 2, device=device), pow2=True)
    t[0, 1] = 64
    t[1].neg_()
    assert t.tolist() == [[1, 64], [-1, -1]]


def test_a_view_across_tiles_has_no_scales():
    with pytest.raises(ValueError, match="cuts across the tiles"):
        _ = Float8Tensor.quantize(torch.ones(2, 4), scaling="row").T.scale_inv


def test_autograd_passes_through(device):
    x = torch.randn(4, 8, device=device, requires_grad=True)
    upstream = torch.randn(4, 8, device=device).bfloat16()
    Float8Tensor.quantize(x).dequantize(torch.bfloat16).backward(upstream)
    assert torch.equal(x.grad, upstream.float())
    x.grad, t = None, Float8Tensor.quantize(x)
    t.T.square().sum().backward()
    assert torch.equal(x.grad, 2 * t.dequantize())


def layer(device, scaling):
    module = torch.nn.Linear(40, 3, device=device)
    weight = Float8Tensor.quantize(module.weight, scaling=scaling, heuristic="performance")
    module.weight = torch.nn.Parameter(weight)
    return module


def saved_and_loaded(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, **options)


@pytest.mark.parametrize("scaling", SCALINGS)
def test_state_dict_round_trip(device, scaling):
    first, second = layer(device, scaling), layer(device, scaling)
    second.load_state_dict(saved_and_loaded(first.state_dict(), weights_only=True))
    whole = saved_and_loaded(first, weights_only=False)
    for other in (second, whole, copy.deepcopy(first), copy.deepcopy(first).cpu().to(device)):
        assert isinstance(other.weight, torch.nn.Parameter)
        assert other.weight.requires_grad
        assert parts(other.weight) == parts(first.weight)
        assert other.weight.codes.data_ptr() != first.weight.codes.data_ptr()
        assert_transpose_is_current(other.weight.detach())
    plain = torch.nn.Linear(40, 3, device=device)
    plain.load_state_dict(first.state_dict())
    x = torch.randn(5, 40, device=device)
    assert torch.equal(plain(x), first(x))


def test_saved_views_stay_views():
    t = Float8Tensor.quantize(torch.ones(2, 3))
    whole, row = saved_and_loaded([t, t[1]])
    whole.mul_(7)
    assert row.tolist() == [7, 7, 7]


def test_single_elements_take_tensors():
    t = fp8d.Float8Tensor.quantize(torch.tensor([[1.0, 2], [4, 448]]))
    t[0, 0] *= 8
    t[0, 1] = t[1, 0]
    t[1, 0] = torch.tensor(-3.0)
    assert t.tolist() == [[8, 4], [-3, 448]]
