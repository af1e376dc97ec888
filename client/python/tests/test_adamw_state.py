"""The state of fp8d.optim.AdamW on one rank: live, saved and loaded."""

import copy
import gc
import pickle
import weakref

import pytest

import fp8d
from support import bits

torch = pytest.importorskip("torch")
import torch.distributed.checkpoint as dcp  # noqa: E402 - these need PyTorch
from torch.distributed.checkpoint import state_dict as dcp_state  # noqa: E402

from adamw_support import (  # noqa: E402
    STATE_CHANGES,
    AdamW,
    check_resume,
    check_state_change,
    masters,
    mixed,
    parameters,
    snapshot,
    train,
    values_of,
)

both_places = pytest.mark.parametrize("resident", [False, True])


@both_places
@pytest.mark.parametrize("change", STATE_CHANGES)
def test_the_state_is_live(client, device, change, resident):
    check_state_change(change, device, client=client, resident=resident)


@both_places
def test_a_tensor_of_the_state_stays_live_over_steps(resident):
    params, optimizer = mixed(resident=resident)
    train(optimizer, params, [1])
    entry = dict(optimizer.state[params[0]])
    row = entry["exp_avg"][3]
    train(optimizer, params, [2])
    assert entry["step"] == 2
    row.fill_(5)
    saved = optimizer.state_dict()["state"][0]["exp_avg"]
    assert saved[3].eq(5).all() and not saved[4].eq(5).any()
    assert entry["exp_avg"].tolist() == saved.tolist()


def test_resident_state_refuses_what_needs_its_memory():
    params, optimizer = mixed(resident=True)
    train(optimizer, params, [1])
    moment = optimizer.state[params[0]]["exp_avg"]
    for call in (moment.numpy, moment.share_memory_, moment.t_, lambda: torch.from_dlpack(moment)):
        with pytest.raises(TypeError, match="use its clone"):
            call()


@both_places
@pytest.mark.parametrize("how", ["delete", "edit"])
def test_a_master_that_is_lost_or_spoilt_yields_to_the_parameter(resident, how):
    params, optimizer = mixed(resident=resident)
    train(optimizer, params, [1])
    for entry in optimizer.state.values():
        entry.pop("remainder", None)
        if "master" in entry:
            entry.pop("master") if how == "delete" else entry["master"].fill_(1000)
    wanted = list(map(values_of, params))
    for group in optimizer.param_groups:
        group["lr"] = 1e-30
    train(optimizer, params, [2])
    torch.testing.assert_close(masters(optimizer), wanted, rtol=0, atol=1e-20)


def test_unfit_live_state_is_named():
    params, optimizer = mixed()
    train(optimizer, params, [1])
    entry = optimizer.state[params[2]]
    entry["exp_avg"].data = entry["exp_avg"].half()
    with pytest.raises(ValueError, match=r"parameter 2 of group 0 .*: exp_avg has become"):
        optimizer.step()
    entry["exp_avg"] = torch.zeros(11, 9)
    with pytest.raises(ValueError, match=r"parameter 2 .*: exp_avg has shape \[11, 9\]"):
        optimizer.step()
    del entry["exp_avg"]
    with pytest.raises(ValueError, match=r"parameter 2 .*: the state lacks exp_avg"):
        optimizer.step()


def test_clearing_frees_the_state():
    params, optimizer = mixed()
    train(optimizer, params, [1])
    tensors = [weakref.ref(value) for entry in optimizer.state.values() for value in entry.values()]
    optimizer.state.clear()
    assert [reference() for reference in tensors] == [None] * 30


@pytest.mark.parametrize("clear", [False, True])
def test_resident_state_goes_with_the_optimizer_or_when_cleared(own_daemon, clear):
    params, client = parameters(dtype=torch.bfloat16), fp8d.connect(own_daemon.local)
    optimizer = AdamW(params, client=client, resident=True)
    train(optimizer, params, [1])
    assert client.status()["resident"]["bytes"] >= 10 * sum(p.numel() for p in params)
    if clear:
        optimizer.state.clear()
    else:
        del optimizer
    gc.collect()
    assert client.status()["resident"]["tensors"] == 0


@both_places
@pytest.mark.parametrize("model_first", [False, True])
def test_a_resumed_run_equals_an_unbroken_one(client, device, resident, model_first):
    options = {"client": client, "resident": resident, "max_norm": 1}
    check_resume(model_first, device, loading={"resident": not resident}, **options)


