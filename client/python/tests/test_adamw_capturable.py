"""The step that a GPU takes, which keeps its results on the device. `capturable` brings it to the
CPU."""

from contextlib import nullcontext

import pytest

import fp8d

torch = pytest.importorskip("torch")

from adamw_support import (  # noqa: E402
    EDITS,
    STATE_CHANGES,
    AdamW,
    changed_options,
    check_edit,
    check_resume,
    check_state_change,
    give_gradients,
    mixed,
    snapshot,
    train,
)
from fp8d.optim import _edits  # noqa: E402
from queue_support import Graph, no_host_reads  # noqa: E402

STEPS = [
    # the learning rate, the inverse loss scale, and what happens before the step
    (0.0, 1.0, None),
    (0.01, 0.5, None),
    (0.02, 0.5, "overflow"),
    (0.03, 0.25, "edit"),
    (0.0, 0.25, "edit"),
    (-1e-18, 2.0, None),
    (0.005, 1.0, None),
]


def prepare(params, seed, event):
    """Writes new gradients into the old ones' memory."""
    torch.manual_seed(seed)
    for param in params:
        param.grad.copy_(torch.randn(param.shape))
        if event == "edit":
            param.data.clamp_(max=1 - seed / 10)
    if event == "overflow":
        params[3].grad.fill_(torch.inf)


def outcome(optimizer, params):
    transposed = params[6].transposed().data.view(torch.uint8).tolist()
    return snapshot(optimizer), transposed, optimizer.skipped, optimizer.grad_norm.item()


def usual_outcomes(**options):
    params, optimizer = mixed(max_norm=1, **options)
    train(optimizer, params, [0])
    for seed, (lr, inv_scale, event) in enumerate(STEPS):
        prepare(params, seed, event)
        for group in optimizer.param_groups:
            group["lr"] = lr
        optimizer.step(inv_scale=inv_scale)
        yield outcome(optimizer, params)


@pytest.mark.parametrize("options", [{}, {"resident": True}, {"maximize": True}], ids=str)
@pytest.mark.parametrize("replayed", [False, True])
def test_steps_and_replays_have_the_usual_bits(replayed, options):
    lr, inv_scale, graph = torch.tensor(0.01, dtype=torch.float64), torch.ones(()), None
    params, optimizer = mixed(max_norm=1, lr=lr, capturable=True, **options)
    train(optimizer, params, [0])
    wanted = list(usual_outcomes(**options))
    for seed, (rate, scale, event) in enumerate(STEPS):
        prepare(params, seed, event)
        lr.fill_(rate)
        inv_scale.fill_(scale)
        if graph:
            graph.replay()
        else:
            graph = Graph() if replayed else None
            with graph.capture() if graph else nullcontext():
                optimizer.step(inv_scale=inv_scale)
        assert outcome(optimizer, params) == wanted[seed]


def test_a_daemon_gives_the_same_bits(client, monkeypatch):
    """Here the Float8Tensors' values also have to share their scratch memory."""
    monkeypatch.setattr(_edits, "_SCRATCH_ELEMENTS", 1)
    results = []
    for options in ({}, {"client": client, "capturable": True, "lr": torch.tensor(0.25)}):
        torch.manual_seed(0)
        weights = [torch.randn(rows, 40) for rows in (30, 5, 6, 30)]
        params = [torch.nn.Parameter(fp8d.Float8Tensor.quantize(w, None, "row")) for w in weights]
        optimizer = AdamW(params, **{"lr": 0.25} | options)
        train(optimizer, params, [1])
        for param in params:
            param.data[1].neg_()
        train(optimizer, params, [2])
        results.append(snapshot(optimizer))
    assert results[0] == results[1]


@pytest.mark.parametrize("scale", ["none", "number", "tensor", "scaler"])
@pytest.mark.parametrize("tensor_lr", [False, True])
def test_the_host_reads_no_result(scale, tensor_lr):
    lr = torch.tensor(0.01) if tensor_lr else 0.01
    params, optimizer = mixed(max_norm=1, lr=lr, maximize=True, capturable=True)
    inv_scale = {"number": 0.5, "tensor": torch.tensor(0.5)}.get(scale)
    if scale == "scaler":
        optimizer.grad_scale, optimizer.found_inf = torch.tensor(2.0), torch.tensor(0.0)
    for seed in range(2):  # the first step, which makes the state, included
        give_gradients(params, seed)
        with no_host_reads(allowed=lambda tensor: tensor is optimizer._driver.skips._copy):
            optimizer.step(inv_scale=inv_scale)
        params[6].data.neg_()
    assert optimizer.state[params[6]]["step"] == 2


def test_the_usual_step_on_the_cpu_does_read_results():
    params, optimizer = mixed()
    train(optimizer, params, [1])
    with pytest.raises(AssertionError, match="the host"), no_host_reads():
        optimizer.step()


def test_a_long_run_of_skips_raises_a_step_later():
    model = torch.nn.Linear(4, 4)
    optimizer = AdamW(model.named_parameters(), capturable=True)

    def skip(times, **scale):
        model.bias.grad[0] = torch.nan
        for _ in range(times):
            optimizer.step(**scale)

    for seed in range(2):  # a good step starts the count again, also before it is known
        train(optimizer, model.parameters(), [seed])
        skip(20)
    with pytest.raises(FloatingPointError, match=r"21 steps in a row .* gradient of bias"):
        skip(1)
    skip(50, inv_scale=0.5)
    skip(20)


def test_a_capture_that_replays_would_get_wrong_is_refused():
    params, optimizer = mixed(capturable=True)
    give_gradients(params, 1)

    def assert_refused(complaint):
        with pytest.raises(RuntimeError, match=complaint), Graph().capture():
            optimizer.step()

    assert_refused("take a step before the capture")
    optimizer.step()
    optimizer.state[params[0]].clear()
    assert_refused("take a step before the capture")
    optimizer.step()
    optimizer.state[params[4]]["master"].neg_()
    assert_refused("take a step before the capture")
    optimizer.param_groups[1]["capturable"] = False
    assert_refused("capturable=True")


def test_the_option_can_change_between_steps():
    (params, optimizer), (twins, plain) = mixed(), mixed()
    for seed in range(3):
        optimizer.param_groups[0]["capturable"] = seed == 1
        train(optimizer, params, [seed])
        assert optimizer._driver.on_device == (seed == 1)
    train(plain, twins, range(3))
    assert snapshot(optimizer) == snapshot(plain)


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_survives_the_next_step(edit):
    check_edit(edit, capturable=True)


@pytest.mark.parametrize("change", STATE_CHANGES)
def test_changes_of_the_state_act_as_in_pytorch(change):
    check_state_change(change, capturable=True)


@pytest.mark.parametrize("resumes_capturable", [False, True])
def test_a_run_resumes(resumes_capturable):
    check_resume(False, capturable=True, loading={"capturable": resumes_capturable})


def test_changed_options_take_effect():
    assert changed_options(capturable=True) == changed_options()
