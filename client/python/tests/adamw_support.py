"""What the optimizer's tests share, on one rank and on several."""

import copy

import torch

import fp8d
from support import bits

AdamW = fp8d.optim.AdamW
SHAPES = [(130, 70), (70,), (3, 5, 40), ()]


def parameters(device="cpu", dtype=torch.float32):
    torch.manual_seed(0)
    return [torch.nn.Parameter(torch.randn(shape).to(device, dtype)) for shape in SHAPES]


def mixed(device="cpu", seed=0, **options):
    """Parameters of every kind, and their optimizer. Its second group is cast to FP8."""
    torch.manual_seed(seed)
    shapes = [(33, 50), (70,), (9, 11), (), (40, 150), (20, 35), (31, 45), (6, 20)]
    values = [torch.randn(shape).to(device) for shape in shapes]
    values[1], values[2], values[5] = values[1].bfloat16(), values[2].half(), values[5].bfloat16()
    values[6] = fp8d.Float8Tensor.quantize(values[6], "e4m3fn", "row", heuristic="performance")
    values[7] = fp8d.Float8Tensor.quantize(values[7].bfloat16(), "e5m2")
    params = [torch.nn.Parameter(value) for value in values]
    cast = {"params": params[4:], "format": "e4m3fn", "scaling": "group"}
    return params, AdamW([{"params": params[:4]}, cast], **{"lr": 0.01} | options)


def wide(device="cpu", seed_of_values=0, scaling="group", **options):
    """As `mixed`, with rows that can have FP8 moments."""
    torch.manual_seed(seed_of_values)
    shapes = [(33, 64), (70,), (9, 96), (), (5, 3, 160), (21, 32), (31, 64), (6, 32)]
    values = [torch.randn(shape).to(device) for shape in shapes]
    values[0], values[2], values[5] = values[0].bfloat16(), values[2].half(), values[5].bfloat16()
    values[6] = fp8d.Float8Tensor.quantize(values[6], "e4m3fn", scaling, heuristic="performance")
    values[7] = fp8d.Float8Tensor.quantize(values[7].bfloat16(), "e5m2")
    params = [torch.nn.Parameter(value) for value in values]
    cast = {"params": params[4:], "format": "e4m3fn", "scaling": scaling}
    return params, AdamW([{"params": params[:4]}, cast], **{"lr": 0.01} | options)


def give_gradients(params, seed, scale=1.0):
    torch.manual_seed(seed)
    for param in params:
        param.grad = (torch.randn(param.shape) * scale).to(param.device, param.dtype)


def train(optimizer, params, seeds):
    for seed in seeds:
        give_gradients(params, seed)
        optimizer.step()


def values_of(param):
    """A copy of the parameter in f32, with no rounding."""
    if isinstance(param, fp8d.Float8Tensor):
        return param.detach().dequantize(torch.float32).cpu()
    return param.detach().to("cpu", torch.float32, copy=True)


def joined(param, remainder):
    """A bf16 tensor with the low halves of its masters. Zero has none."""
    low = remainder.cpu().view(torch.int16).reshape(param.shape) * (values_of(param) != 0)
    return (values_of(param).view(torch.int32) + low).view(torch.float32)


def masters(optimizer):
    """Copies of the whole master weights. An f32 parameter with no cast is its own."""
    state = optimizer.full_state_dict()["state"]
    params = [param for group in optimizer.param_groups for param in group["params"]]
    return [
        joined(param, state[index]["remainder"])
        if "remainder" in state[index]
        else values_of(state[index].get("master", param))
        for index, param in enumerate(params)
    ]


def snapshot(optimizer):
    """The bits of the parameters and of the whole state."""
    state = optimizer.full_state_dict()["state"]
    params = [param for group in optimizer.param_groups for param in group["params"]]
    tensors = {
        (index, name): bits(value)
        for index, entry in state.items()
        for name, value in entry.items()
        if isinstance(value, torch.Tensor)
    }
    return [bits(values_of(param)) for param in params], tensors


def _assign_data(param):
    param.data = param.detach().clone().clamp_(min=-0.25)


def _load(param):
    module = torch.nn.ParameterList([param])
    module.load_state_dict({"0": values_of(param).flatten().flip(0).view(param.shape)})


def _other_optimizer(param):
    param.grad = torch.ones(param.shape, dtype=param.dtype, device=param.device)
    torch.optim.SGD([param], lr=0.5, foreach=False).step()


EDITS = {
    "nothing": lambda param: None,
    "clamp_": lambda param: param.clamp_(-0.5, 0.5),
    "pruning by .data": lambda param: param.data.mul_(param.abs() > 0.3),
    ".data.copy_": lambda param: param.data.copy_(param * -2),
    ".data =": _assign_data,
    "load_state_dict": _load,
    "another optimizer": _other_optimizer,
}


def _unchanged(param, new, old):
    """A write sees a tile's amax in the Float8Tensor's dtype, which moves the scale a little."""
    if not isinstance(param, fp8d.Float8Tensor):
        return new == old
    rounding = {"rtol": max(torch.finfo(param.dtype).eps / 2, 2**-21), "atol": 0}
    tile = (1,) if param.scaling == "row" else (0, 1)
    amaxes = (values.abs().amax(tile, keepdim=True) for values in (new, old))
    return (new == old) | (torch.isclose(*amaxes, **rounding) & torch.isclose(new, old, **rounding))