@both_places
def test_a_saved_file_loads_with_weights_only(resident, tmp_path):
    (params, optimizer), (_, other) = mixed(resident=resident), mixed()
    optimizer.param_groups[1]["format"] = torch.float8_e5m2
    train(optimizer, params, [1])
    torch.save(optimizer.state_dict(), tmp_path / "state.pt")
    other.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True))
    assert snapshot(other)[1] == snapshot(optimizer)[1]
    assert other.param_groups[1]["format"] == "e5m2"


@pytest.mark.parametrize("hint", [{}, {"foreach": True}, {"fused": True}], ids=str)
def test_the_state_goes_to_pytorch_and_back(hint):
    params, expected = parameters(), parameters()
    train(torch.optim.AdamW(expected, lr=0.1), expected, range(4))
    saved = None
    for seed, kind in enumerate([torch.optim.AdamW, AdamW] * 2):
        optimizer = kind(params, lr=1.0 if saved else 0.1, **hint)
        if saved:
            optimizer.load_state_dict(saved)
        train(optimizer, params, [seed])
        saved = optimizer.state_dict()
    torch.testing.assert_close(params, expected)


def test_masters_that_went_through_pytorch_undo_none_of_its_steps():
    params = parameters(dtype=torch.bfloat16)
    ours, theirs = AdamW(params, lr=0.1), torch.optim.AdamW(params)
    train(ours, params, [1])
    theirs.load_state_dict(ours.state_dict())
    train(theirs, params, [2])
    wanted = list(map(bits, params))
    ours.load_state_dict(theirs.state_dict())
    ours.param_groups[0]["lr"] = 1e-30
    train(ours, params, [3])
    assert list(map(bits, params)) == wanted


def test_loading_keeps_the_options_that_the_saved_state_lacks():
    params = parameters()
    theirs = torch.optim.AdamW([{"params": params[:2]}, {"params": params[2:]}], lr=0.5)
    train(theirs, params, [1])
    saved = theirs.state_dict()
    saved["param_groups"][0]["capturable"] = True
    groups = [{"params": params[:2], "format": None}, {"params": params[2:], "scaling": "row"}]
    ours = AdamW(groups, format="e5m2")
    ours.load_state_dict(saved)
    options = [(group["lr"], group["format"], group["scaling"]) for group in ours.param_groups]
    assert options == [(0.5, None, "tensor"), (0.5, "e5m2", "row")]
    train(ours, params, [2])
    assert ours.quantized(params[2]).scale_inv.shape == (3, 5, 1)


def _transposed(saved):
    saved["state"][4]["exp_avg"] = saved["state"][4]["exp_avg"].T


def _of_one_rank(saved):
    entry = saved["state"][4]
    entry.update({name: entry[name].flatten()[:100] for name in entry if name != "step"}, first=0)


@both_places
@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (_transposed, r"parameter 0 of group 1 .*: exp_avg has shape \[150, 40\]"),
        (_of_one_rank, r"parameter 0 of group 1 .* has 100 elements .* full_state_dict"),
        (lambda saved: saved["state"][5].pop("step"), "parameter 1 of group 1 .* lacks step"),
        (lambda saved: saved["state"].update({0: {"momentum_buffer": 0}}), "another optimizer's"),
        (lambda saved: saved["param_groups"].pop(), r"have \[4\] parameters"),
        (lambda saved: saved["param_groups"][1].update(amsgrad=True), "amsgrad"),
    ],
)
def test_a_wrong_state_is_refused_and_changes_nothing(spoil, words, resident):
    (params, optimizer), (twins, unbroken) = mixed(resident=resident), mixed()
    train(optimizer, params, [1])
    wrong = copy.deepcopy(optimizer.state_dict())
    wrong["param_groups"][0]["lr"] = 5
    spoil(wrong)
    train(optimizer, params, [2])
    with pytest.raises(ValueError, match=words):
        optimizer.load_state_dict(wrong)
    train(optimizer, params, [3])
    train(unbroken, twins, [1, 2, 3])
    assert snapshot(optimizer) == snapshot(unbroken)


