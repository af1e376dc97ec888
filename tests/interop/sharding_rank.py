"""One rank of test_sharding.py: runs each check, and writes the tracebacks to FOLDER/RANK.json.

usage: sharding_rank.py FOLDER FOLDER_OF_THE_JOB_BEFORE PREFIX_OF_THE_CHECKS
"""

import copy
import json
import os
import sys
import traceback
from datetime import timedelta
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint import state_dict as dcp_state
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import (
    CPUOffloadPolicy,
    FullyShardedDataParallel,
    MixedPrecisionPolicy,
    fully_shard,
)
from torch.distributed.tensor import DTensor, Partial, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import fp8d
from support import SCALINGS, bits

FOLDER, EARLIER, PREFIX = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]
dist.init_process_group("gloo", timeout=timedelta(seconds=300))
RANK, WORLD = dist.get_rank(), dist.get_world_size()
FLAT = init_device_mesh("cpu", (WORLD,))
SQUARE = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp")) if WORLD == 4 else None
SAVERS = dist.new_group()  # async_save has collectives of its own, in another thread
AdamW, Float8Tensor = fp8d.optim.AdamW, fp8d.Float8Tensor
LAYOUTS = ["hsdp", "fsdp+tp", "tp"] if SQUARE else ["fsdp", "cpu offload"]


def build(layout=None, dtype=torch.float32, float8=None, seed=0):
    """Its 131 rows are uneven on any ranks, and its one row leaves all but the first empty."""
    torch.manual_seed(seed)
    layers = [nn.Linear(64, 192), nn.GELU(), nn.Linear(192, 160), nn.LayerNorm(160)]
    model = nn.Sequential(*layers, nn.Linear(160, 131), nn.Tanh(), nn.Linear(131, 1)).to(dtype)
    for layer in model:
        if float8 and isinstance(layer, nn.Linear):
            layer.weight = nn.Parameter(Float8Tensor.quantize(layer.weight, "e4m3fn", float8))
    return shard(model, layout)


