"""Plans: they give what `run` gives, whatever becomes of their tensors between runs."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import fp8d
from fp8d import op
from support import bits, run_python

np = pytest.importorskip("numpy")
torch = pytest.importorskip("torch")


def norm_of(x):
    return op("l2norm", x=x, total=float)


def doubling(x):
    return op("scale", x=x, out=x, factor=2)


@pytest.fixture
def compiles(monkeypatch):
    """A list that grows whenever a plan is compiled."""
    seen, compile = [], fp8d.Plan._compile
    monkeypatch.setattr(fp8d.Plan, "_compile", lambda plan: seen.append(compile(plan)))
    return seen


def test_each_run_gives_what_a_call_gives_without_compiling(client, compiles):
    x = [torch.randn(3, 40), torch.nn.Parameter(torch.randn(7, 5))]
    q = [client.quantize(each, scaling="row") for each in x]
    outputs = {"out": [each.data for each in q], "scale_inv": [each.scale_inv for each in q]}
    with client.plan(iter([op("quantize", x=x, tile="row", **outputs), norm_of(x)])) as plan:
        for _ in range(3):
            for each in x:
                each.data.normal_()
            assert plan.run() == client.l2norm(x)
            for each, got in zip(x, q, strict=True):
                wanted = client.quantize(each, scaling="row")
                assert bits(got.data) == bits(wanted.data)
                assert bits(got.scale_inv) == bits(wanted.scale_inv)
    assert len(compiles) == 1


def test_the_float_starts_from_zero_and_reports_come_back(client):
    x = np.float32([9, 1])
    plan = client.plan(op("amax", x=x, amax=float, accumulate=True))
    assert plan.run() == 9
    x[0] = 2
    assert plan.run() == 2
    assert client.plan(op("status")).run().keys() == client.status().keys()


def test_resident_names_are_looked_up_in_each_run(client):
    plan = client.plan(norm_of("planned"))
    with pytest.raises(fp8d.NotFoundError):
        plan.run()
    client.create("planned", (2,), "f32")
    client.write("planned", np.float32([3, 4]))
    assert plan.run() == 5
    client.free("planned")


def test_a_bad_batch_is_refused_when_it_is_planned(client):
    with pytest.raises(fp8d.InvalidError, match="needs max_norm"):
        client.plan(op("clip", x=torch.ones(2), total=float))
    with pytest.raises(fp8d.InvalidError, match="has shape"):
        client.plan(op("copy", x=torch.ones(2), out=torch.ones(3)))
    with pytest.raises(TypeError, match=r"fp8d\.op"):
        client.plan([torch.ones(2)])
    with pytest.raises(TypeError, match="dense tensors"):
        client.plan(norm_of(torch.ones(2).to_sparse()))


CHANGES = {
    "data": lambda t: setattr(t, "data", torch.full_like(t, 5)),
    "set": lambda t: t.set_(torch.full_like(t, 5)),
    "grow": lambda t: t.resize_(64, 64).fill_(1),
    "shrink": lambda t: t.resize_(2, 4),
    "rank": lambda t: t.resize_(4),
    "strides": lambda t: t.t_(),
    "offset": lambda t: setattr(t, "data", t[1:]),
    "dtype": lambda t: setattr(t, "data", t.view(torch.bfloat16)),
    "swap": lambda t: torch.utils.swap_tensors(t, torch.ones_like(t)),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_changed_tensor_is_planned_anew(device, change, compiles):
    client = fp8d.default_client(device)
    others = [torch.ones(1, dtype=torch.float16, device=device) for _ in range(20)]
    x = torch.arange(16, dtype=torch.float16, device=device).reshape(4, 4).clone()
    plan = client.plan(doubling([*others, x]))
    plan.run()
    change(x)
    wanted = x * 4
    plan.run()
    plan.run()
    assert bits(x) == bits(wanted)
    assert len(compiles) == 2


@pytest.mark.parametrize("form", ["plain", "strided", "shard"])
def test_freed_storage_is_refused_until_it_is_back(client, form):
    x = torch.ones(2, 8)[1, ::2] if form == "strided" else torch.ones(8)[4:]
    plan = client.plan(norm_of(fp8d.Shard(x, (9,), 3) if form == "shard" else x))
    storage, size = x.untyped_storage(), x.untyped_storage().nbytes()
    assert plan.run() == 2
    storage.resize_(0)
    for _ in range(2):
        with pytest.raises(TypeError, match="storage was freed"):
            plan.run()
    storage.resize_(size)
    x.fill_(3)
    assert plan.run() == 6


class Exporter:
    """An array interface to other memory each time."""

    value = 1

    @property
    def __array_interface__(self):
        self.array = np.full(4, self.value, "f4")
        return self.array.__array_interface__


def test_an_array_interface_is_asked_in_each_run(client):
    exporter = Exporter()
    plan = client.plan(norm_of(exporter))
    exporter.value = 3
    assert plan.run() == 6


def test_an_array_cannot_be_resized_until_the_plan_is_closed(client):
    x = np.ones(4, "f4")
    with client.plan(norm_of(x)) as plan:
        with pytest.raises(ValueError, match="cannot resize"):
            x.resize(1 << 20, refcheck=False)
        assert plan.run() == 2
    x.resize(8, refcheck=False)


COPIED = {
    "strided tensor": lambda: torch.ones(4, 2)[:, 0],
    "strided parameter": lambda: torch.nn.Parameter(torch.ones(2, 2).t()),
    "negated tensor": lambda: torch.ones(4).neg()._neg_view(),
    "strided array": lambda: np.ones(8, "f4")[::-2],
    "swapped array": lambda: np.ones(4, np.dtype("f4").newbyteorder()),
}


@pytest.mark.parametrize("make", COPIED.values(), ids=COPIED)
def test_copied_operands_are_read_and_written_in_each_run(client, make, compiles):
    x = make()
    with torch.inference_mode():
        plan = client.plan([doubling(x), norm_of(x)])
    for value in (1, 5, -7):
        with torch.no_grad():
            x[...] = value
        assert plan.run() == 4 * abs(value)
        assert x.reshape(-1).tolist() == [2 * value] * 4
    assert len(compiles) == 1


def test_each_run_raises_the_versions_of_what_it_writes(client):
    read, outputs = torch.ones(2), [torch.ones(2), torch.ones(4)[::2], torch.ones(2)]
    plan = client.plan(
        op("copy", x=[read] * 3, out=[*outputs[:2], fp8d.Shard(outputs[2], (2,), 0)])
    )
    for _ in range(2):
        before = [each._version for each in outputs]
        plan.run()
        assert all(each._version > old for each, old in zip(outputs, before, strict=True))
    assert read._version == 0


def test_scalars_change_and_outlast_a_new_plan(client):
    x = torch.ones(1)
    ops = [norm_of(x), doubling(x)]
    plan = client.plan(ops)
    plan.set(1, factor=3)
    plan.run()
    x.data = x.clone()
    plan.run()
    assert (x.item(), ops[1]["factor"]) == (9, 2)
    plan.set(-1, factor=0)
    plan.run()
    assert x.item() == 0


def test_a_refused_set_changes_nothing(client):
    x = torch.ones(1)
    plan = client.plan(doubling(x))
    with pytest.raises(fp8d.InvalidError, match="it takes no lr"):
        plan.set(0, factor=5, lr=1)
    with pytest.raises(fp8d.InvalidError, match="'epsilon' is no scalar"):
        plan.set(0, epsilon=1)
    with pytest.raises(IndexError):
        plan.set(1, factor=5)
    plan.run()
    assert x.item() == 2


def test_a_plan_keeps_its_operands_until_it_is_closed(client):
    x = [torch.full((1,), 3.0), np.full(1, 4, "f4")]
    alive = [weakref.ref(each) for each in x]
    plan = client.plan(norm_of(x))
    x.clear()
    alive[0]().data = torch.full((1,), 3.0)
    assert plan.run() == 5
    plan.close()
    plan.close()
    assert [each() for each in alive] == [None, None]
    for call in (plan.run, lambda: plan.set(0, lr=1)):
        with pytest.raises(fp8d.InvalidError, match="the plan is closed"):
            call()


def test_a_tensor_that_refers_to_its_plan_is_collected(client):
    x = torch.ones(1)
    x.plan = client.plan(doubling(x))
    x.plan.run()
    alive = weakref.ref(x)
    del x
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("has_allocation", [False, True])
def test_a_plan_of_a_closed_client_raises(has_allocation):
    client = fp8d.connect(threads=1)
    plan = client.plan(doubling(client.empty(2, "f32") if has_allocation else torch.ones(2)))
    plan.run()
    client.close()
    for call in (plan.run, lambda: plan.set(0, factor=1)):
        with pytest.raises(fp8d.InvalidError, match="the client is closed"):
            call()
    plan.close()


def test_threads_share_a_plan(client):
    steps = np.zeros(4, np.int64)[::2]  # its copy would lose a step if runs overlapped
    plan = client.plan(op("advance", x=steps))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: plan.run(), range(200)))
    assert steps.tolist() == [200, 200]


class Blocker(Exporter):
    """Once armed, it keeps a run waiting."""

    def __init__(self):
        self.armed, self.entered, self.release = False, threading.Event(), threading.Event()

    @property
    def __array_interface__(self):
        if self.armed:
            self.entered.set()
            self.release.wait(60)
        return super().__array_interface__


def test_a_timeout_covers_the_wait_for_another_thread(client):
    blocker = Blocker()
    plan = client.plan(norm_of(blocker))
    blocker.armed = True
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(plan.run)
        assert blocker.entered.wait(60)
        with pytest.raises(fp8d.DeadlineError):
            plan.run(timeout=0.01)
        blocker.release.set()
        assert first.result() == 2


def test_a_plan_raises_in_a_forked_child(shared_daemon):
    script = """
import os, sys, threading, numpy, fp8d
client = fp8d.connect(sys.argv[1])
idle, busy = (client.plan(fp8d.op("l2norm", x=numpy.float32([3, 4]), total=float)) for _ in "ab")
idle.run()
holder = threading.Thread(target=busy._lock.acquire)  # as a run in another thread would
holder.start()
holder.join()
if os.fork() == 0:
    for plan in (idle, busy):
        try:
            plan.run()
        except fp8d.Error as error:
            print(error)
        plan.close()
    sys.exit()
print(os.wait()[1], idle.run())
"""
    for address in ("embedded", shared_daemon.local):
        *refusals, parent = run_python("-c", script, address).splitlines()
        assert ["connect again in the child" in line for line in refusals] == [True, True]
        assert parent == "0 5.0"


def test_a_run_waits_for_the_current_stream():
    if not torch.cuda.is_available():
        pytest.skip("PyTorch finds no GPU")
    x = torch.zeros(4, device="cuda")
    plan = fp8d.default_client(x.device).plan(norm_of(x))
    assert plan.run() == 0
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        x.fill_(3)
        assert plan.run() == 6