def check_edit(edit, device="cpu", **options):
    """The masters take the edited elements, and keep their low bits in all others.

    A remainder cannot tell an edit, so it stays on top of the new value.
    """
    params, optimizer = mixed(device, **options)
    train(optimizer, params, [1, 2])
    before, old_masters = list(map(values_of, params)), masters(optimizer)
    assert sum(not torch.equal(*pair) for pair in zip(before, old_masters, strict=True)) == 6
    remainder = copy.deepcopy(optimizer.full_state_dict()["state"][1].get("remainder"))
    with torch.no_grad():
        for param in params:
            EDITS[edit](param)
    edited = list(map(values_of, params))
    for group in optimizer.param_groups:
        group["lr"] = 1e-30  # a step in full, which moves nothing but zeros
    train(optimizer, params, [3])
    wanted = [
        torch.where(_unchanged(param, new, old), master, new)
        for param, new, old, master in zip(params, edited, before, old_masters, strict=True)
    ]
    if remainder is not None:
        wanted[1] = joined(edited[1], remainder)
    torch.testing.assert_close(masters(optimizer), wanted, rtol=0, atol=1e-20)
    for index, (param, value) in enumerate(zip(params, edited, strict=True)):
        if index < 4:
            torch.testing.assert_close(values_of(param), value, rtol=0, atol=1e-20)
        else:  # it is rounded again
            assert (values_of(param) - value).norm() < 0.08 * value.norm()


def check_resume(model_first, device="cpu", *, whole=False, loading=None, make=mixed, **options):
    """`loading` overrides options for the optimizer that resumes."""
    params, optimizer = make(device, **options)
    train(optimizer, params[:5], [1])  # the others start late
    train(optimizer, params, [2, 3])
    saved = copy.deepcopy(optimizer.full_state_dict() if whole else optimizer.state_dict())
    model = copy.deepcopy(torch.nn.ParameterList(params).state_dict())

    fresh, resumed = make(device, 1, **options | {"lr": 1.0} | (loading or {}))
    if model_first:
        torch.nn.ParameterList(fresh).load_state_dict(model)
    before = [bits(values_of(param)) for param in fresh]
    resumed.load_state_dict(saved)
    assert [bits(values_of(param)) for param in fresh] == before
    if not model_first:
        torch.nn.ParameterList(fresh).load_state_dict(model)
    train(optimizer, params, [4, 5])
    train(resumed, fresh, [4, 5])
    assert snapshot(resumed) == snapshot(optimizer)


def _delete_one(state, params):
    del state[params[1]]


def _replace(state, params):
    for entry in state.values():
        entry["exp_avg"], entry["step"] = entry["exp_avg"] * -2, torch.tensor(7.0)


def _replace_by_whole(state, params):
    state[params[0]]["exp_avg_sq"] = torch.ones_like(params[0])


def _edit_in_place(state, params):
    for entry in state.values():
        entry["exp_avg"].zero_()
        entry["exp_avg_sq"].data.view(-1)[:].mul_(4)
        entry["step"] += 3


def _move(state, params):
    for entry in state.values():
        for name in ("step", "exp_avg", "exp_avg_sq"):
            entry[name] = entry[name].to("cpu", torch.float64).to(params[0].device, torch.float32)


def _assign_to_data(state, params):
    for entry in state.values():
        for name in ("step", "exp_avg"):
            entry[name].data = entry[name].data * 2


STATE_CHANGES = {
    "clear": lambda state, params: state.clear(),
    "delete one entry": _delete_one,
    "empty one entry": lambda state, params: state[params[0]].clear(),
    "replace tensors": _replace,
    "replace by a whole tensor": _replace_by_whole,
    "edit in place": _edit_in_place,
    "move away and back": _move,
    "assign to .data": _assign_to_data,
}


def check_state_change(change, device="cpu", **options):
    """The same change of `optimizer.state` has the same effect as on torch.optim.AdamW."""
    params, expected = parameters(device), parameters(device)
    ours, theirs = AdamW(params, lr=0.1, **options), torch.optim.AdamW(expected, lr=0.1)
    for optimizer, own in ((ours, params), (theirs, expected)):
        train(optimizer, own, [1, 2])
        STATE_CHANGES[change](optimizer.state, own)
        train(optimizer, own, [3, 4])
    torch.testing.assert_close(params, expected)
    state = ours.full_state_dict()["state"]
    for index, wanted in theirs.state_dict()["state"].items():
        got = {name: state[index][name] for name in wanted}
        torch.testing.assert_close(got, wanted, check_device=False)


def changed_options(device="cpu", **options):
    """Trains through changes of format, scaling, dtype and groups, and returns the bits."""
    params, optimizer = mixed(device, **options)
    plain, cast = optimizer.param_groups
    train(optimizer, params, [1])
    plain.update(format="e5m2", scaling="row", pow2=True)
    train(optimizer, params, [2])
    q = optimizer.quantized(params[0])
    wanted = fp8d.default_client().quantize(masters(optimizer)[0], "e5m2", "row", pow2=True)
    assert (bits(q.data), bits(q.scale_inv)) == (bits(wanted.data), bits(wanted.scale_inv))

    cast.update(format=None, lr=torch.tensor(0.05))
    params[1].data, params[1].grad = params[1].data.float(), None
    params.append(torch.nn.Parameter(torch.ones(5, 64, device=device)))
    optimizer.add_param_group({"params": params[-1], "format": "e4m3fnuz", "scaling": "mx"})
    train(optimizer, params, [3, 4])
    assert not {"master", "remainder"} & optimizer.state[params[1]].keys()
    assert "master" not in optimizer.state[params[4]]
    assert params[4].unique().numel() > 0.9 * params[4].numel()
    return snapshot(optimizer)