def shard(model, layout):
    if layout in ("tp", "fsdp+tp"):
        parallelize_module(model, SQUARE["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
    if layout in ("fsdp", "cpu offload", "hsdp", "fsdp+tp"):
        mesh = {"hsdp": SQUARE, "fsdp+tp": SQUARE and SQUARE["dp"]}.get(layout, FLAT)
        policy = (
            {"offload_policy": CPUOffloadPolicy(pin_memory=False)} if "offload" in layout else {}
        )
        for module in (model[0], model[4], model):
            fully_shard(module, mesh=mesh, **policy)
    return model


def whole(tensor):
    return (tensor.full_tensor() if isinstance(tensor, DTensor) else tensor).detach() + 0


def weights(model):
    return [whole(param) for param in model.parameters()]


def everything(model, optimizer):
    state = optimizer.full_state_dict()["state"]
    tensors = [
        entry[name] for entry in state.values() for name in sorted(entry.keys() - {"gather"})
    ]
    return list(map(bits, weights(model) + tensors))


def backward(model, step, layout):
    """The ranks that average their gradients each take a part of one batch."""
    x = torch.randn(12, 64, generator=torch.Generator().manual_seed(step))
    parts = {None: (1, 0), "tp": (1, 0), "fsdp+tp": (2, RANK // 2)}.get(layout, (WORLD, RANK))
    model.zero_grad()
    (model(x.chunk(parts[0])[parts[1]]) - 3).square().mean().backward()


def train(model, optimizer, steps, layout=None):
    norms = []
    for step in steps:
        backward(model, step, layout)
        if not isinstance(optimizer, AdamW):
            norms.append(nn.utils.clip_grad_norm_(model.parameters(), 1.0))
        optimizer.step()
        norms += [optimizer.grad_norm] if isinstance(optimizer, AdamW) else []
    return norms


def give_gradients(model, step):
    """The same for any sharding, which those of a backward pass are not."""
    torch.manual_seed(step)
    for param in model.parameters():
        grad = torch.randn(param.shape).to(param.dtype)
        if isinstance(param, DTensor):
            grad = distribute_tensor(grad, param.device_mesh, param.placements, src_data_rank=None)
        param.grad = grad


def step_on(model, optimizer, steps):
    for step in steps:
        give_gradients(model, step)
        optimizer.step()


def save(model, optimizer, path, writer=dcp.save):
    state = dict(zip(("model", "optim"), dcp_state.get_state_dict(model, optimizer), strict=True))
    return writer(state, checkpoint_id=path, process_group=SAVERS)


def load(model, optimizer, path):
    state = dict(zip(("model", "optim"), dcp_state.get_state_dict(model, optimizer), strict=True))
    dcp.load(state, checkpoint_id=path)
    dcp_state.set_state_dict(
        model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optim"]
    )


def check_follows_pytorch(layout, resumes=False):
    """Three steps, in this job or in the one before at another size, and then three more."""
    plain, model = build(), build(layout, seed=int(resumes))
    theirs = torch.optim.AdamW(plain.parameters(), eps=1e-5)
    ours = AdamW(model.parameters(), eps=1e-5, max_norm=1.0)
    wanted = train(plain, theirs, range(6))
    if resumes:
        load(model, ours, EARLIER / "follows")
    else:
        torch.testing.assert_close(train(model, ours, range(3), layout), wanted[:3])
        if layout == LAYOUTS[0]:
            save(model, ours, FOLDER / "follows")
    torch.testing.assert_close(train(model, ours, range(3, 6), layout), wanted[3:])
    assert min(wanted) > 1
    torch.testing.assert_close(weights(model), weights(plain), rtol=0, atol=1e-6)


VARIANTS = {
    "f32": {},
    "bf16": {"moments": "bf16"},
    "fp8": {"moments": "fp8"},
    "delayed": {"format": "e4m3fn", "amax_history": 2},
    **{scaling: {"format": "e5m2", "scaling": scaling} for scaling in SCALINGS},
}


def check_same_bits_as_alone(layout, variant, **options):
    results = []
    for own, extra in ((layout, options), (None, {})):
        model = build(own, torch.bfloat16)
        optimizer = AdamW(model.parameters(), lr=0.01, **VARIANTS[variant], **extra)
        step_on(model, optimizer, range(3))
        results.append(everything(model, optimizer))
    assert results[0] == results[1]


def sharded_run(how, variant, seed=0):
    layout = LAYOUTS[-2] if how == "mesh" else None
    model, group = (
        build(layout, torch.bfloat16, seed=seed),
        dist.group.WORLD if how == "group" else None,
    )
    return model, AdamW(model.parameters(), lr=0.01, process_group=group, **VARIANTS[variant])


def save_for_the_next_job(how, variant, writer=dcp.save):
    model, optimizer = sharded_run(how, variant)
    step_on(model, optimizer, range(2))
    saving = save(model, optimizer, FOLDER / f"{how}-{variant}", writer)
    if writer is dcp.async_save:
        step_on(model, optimizer, [9])
        saving.result()


def check_resumes_exactly(saved_by, how, variant):
    model, optimizer = sharded_run(how, variant, seed=1)
    load(model, optimizer, EARLIER / f"{saved_by}-{variant}")
    step_on(model, optimizer, range(2, 4))
    unbroken = sharded_run("alone", variant)
    step_on(*unbroken, range(4))
    assert everything(model, optimizer) == everything(*unbroken)


def check_whole_state_loads(layout):
    """Ours, and the one that PyTorch gathers and hands out from the first rank."""
    model, alone = build(layout, torch.bfloat16), sharded_run("alone", "fp8")
    step_on(*alone, range(2))
    options = dcp_state.StateDictOptions(full_state_dict=True)
    dcp_state.set_model_state_dict(model, copy.deepcopy(alone[0].state_dict()), options=options)
    optimizer = AdamW(model.parameters(), moments="fp8")
    optimizer.load_state_dict(alone[1].state_dict())
    gathered = copy.deepcopy(dcp_state.get_optimizer_state_dict(model, optimizer, options=options))
    resumed = AdamW(model.parameters(), moments="fp8")
    dcp_state.set_optimizer_state_dict(model, resumed, gathered, options=options)
    step_on(model, resumed, [2])
    step_on(*alone, [2])
    assert everything(model, resumed) == everything(*alone)


def check_one_inf_skips_everywhere(layout):
    model = build(layout)
    optimizer = AdamW(model.parameters(), format="e4m3fn")
    step_on(model, optimizer, [0])
    before = everything(model, optimizer)
    give_gradients(model, 1)
    if (1 if layout == "tp" else WORLD - 1) == RANK or (layout == "tp" and RANK == 3):
        model[0].weight.grad.to_local()[0, 0] = torch.inf
    optimizer.step()
    assert optimizer.skipped and everything(model, optimizer) == before


def check_partial_gradient():
    """As sequence parallelism leaves it on a norm's weight."""
    param = nn.Parameter(distribute_tensor(torch.zeros(4), FLAT))
    param.grad = DTensor.from_local(torch.ones(4), FLAT, [Partial()])
    optimizer = AdamW([param])
    optimizer.step()
    assert optimizer.grad_norm == 2 * WORLD


def gathered_weights(model):
    """Copies of the weights as the forward pass has them."""
    seen = []
    layers = [layer for layer in model if isinstance(layer, nn.Linear)]
    hooks = [
        each.register_forward_hook(
            lambda m, *_: seen.append(m.weight.detach().clone()), prepend=True
        )
        for each in layers
    ]
    with torch.no_grad():
        model(torch.ones(1, 64, dtype=layers[0].bias.dtype))
    model.reshard()
    for hook in hooks:
        hook.remove()
    assert all(isinstance(weight, Float8Tensor) for weight in seen)
    return [bits(part) for weight in seen for part in (weight.codes, weight.scale_inv)]


def casts_of(values, scaling):
    casts = [Float8Tensor.quantize(each, "e4m3fn", scaling) for each in values if each.ndim == 2]
    return [bits(part) for cast in casts for part in (cast.codes, cast.scale_inv)]


def check_float8(layout, scaling, dtype):
    model = build(layout, dtype, scaling)
    optimizer = AdamW(model.parameters(), lr=0.01)
    assert gathered_weights(model) == casts_of(weights(model), scaling)
    for step in range(2):
        model.zero_grad()
        model(torch.randn(4, 64, dtype=dtype)).square().mean().backward()
        optimizer.step()
        masters = [whole(optimizer.master(param)) for param in model.parameters()]
        assert gathered_weights(model) == casts_of(masters, scaling), step

    save(model, optimizer, FOLDER / f"float8-{layout}-{scaling}-{dtype}", dcp.async_save).result()
    with torch.device("meta"):
        resumed = build(layout, dtype, scaling).to_empty(device="cpu")
    again = AdamW(resumed.parameters())
    load(resumed, again, FOLDER / f"float8-{layout}-{scaling}-{dtype}")
    assert gathered_weights(resumed) == gathered_weights(model)
    for pair in ((model, optimizer), (resumed, again)):
        step_on(*pair, [5])
    assert everything(resumed, again) == everything(model, optimizer)


def check_float8_written_by_one_rank(scaling):
    model = build(LAYOUTS[0], float8=scaling)
    step_on(model, AdamW(model.parameters()), [0])
    gathered_weights(model)
    if model[0].weight.device_mesh.get_coordinate()[-1] == 0:
        model[0].weight.detach().to_local().mul_(50)
    assert gathered_weights(model)[:2] == casts_of(weights(model), scaling)[:2]


def check_float8_traffic():
    """Against a bf16 model, with f32 parameters under a bf16 policy."""
    sent = []
    for float8 in (False, True):
        layer = nn.Linear(1024, 768, bias=False)
        if float8:
            layer.weight = nn.Parameter(Float8Tensor.quantize(layer.weight, "e4m3fn", "row"))
        fully_shard(layer, mesh=FLAT, mp_policy=MixedPrecisionPolicy(torch.bfloat16))
        with Traffic() as traffic:
            assert layer(torch.ones(2, 1024)).dtype == torch.bfloat16
        sent.append(traffic.bytes)
    assert sent == [2 * 1024 * 768, 1024 * 768 + 4 * 768]


class Traffic(torch.utils._python_dispatch.TorchDispatchMode):
    bytes = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "c10d":
            self.bytes += args[0].nbytes
        return func(*args, **kwargs or {})


def check_float8_becomes_plain_in_tensor_parallelism():
    for style in (ColwiseParallel(), RowwiseParallel()):
        layer = build(float8="row")[0]
        values = whole(layer.weight)
        parallelize_module(layer, FLAT, style)
        assert type(layer.weight.to_local()) is torch.Tensor
        assert torch.equal(whole(layer.weight), values)


def check_refusals():
    old = FullyShardedDataParallel(
        nn.Linear(8, 8), device_id=torch.device("cpu"), use_orig_params=True
    )
    old(torch.ones(8)).sum().backward()
    with pytest.raises(TypeError, match="fully_shard"):
        AdamW(old.parameters()).step()
    model = build(LAYOUTS[0])
    with pytest.raises(ValueError, match="leave out process_group"):
        step_on(model, AdamW(model.parameters(), process_group=dist.group.WORLD), [0])


def checks():
    found = {f"follows: {layout}": partial(check_follows_pytorch, layout) for layout in LAYOUTS}
    for layout in LAYOUTS:
        for variant in VARIANTS:
            found[f"bits: {layout}, {variant}"] = partial(check_same_bits_as_alone, layout, variant)
        found[f"skips: {layout}"] = partial(check_one_inf_skips_everywhere, layout)
        found[f"whole: {layout}"] = partial(check_whole_state_loads, layout)
    for variant in ("fp8", "delayed", "block"):
        for option in ("offload", "resident", "capturable"):
            check = partial(check_same_bits_as_alone, LAYOUTS[-2], variant, **{option: True})
            found[f"bits: {option}, {variant}"] = check
        for how in ("mesh", "group", "alone"):
            writer = dcp.async_save if variant == "delayed" else dcp.save
            found[f"saves: {how}, {variant}"] = partial(save_for_the_next_job, how, variant, writer)
            for saved_by in ("mesh", "group", "alone") if EARLIER.exists() else ():
                check = partial(check_resumes_exactly, saved_by, how, variant)
                found[f"resumes: {saved_by} into {how}, {variant}"] = check
    if EARLIER.exists():
        found["resumes: and follows"] = partial(check_follows_pytorch, LAYOUTS[0], resumes=True)
    for scaling in SCALINGS:
        for layout, dtype in (
            (LAYOUTS[0], torch.float32),
            ("hsdp" if SQUARE else "cpu offload", torch.bfloat16),
        ):
            found[f"float8: {layout}, {scaling}, {dtype}"] = partial(
                check_float8, layout, scaling, dtype
            )
    found["float8: written by one rank"] = partial(check_float8_written_by_one_rank, "tensor")
    found["float8: tensor parallelism"] = check_float8_becomes_plain_in_tensor_parallelism
    found |= {"float8: traffic": check_float8_traffic, "follows: partial": check_partial_gradient}
    return found | {"refusals": check_refusals}


seen = {}
for name, check in checks().items():
    if name.startswith(PREFIX):
        try:
            check()
            seen[name] = None
        except AssertionError:
            seen[name] = traceback.format_exc()
(FOLDER / f"{RANK}.json").write_text(json.dumps(seen))
dist.barrier()
os._exit(0)  # gloo's threads could abort an orderly exit, while meshes hold their groups
