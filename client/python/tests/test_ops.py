"""torch.ops.fp8d: results, gradients, and what the compiler and the exporter make of them."""

import pytest

import fp8d
from support import SCALINGS, bits, run_python

torch = pytest.importorskip("torch")

from torch.utils._pytree import tree_leaves  # noqa: E402

import fp8d.ops  # noqa: E402
from queue_support import no_host_reads  # noqa: E402

ops = torch.ops.fp8d


def all_bits(results):
    return [(leaf.dtype, bits(leaf)) for leaf in tree_leaves(results)]


@pytest.mark.parametrize("scaling", [*SCALINGS, (3, 5)], ids=str)
def test_casts_are_the_clients(device, scaling):
    client, x = fp8d.default_client(), torch.randn(2, 200, 130, device=device).bfloat16().mT
    name = fp8d.ops.spell(scaling)
    q = client.quantize(x, "e5m2", scaling, transpose=True)
    wanted = [q.data, q.scale_inv, q.transposed, q.transposed_scale_inv]
    assert all_bits(ops.quantize(x, "e5m2", name)) == all_bits(wanted[:2])
    assert all_bits(ops.quantize_transpose(x, "e5m2", name)) == all_bits(wanted)
    values = client.dequantize(q)
    assert all_bits(ops.dequantize(q.data, q.scale_inv, name, x.dtype)) == all_bits(values)
    assert all_bits(ops.fake_quantize(x, "e5m2", name)) == all_bits(values)
    assert all_bits(ops.amax(x, name)) == all_bits(client.amax(x, scaling))


@pytest.mark.parametrize("shape", [(), (0,), (300,), (0, 5), (5, 0), (2, 129, 33)], ids=str)
@pytest.mark.parametrize("scaling", [*SCALINGS, (0, 7)], ids=str)
def test_scales_have_the_librarys_shape(scaling, shape):
    _, scale_inv = ops.quantize(torch.ones(shape), "e4m3fn", fp8d.ops.spell(scaling))
    assert scale_inv.shape == fp8d.scale_shape(shape, scaling)


def test_options(device):
    x = torch.tensor([[3.0, -1.5]], device=device)
    assert ops.quantize(x, pow2=True)[1] == 1 / 128
    assert ops.quantize(x, epsilon=448.0)[1] == 1
    data, scale_inv = ops.quantize(x, scaling="mx", mx_bytes=True)
    assert (scale_inv.dtype, scale_inv.tolist()) == (torch.uint8, [[127 - 7]])
    assert torch.equal(ops.dequantize(data, scale_inv, "mx"), x)
    data, scale_inv, amax = ops.cast(x, x.new_full((), 4), "e5m2")
    assert (data.float().tolist(), scale_inv, amax) == ([[12, -6]], 0.25, 3)


def test_lists(device):
    tensors = [torch.tensor([3.0, 0], device=device), torch.tensor([[4.0]], device=device).half()]
    total, each = ops.l2norm(tensors)
    assert (total.tolist(), each.tolist()) == (5, [3, 4])
    doubled = ops.scale(tensors, total.new_full((), 2))
    assert all_bits(doubled) == all_bits([x * 2 for x in tensors])
    ops.scale_(doubled, each)
    assert [x.tolist() for x in doubled] == [[18, 0], [[32]]]


@pytest.mark.parametrize("where", ["cpu", "meta"])
def test_mistakes_are_named(where):
    x = torch.ones(4, device=where)
    with pytest.raises(ValueError, match="the format is 'bf16'"):
        ops.quantize(x, "bf16")
    with pytest.raises(ValueError, match="rows"):
        ops.quantize(x, "e5m2", "rows")


@pytest.mark.parametrize("factor_shape", [(), (3,)], ids=str)
def test_gradients_of_lists_are_pytorchs(factor_shape):
    torch.manual_seed(0)
    tensors = [x.requires_grad_() for x in (torch.randn(3, 4), torch.zeros(2), torch.randn(5))]
    factor = torch.randn(factor_shape, requires_grad=True)

    def gradients(scale, norms):
        total, each = norms(scale(tensors, factor))
        return torch.autograd.grad(total * 3 + each @ torch.arange(1.0, 4), [*tensors, factor])

    def norms(scaled):
        each = torch.stack([x.norm() for x in scaled])
        return each.norm(), each

    wanted = gradients(lambda xs, f: [x * k for x, k in zip(xs, f.expand(3), strict=True)], norms)
    torch.testing.assert_close(gradients(ops.scale, ops.l2norm), wanted)
    with pytest.raises(RuntimeError, match="has no gradient"):
        ops.scale_(tensors, factor)


def test_gradients_pass_straight_through_a_fake_cast_and_stop_at_a_real_one():
    x, grad = torch.randn(3, 40, requires_grad=True), torch.randn(40, 3)
    y = ops.transpose(ops.fake_quantize(x, "e5m2", "row"))
    assert torch.equal(torch.autograd.grad(y, x, grad)[0], grad.T)
    results = (ops.quantize_transpose(x), ops.dequantize(*ops.quantize(x)), ops.amax(x))
    assert not any(leaf.requires_grad for leaf in tree_leaves(results))