@both_places
def test_hooks_see_and_change_the_state(resident):
    params, optimizer = mixed(resident=resident)
    seen = []

    def on_save(_, saved):
        seen.append(type(saved["state"][0]["exp_avg"]))
        return {"wrapped": saved}

    optimizer.register_step_pre_hook(lambda *_: seen.append(len(optimizer.state)))
    optimizer.register_step_post_hook(lambda *_: seen.append(len(optimizer.state)))
    optimizer.register_state_dict_pre_hook(lambda _: optimizer.state[params[0]].update(note="a"))
    optimizer.register_state_dict_post_hook(on_save)
    optimizer.register_load_state_dict_pre_hook(lambda _, given: given["wrapped"])
    optimizer.register_load_state_dict_post_hook(
        lambda _: seen.append(optimizer.state[params[0]]["note"]), prepend=True
    )
    train(optimizer, params, [1])
    saved = optimizer.state_dict()
    optimizer.state.clear()
    optimizer.load_state_dict(saved)
    assert seen == [0, 8, torch.Tensor, "a"]
    assert optimizer.state[params[2]]["master"].dtype == torch.float32


@both_places
@pytest.mark.parametrize("how", ["deepcopy", "pickle"])
def test_a_copy_goes_on_by_itself(resident, how):
    client = fp8d.connect() if how == "deepcopy" else None
    params, optimizer = mixed(resident=resident, max_norm=1, client=client)
    train(optimizer, params, [1, 2])
    twin = copy.deepcopy(optimizer) if client else pickle.loads(pickle.dumps(optimizer))
    train(optimizer, params, [3])
    train(twin, [param for group in twin.param_groups for param in group["params"]], [3])
    assert snapshot(twin) == snapshot(optimizer)


@both_places
@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_torch_distributed_checkpoint(resident, tmp_path):
    """Its getter and setter create missing state by a step at lr 0."""
    (params, optimizer), (fresh, resumed) = mixed(resident=resident), mixed(seed=1)
    model, fresh_model = torch.nn.ParameterList(params), torch.nn.ParameterList(fresh)
    train(optimizer, params, [1, 2])
    dcp.save(dcp_state.get_optimizer_state_dict(model, optimizer), checkpoint_id=tmp_path)
    fresh_model.load_state_dict(model.state_dict())
    state = dcp_state.get_optimizer_state_dict(fresh_model, resumed)
    assert snapshot(resumed)[0] == snapshot(optimizer)[0]
    dcp.load(state, checkpoint_id=tmp_path)
    dcp_state.set_optimizer_state_dict(fresh_model, resumed, state)
    train(optimizer, params, [3])
    train(resumed, fresh, [3])
    assert snapshot(resumed) == snapshot(optimizer)


def float8_training(dtype, scaling):
    torch.manual_seed(0)
    values = fp8d.Float8Tensor.quantize(torch.randn(64, 200).to(dtype), "e4m3fn", scaling)
    params = [torch.nn.Parameter(values)]
    return params, AdamW(params)


@pytest.mark.parametrize("scaling", ["tensor", "row", "group", "mx"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_write_that_leaves_the_amax_costs_the_other_masters_nothing(dtype, scaling):
    (param,), optimizer = float8_training(dtype, scaling)
    train(optimizer, [param], [1, 2])
    pruned = param.data.abs() < 0.1
    wanted = masters(optimizer)[0].masked_fill(pruned & (param != 0), 0)
    param.data.masked_fill_(pruned, 0)
    optimizer.param_groups[0]["lr"] = 1e-30
    train(optimizer, [param], [3])
    torch.testing.assert_close(masters(optimizer)[0], wanted, rtol=0, atol=1e-20)


@pytest.mark.parametrize("scaling", ["tensor", "row", "group"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_float8_weight_that_was_saved_as_values_resumes_exactly(dtype, scaling):
    params, optimizer = float8_training(dtype, scaling)
    train(optimizer, params, [1, 2])
    fresh, resumed = float8_training(dtype, scaling)
    fresh[0].data.copy_(params[0].data.dequantize())
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    assert snapshot(resumed) == snapshot(optimizer)
    train(optimizer, params, [3])
    train(resumed, fresh, [3])
    assert snapshot(resumed) == snapshot(optimizer)


def test_a_small_rescaling_of_a_float8_weight_survives():
    (param,), optimizer = float8_training(torch.float32, "row")
    train(optimizer, [param], [1])
    wanted = param.data.mul_(0.9999).dequantize()
    optimizer.param_groups[0]["lr"] = 1e-30
    train(optimizer, [param], [2])
    torch.testing.assert_close(masters(optimizer)[0], wanted, rtol=0, atol=1e-20)
