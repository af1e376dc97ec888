"""What only a GPU shows: stream order, PyTorch's memory, and CUDA graphs. Tests that take `device`
also run on one."""

import gc
from contextlib import contextmanager

import pytest

import fp8d
from support import bits, run_python

torch = pytest.importorskip("torch")

from torch.utils._pytree import tree_leaves  # noqa: E402

import fp8d.ops  # noqa: E402
from adamw_support import AdamW, give_gradients, mixed, snapshot, train  # noqa: E402

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU")
ops = torch.ops.fp8d
HOLD_CYCLES = 1_000_000_000  # about half a second


@contextmanager
def never_waiting():
    """Holds the current stream, and fails if the block waits for it.

    The block must have run before: CUDA may wait to load a kernel, and PyTorch to get memory.
    """
    released = torch.cuda.Event()
    torch.cuda._sleep(HOLD_CYCLES)
    released.record()
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not released.query(), "the host has waited for the stream"


@contextmanager
def side_stream():
    """A stream that starts after the work so far, and that later work follows."""
    before, side = torch.cuda.current_stream(), torch.cuda.Stream()
    side.wait_stream(before)
    with torch.cuda.stream(side):
        yield
    before.wait_stream(side)


def every_call(x):
    """The results of the client, te, Float8Tensor and the operators. None is a host value."""
    client, flag = fp8d.default_client(), x.new_zeros(1, dtype=torch.int32)
    q = client.quantize(x, "e5m2", "block", transpose=True)
    results = [q.data, q.transposed, client.dequantize(q), client.amax(x), client.transpose(x)]
    results += [client.quantize(x.T, scale=2.0).data, client.convert(q, "e4m3fn", "mx").data]
    halved = x.clone()
    fp8d.te.multi_tensor_scale(0, flag, [[halved], [halved]], x.new_full((), 0.5))
    results += [halved, fp8d.te.multi_tensor_l2norm(0, flag, [[x, halved]], True), flag]
    t = fp8d.Float8Tensor.quantize(x, "e4m3fn", "row", heuristic="performance")
    results += [t.mul_(2).dequantize(), t.transposed().data]
    t.data = halved
    total, _ = ops.l2norm([x, halved])
    results += [t.codes, total, ops.cast(x, x.new_ones(())), ops.scale([x], x.new_full((), 3))]
    results += [ops.quantize_transpose(x, "e4m3fn", "mx"), ops.fake_quantize(x), ops.amax(x, "row")]
    return tree_leaves(results)


def assert_same(got, wanted):
    assert list(map(bits, got)) == list(map(bits, wanted))


def small_integers(seed):
    """Their sums are exact in any order."""
    return torch.randint(-8, 9, (130, 200), generator=torch.Generator().manual_seed(seed)).float()


def test_no_call_waits_and_each_follows_its_stream():
    values = small_integers(0)
    source, x = values.cuda(), torch.zeros(values.shape, device="cuda")
    with side_stream():
        every_call(x)
        with never_waiting():
            x.copy_(source)
            got = every_call(x)
    assert_same(got, every_call(values))


def test_a_plan_and_a_recipe_do_not_wait():
    with fp8d.connect() as client, side_stream():
        x, total = torch.zeros(4, 2, device="cuda"), torch.zeros((), device="cuda")
        client.create_recipe("r", 1, history=4)
        plan = client.plan(fp8d.op("l2norm", x=x[:, 0], total=total))

        def work(value):
            x.fill_(value)
            plan.run()
            client.quantize(x, recipe="r")
            client.update_recipe("r")
            return client.quantize(x, recipe="r")

        work(1)
        with never_waiting():
            q = work(7)
        assert (total.item(), q.scale_inv.item()) == (14, 7 / 448)


def test_calls_are_replayed_from_a_graph():
    x, graph = small_integers(0).cuda(), torch.cuda.CUDAGraph()
    with side_stream():
        every_call(x)
    with torch.cuda.graph(graph):
        got = every_call(x)
    for seed in (1, 2):
        x.copy_(small_integers(seed))
        graph.replay()
        assert_same(got, every_call(small_integers(seed)))


def test_the_default_client_serves_every_gpu():
    values, current = small_integers(0), torch.cuda.current_device()
    for index in reversed(range(torch.cuda.device_count())):
        got = every_call(values.to(f"cuda:{index}"))
        assert {each.device.index for each in got} == {index}
        assert_same(got, every_call(values))
    assert torch.cuda.current_device() == current


def test_state_stays_on_the_first_gpu_that_uses_it():
    with fp8d.connect() as client:
        client.create_recipe("r", 1)
        *others, first = (torch.ones(4, device=i) for i in range(torch.cuda.device_count()))
        assert client.dequantize(client.quantize(first, recipe="r")).tolist() == [1] * 4
        for x in others:
            with pytest.raises(fp8d.InvalidError, match="a client for each GPU"):
                client.quantize(x, recipe="r")