def samples(device="cpu"):
    x = torch.randn(5, 40, device=device, requires_grad=True)
    factor, tensors = x.new_full((), 2), [x, x[0].detach().bfloat16()]
    return {
        "quantize": (x, "e5m2", "row"),
        "quantize_transpose": (x.T, "e4m3fn", "block"),
        "cast": (x, factor),
        "dequantize": (*ops.quantize(x, "e4m3fn", "group"), "group", torch.bfloat16),
        "fake_quantize": (x, "e4m3fn", "mx"),
        "transpose": (x,),
        "amax": (x, "column"),
        "l2norm": (tensors,),
        "scale": (tensors, factor),
        "scale_": ([each.detach().clone() for each in tensors], factor),
    }


@pytest.fixture
def opcheck(monkeypatch):
    """To see that inputs stay as they are, PyTorch's check calls allclose, which may lack FP8."""
    allclose = torch.allclose
    monkeypatch.setattr(
        torch, "allclose", lambda a, b, **how: allclose(a.float(), b.float(), **how)
    )
    return torch.library.opcheck


@pytest.mark.parametrize("name", samples())
def test_opcheck(opcheck, name):
    opcheck(getattr(ops, name), samples()[name])


@pytest.mark.parametrize("scaling", ["tensor", "mx"])
def test_opcheck_of_a_round_trip(opcheck, scaling):
    x = torch.randn(5, 40)
    torch.library.opcheck(ops.quantize, (x, "e4m3fn", scaling))
    opcheck(ops.dequantize, (*ops.quantize(x, "e4m3fn", scaling), scaling, x.dtype))


@pytest.mark.parametrize("name", samples())
def test_the_host_reads_no_result(name):
    arguments = samples()[name]
    with no_host_reads():
        getattr(ops, name)(*arguments)


def test_nor_does_it_for_a_float8tensor_or_in_te():
    x, flag = torch.randn(5, 40), torch.zeros(1, dtype=torch.int32)
    with no_host_reads():
        t = fp8d.Float8Tensor.quantize(x, "e5m2", "row", heuristic="performance")
        t.mul_(2).transposed()
        t.data = x
        fp8d.te.multi_tensor_scale(0, flag, [[x], [x]], 2.0)
        fp8d.te.multi_tensor_l2norm(0, flag, [[x]], True)
        fp8d.default_client().amax(x)


class Everything(torch.nn.Module):
    """Calls every operator, and returns FP8 tensors."""

    def __init__(self, scalings, mx_bytes=False):
        super().__init__()
        self.scalings, self.mx_bytes = scalings, mx_bytes

    def forward(self, x):
        total, each = ops.l2norm([x, x * 2])
        (y,) = ops.scale([x], total)
        ops.scale_([y], each[1])
        results = [y, ops.cast(x, total), ops.transpose(x), ops.fake_quantize(x, "e5m2", "mx")]
        for scaling in self.scalings:
            data, scale_inv = ops.quantize(x, "e4m3fn", scaling, mx_bytes=self.mx_bytes)
            results += [data, scale_inv, ops.dequantize(data, scale_inv, scaling, torch.bfloat16)]
            results += ops.quantize_transpose(x, "e5m2", scaling, mx_bytes=self.mx_bytes)
            results.append(ops.amax(x, scaling))
        return tree_leaves(results)


@pytest.mark.parametrize(
    ("backend", "scalings", "mx_bytes"),
    [
        ("aot_eager", SCALINGS, False),
        ("inductor", ["block", "mx"], True),
        ("inductor", ["mx"], False),
    ],
    ids=["aot_eager", "inductor", "inductor with e8m0"],
)
def test_one_compiled_graph_serves_every_shape(backend, scalings, mx_bytes):
    if backend == "inductor" and not mx_bytes and torch.__version__ < "2.8":
        pytest.skip("this PyTorch's inductor fails on any operator that returns e8m0 in a tuple")
    torch.compiler.reset()
    module = Everything(scalings, mx_bytes)
    compiled = torch.compile(module, backend=backend, fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for shape in ((130, 300), (400, 129)):
            x = torch.randn(shape)
            assert all_bits(compiled(x)) == all_bits(module(x))


LOAD = """
import sys, torch, fp8d.ops
from support import bits
program = torch.export.load(sys.argv[1]).module()
torch.manual_seed(0)
print([(leaf.dtype, bits(leaf)) for leaf in program(torch.randn(140, 260))])
"""


@pytest.mark.parametrize("mx_bytes", [True, False], ids=["mx scales as bytes", "as e8m0"])
def test_an_exported_program_loads_in_another_process(mx_bytes, tmp_path):
    from torch._export.serde.serialize import _TORCH_TO_SERIALIZE_DTYPE  # noqa: PLC0415 - slow

    if not mx_bytes and torch.float8_e8m0fnu not in _TORCH_TO_SERIALIZE_DTYPE:
        pytest.skip("this PyTorch's torch.export.save has no e8m0")
    module, free = Everything(SCALINGS, mx_bytes), torch.export.Dim.DYNAMIC
    program = torch.export.export(module, (torch.randn(130, 300),), dynamic_shapes=[(free, free)])
    torch.export.save(program, tmp_path / "program.pt2")
    torch.manual_seed(0)
    wanted = str(all_bits(module(torch.randn(140, 260))))
    is_same = run_python("-c", LOAD, tmp_path / "program.pt2").strip() == wanted
    assert is_same


def test_meta_tensors_do_not_mix_with_real_ones():
    x, meta = torch.ones(1), torch.ones(1, device="meta")
    for call in (ops.scale, ops.scale_, lambda tensors, other: ops.l2norm([*tensors, other])):
        with pytest.raises(ValueError, match="meta device"):
            call([x], meta)


def test_forward_mode_gradients_are_refused():
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(ops.fake_quantize, (torch.ones(4),), (torch.ones(4),))
