"""Float8Tensor under torch.compile and torch.export."""

import io

import pytest

import fp8d

torch = pytest.importorskip("torch")

from float8_support import assert_holds_cast, float8_linear, random_float8  # noqa: E402

Float8Tensor = fp8d.Float8Tensor


def compiled(function, backend="aot_eager", **options):
    torch.compiler.reset()
    return torch.compile(function, backend=backend, **{"fullgraph": True} | options)


@pytest.mark.parametrize(
    ("scaling", "backend", "dynamic"),
    [("tensor", "aot_eager", False), ("row", "aot_eager", True), ("mx", "inductor", False)],
)
def test_a_compiled_module_trains(device, scaling, backend, dynamic):
    eager, layer = (float8_linear(scaling, device=device) for _ in range(2))
    forward = compiled(layer, backend, dynamic=dynamic)
    for rows in (3, 5):  # the second round must see the weight that the first has written
        x = torch.randn(rows, 64, device=device, requires_grad=True)
        results = []
        for call, weight in ((forward, layer.weight), (eager, eager.weight)):
            y = call(x)
            results.append((y, torch.autograd.grad(y.square().sum(), [x, weight])))
            weight.data.neg_()
        torch.testing.assert_close(*results, rtol=1e-4, atol=1e-3)


READS = {
    "dequantize": lambda t: t.dequantize() * 2,
    "dequantize to a dtype": lambda t: t.dequantize(torch.float32) * 2,
    "data": lambda t: t.data * 2,
    "view": lambda t: t[2:].T * 2,
    "quantize": lambda t: Float8Tensor.quantize(t * 3, "e5m2", "column") * 2,
}


@pytest.mark.parametrize("read", READS)
def test_members_in_a_graph(read):
    t = random_float8(dtype=torch.bfloat16).requires_grad_()
    got, wanted = compiled(READS[read])(t), READS[read](t)
    torch.testing.assert_close(got, wanted, rtol=0, atol=0)
    if wanted.requires_grad:
        assert torch.equal(*(torch.autograd.grad(y.sum(), t)[0] for y in (got, wanted)))


def test_one_function_takes_other_views_and_rules():
    t, add = random_float8(), compiled(lambda a, b: a + b)
    for a in (t[1], t[2], t[3].detach(), t.detach(), random_float8("mx")):
        assert torch.equal(add(a, t), a + t)


@pytest.mark.parametrize("write", [lambda t: t.add_(1), lambda t: t[1].mul_(9)])
@pytest.mark.parametrize(("scaling", "backend"), [("row", "aot_eager"), ("mx", "inductor")])
def test_a_write_in_a_graph(write, scaling, backend):
    t = random_float8(scaling, heuristic="performance")
    values = t.dequantize()
    compiled(lambda t: write(t).sum(), backend)(t)
    write(values)
    assert_holds_cast(t, values)


def test_a_graph_returns_a_new_one():
    x = torch.randn(8, 64)
    t = compiled(lambda x: Float8Tensor.quantize(x * 2, "e5m2", "mx", heuristic="performance"))(x)
    assert t.scale_inv.dtype == torch.float8_e8m0fnu
    assert_holds_cast(t, x * 2)


@pytest.mark.parametrize("alias", [torch.detach, lambda t: t[1]])
def test_a_write_is_never_missed_by_an_alias(alias):
    """The compiler cannot follow a write from one argument to another, if they are subclasses."""
    t, function = random_float8(), compiled(lambda a, b: (a.neg_(), b + 0)[1])
    function(t, alias(random_float8()))
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed):
        function(t, alias(t))


@pytest.mark.parametrize(
    "function",
    [
        lambda t: (t.add_(2), t.codes.float() * t.scale_inv)[1],
        lambda t: (t.scale_inv.mul_(2), t + 0)[1],
    ],
)
def test_codes_and_scales_stay_in_step_with_the_values(function):
    got = compiled(function, fullgraph=False)(random_float8())
    assert torch.equal(got, function(random_float8()))
    with pytest.raises(torch._dynamo.exc.Unsupported, match="outside of a function"):
        compiled(function)(random_float8())


def test_a_view_crosses_a_graph_break():
    def function(t, x):
        swapped = t.T
        torch._dynamo.graph_break()
        return x @ swapped

    t, x = random_float8().requires_grad_(), torch.randn(3, 64)
    assert torch.equal(compiled(function, fullgraph=False)(t, x), x @ t.T)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_is_saved_with_its_codes(strict):
    layer, x, file = float8_linear(), torch.randn(3, 64), io.BytesIO()
    torch.export.save(torch.export.export(layer, (x,), strict=strict), file)
    file.seek(0)
    program = torch.export.load(file)
    assert isinstance(program.state_dict["weight"], Float8Tensor)
    assert torch.equal(program.module()(x + 1), layer(x + 1))


@pytest.mark.parametrize("fullgraph", [False, True])
def test_an_assignment_to_data_is_not_lost(fullgraph):
    def double(t):
        t.data = t * 2
        return t + 0

    t = random_float8()
    wanted = double(t.clone())
    try:
        got = compiled(double, fullgraph=fullgraph)(t)
    except RuntimeError as refusal:
        assert "Float8Tensor" in str(refusal)
    else:
        assert torch.equal(got, wanted) and torch.equal(t, wanted)