def test_pytorch_counts_the_engines_memory():
    def allocations():
        return torch.cuda.memory_stats()["allocation.all.allocated"]

    x, size = torch.ones(4, device="cuda"), 64 << 20
    with fp8d.connect() as client:
        client.create("first", (4,), "f32")
        client.write("first", x)  # which opens the GPU, and brings the state there
        gc.collect()
        before = torch.cuda.memory_allocated()
        client.create("large", (size,), "u8")
        held = torch.cuda.memory_allocated()
        assert held - before > size * 0.9
        count = allocations()
        client.run(fp8d.op("copy", x=x, out=fp8d.Temp(0, (4,))))
        assert allocations() > count
    assert held - torch.cuda.memory_allocated() >= size


LATE_IMPORT = """
import fp8d
client = fp8d.default_client()
import torch
weight = torch.nn.Parameter(fp8d.Float8Tensor.quantize(torch.ones(4, 4)))
weight.grad = torch.ones(4, 4)
fp8d.optim.AdamW([weight], resident=True).step()
assert not torch.cuda.is_initialized() and not torch._C._cuda_hasPrimaryContext(0)
x = torch.ones(4, device="cuda")
before = torch.cuda.memory_allocated()
assert client.l2norm(x) == 2 and torch.cuda.memory_allocated() > before
"""


def test_a_cpu_job_leaves_the_gpu_alone_and_pytorch_may_come_late():
    run_python("-c", LATE_IMPORT)


def test_operators_pass_opcheck_and_compile():
    def round_trip(x):
        return ops.dequantize(*ops.quantize(x, "e4m3fn", "row"), "row", x.dtype)

    x = torch.randn(5, 40, device="cuda")
    torch.library.opcheck(ops.fake_quantize, (x.clone().requires_grad_(), "e4m3fn", "row"))
    compiled = torch.compile(round_trip, backend="aot_eager", fullgraph=True, dynamic=True)
    assert bits(compiled(x)) == bits(round_trip(x.cpu()))


@pytest.mark.parametrize("resident", [False, True])
def test_a_step_does_not_wait(resident):
    def run(guard):
        with fp8d.connect() as client:
            params, optimizer = mixed("cuda", max_norm=1, client=client, resident=resident)
            inv_scale = torch.full((), 0.5, device="cuda")
            train(optimizer, params, [1])
            optimizer.step(inv_scale=inv_scale)
            params[6].data.neg_()
            give_gradients(params, 2)
            with guard():
                optimizer.step()
                params[6].data.neg_()
                optimizer.step(inv_scale=inv_scale)
            assert optimizer.state[params[0]]["step"].is_cuda and not optimizer.skipped
            return snapshot(optimizer)

    assert run(side_stream) == run(never_waiting)


def test_a_long_run_of_skips_raises_once_the_host_knows():
    param = torch.nn.Parameter(torch.ones(4, device="cuda"))
    param.grad, optimizer = torch.full_like(param, torch.nan), AdamW([param])
    for _ in range(20):
        optimizer.step()
        torch.cuda.synchronize()
    with pytest.raises(FloatingPointError, match="21 steps in a row"):
        optimizer.step()


class Training:
    """A model with Float8Tensor weights, and the tensors through which a step gets its inputs."""

    def __init__(self):
        torch.manual_seed(0)
        layers = torch.nn.Linear(64, 128), torch.nn.Linear(128, 32)
        self.model = torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1]).cuda()
        for layer, scaling in zip(layers, ("row", "tensor"), strict=True):
            codes = fp8d.Float8Tensor.quantize(layer.weight.detach(), "e4m3fn", scaling)
            layer.weight = torch.nn.Parameter(codes)
        self.x = torch.randn(16, 64).cuda()
        self.lr, self.scale = (torch.full((), value, device="cuda") for value in (0.01, 1.0))
        self.optimizer = AdamW(self.model.parameters(), self.lr, max_norm=1.0, capturable=True)
        with side_stream():
            for _ in range(3):
                self.step()
        self.optimizer.zero_grad()

    def step(self):
        self.optimizer.zero_grad()
        (self.model(self.x).square().mean() * self.scale).backward()
        self.optimizer.step(inv_scale=self.scale.reciprocal())

    def feed(self, seed, lr, scale):
        torch.manual_seed(seed)
        self.x.copy_(torch.randn(self.x.shape))
        self.lr.fill_(lr)
        self.scale.fill_(scale)


def test_replays_of_a_whole_training_step_equal_eager_steps():
    captured, eager, graph = Training(), Training(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured.step()
    inputs = [(0.01, 1024), (0.02, torch.inf), (0.0, 8), (0.005, 2)]
    for seed, (lr, scale) in enumerate(inputs):
        for run in (captured, eager):
            run.feed(seed, lr, scale)
            run.model[0].weight.data[seed].zero_()
        graph.replay()
        eager.step()
        assert captured.optimizer.skipped == (scale == torch.inf)
        assert snapshot(captured.optimizer) == snapshot(eager.optimizer)
    assert captured.optimizer.state[captured.model[0].weight]["step"] == 6
