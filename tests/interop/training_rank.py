"""One rank of test_training.py: runs each scenario, and writes what it saw to FOLDER/RANK.json.

usage: training_rank.py FOLDER PID_OF_SECOND_DAEMON ADDRESS ADDRESS
"""

import copy
import hashlib
import json
import os
import signal
import sys
import time
import traceback
from functools import partial
from itertools import product
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import adamw_support as kit
import fp8d
from stored_optimizer import check_resume
from support import SCALINGS, bits

sys.path.append(str(Path(__file__).resolve().parents[2] / "examples"))
from train import Transformer, batch, leave_group

STEPS = 50
FOLDER, VICTIM, ADDRESSES = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
OWN_THREADS = set(os.listdir("/proc/self/task"))
dist.init_process_group("gloo")
GROUP_THREADS = set(os.listdir("/proc/self/task")) - OWN_THREADS
RANK, WORLD = dist.get_rank(), dist.get_world_size()
CLIENT = fp8d.connect(ADDRESSES[RANK % 2])


def digest(tensors) -> str:
    return hashlib.sha256(b"".join(bits(tensor)[1] for tensor in tensors)).hexdigest()


class Run:
    def __init__(self, *, fp8=True, seed=0, resident=False):
        torch.manual_seed(seed)
        self.model = torch.nn.parallel.DistributedDataParallel(Transformer())
        self.params, self.fp8 = list(self.model.parameters()), fp8
        options = {"client": CLIENT, "resident": resident, "process_group": dist.group.WORLD}
        if fp8:
            self.optimizer = fp8d.optim.AdamW(
                self.params, lr=3e-3, max_norm=1, format="e4m3fn", **options
            )
        else:
            self.optimizer = torch.optim.AdamW(self.params, lr=3e-3)

    def backward(self, step):
        """Returns the loss over all ranks. Gradients are averaged in an order that is fixed, as
        DDP's is not: it regroups them after its first step."""
        self.optimizer.zero_grad()
        with self.model.no_sync():
            loss = self.model(batch(step, RANK))
            loss.backward()
        tensors = [loss.detach(), *(param.grad for param in self.params)]
        flat = torch.nn.utils.parameters_to_vector(tensors)
        dist.all_reduce(flat)
        torch.nn.utils.vector_to_parameters(flat / WORLD, tensors)
        return tensors[0].item()

    def train(self, steps):
        losses = []
        for step in steps:
            losses.append(self.backward(step))
            if not self.fp8:
                torch.nn.utils.clip_grad_norm_(self.params, 1)
            self.optimizer.step()
        return losses

    def fingerprint(self):
        codes = [self.optimizer.quantized(param) for param in self.params if param.ndim > 1]
        return digest([*self.params, *(q.data for q in codes), *(q.scale_inv for q in codes)])


def training():
    run, path = Run(resident=True), FOLDER / f"{RANK}.pt"
    losses = run.train(range(STEPS - 10))
    torch.save([run.model.state_dict(), run.optimizer.state_dict()], path)
    losses += run.train(range(STEPS - 10, STEPS))
    resumed = Run(seed=1)
    for part, saved in zip([resumed.model, resumed.optimizer], torch.load(path), strict=True):
        part.load_state_dict(saved)
    resumed.train(range(STEPS - 10, STEPS))
    state = run.optimizer.state.values()
    return {
        "losses": losses,
        "f32_losses": Run(fp8=False).train(range(STEPS)),
        "weights": run.fingerprint(),
        "resumed_weights": resumed.fingerprint(),
        "owned": sum(entry["exp_avg"].numel() for entry in state),
        "elements": sum(param.numel() for param in run.params),
    }


def overflow():
    """The last rank gets an Inf in the first parameter, which it does not own, and in its own."""
    run, unbroken, seen = Run(), Run(), []
    run.train([0])
    before = run.fingerprint()
    for index in (0, -1):
        run.backward(1)
        if RANK == WORLD - 1:
            run.params[index].grad.view(-1)[index] = torch.inf
        run.optimizer.step()
        seen.append(run.optimizer.skipped and run.fingerprint() == before)
    run.train([1])
    unbroken.train([0, 1])
    return {"skipped": seen, "after_skips": run.fingerprint() == unbroken.fingerprint()}


def odd_weights(scaling, **options):
    """Three steps on ragged weights of every kind, which the ranks' shares cut within tiles."""
    torch.manual_seed(2)
    values = [torch.randn(shape) for shape in [(2, 131, 201), (7,), (3, 3), (150, 333), (9, 40)]]
    values[2] = values[2].bfloat16()
    values[3] = fp8d.Float8Tensor.quantize(values[3], "e5m2", scaling, heuristic="performance")
    params = [torch.nn.Parameter(value) for value in values]
    options |= {"format": "e4m3fn", "scaling": scaling, "client": CLIENT}
    optimizer = fp8d.optim.AdamW(params, lr=0.1, **options)
    for step in range(3):
        for param in params[: 4 + step % 2]:  # the last one starts late, then pauses
            param.grad = torch.randn(param.shape, dtype=param.dtype)
        optimizer.step(inv_scale=0.5)
        optimizer.zero_grad()
    return params, optimizer


def cast_of(params, optimizer):
    casts = [optimizer.quantized(param) for param in params if param.ndim > 1]
    parts = [part for q in casts for part in (q.data, q.scale_inv)]
    values = [param + 0 for param in params]
    return digest([*values, *parts, params[3].transposed().data])


def shards():
    seen = {}
    for scaling in SCALINGS:
        params, alone = odd_weights(scaling)
        digests = [cast_of(params, alone)]
        for resident in (False, True):
            shared, sharded = odd_weights(
                scaling, process_group=dist.group.WORLD, resident=resident
            )
            digests.append(cast_of(shared, sharded))
        gathered = sharded.full_state_dict()
        for own, optimizer in ((params, alone), (shared, sharded)):
            optimizer.load_state_dict(gathered)
            digests.append(cast_of(own, optimizer))
        seen[scaling] = digests
    return {"casts": seen}


def check_same_as_alone(run, **options):
    assert run(**options) == run()


def check_infinite_weight(**options):
    """Adam's weight decay would turn Inf into NaN, so the codes are those that loading makes."""
    param = torch.nn.Parameter(torch.randn(8, 50, generator=torch.Generator().manual_seed(0)))
    optimizer = fp8d.optim.AdamW([param], format="e5m2", **options)
    kit.train(optimizer, [param], [1])
    saved = optimizer.full_state_dict()
    saved["state"][0]["master"][7, 7] = torch.inf
    optimizer.load_state_dict(saved)
    got, wanted = optimizer.quantized(param), CLIENT.quantize(saved["state"][0]["master"], "e5m2")
    assert digest([got.data, got.scale_inv]) == digest([wanted.data, wanted.scale_inv])


def unusual_steps(**options):
    """A step at lr 0, strided and empty parameters, maximize, and a copy of the optimizer."""
    params, optimizer = kit.mixed(**options)
    extra = [torch.randn(4, 3, 5, 5).to(memory_format=torch.channels_last), torch.zeros(0, 2)]
    params += map(torch.nn.Parameter, extra)
    optimizer.add_param_group({"params": params[-2:], "maximize": True})
    kit.train(optimizer, params, [1])
    optimizer.param_groups[1]["lr"] = 0
    kit.train(optimizer, params, [2])
    optimizer.param_groups[1]["lr"] = 0.1
    params, optimizer = copy.deepcopy((params, optimizer))
    kit.train(optimizer, params, [3])
    return kit.snapshot(optimizer)


def wide_steps(**options):
    params, optimizer = kit.wide(**options)
    kit.train(optimizer, params, [1, 2, 3])
    return kit.snapshot(optimizer)


def check_one_rank_touches_its_state(**options):
    """Then only that rank knows that the codes must be made anew."""
    (params, optimizer), (twins, alone) = kit.mixed(**options), kit.mixed()
    kit.train(optimizer, params, [1])
    if RANK == WORLD - 1:
        for entry in optimizer.state.values():
            entry.update({"master": entry["master"].clone()} if "master" in entry else {})
    kit.train(optimizer, params, [2])
    kit.train(alone, twins, [1, 2])
    assert kit.snapshot(optimizer) == kit.snapshot(alone)


def check_shares_in_other_hands(**options):
    """Any order of the ranks' states loads, but one that leaves a gap raises on every rank."""
    params, optimizer = kit.mixed(**options)
    kit.train(optimizer, params, [1])
    wanted, shares = kit.snapshot(optimizer), [None] * WORLD
    dist.all_gather_object(shares, copy.deepcopy(optimizer.state_dict()))
    optimizer.load_state_dict(shares[RANK - 1])
    assert kit.snapshot(optimizer) == wanted

    with pytest.raises(ValueError, match="no rank has the state of element"):
        optimizer.load_state_dict(shares[0])
    with pytest.raises(ValueError, match="the ranks differ"):
        optimizer.load_state_dict(shares[RANK] | ({} if RANK else {"state": {}}))
    shares[0]["state"][7]["exp_avg"] = torch.zeros(20, 6)
    with pytest.raises((ValueError, fp8d.UnavailableError), match=r"\[20, 6\]|another rank"):
        optimizer.load_state_dict(shares[RANK])
    assert kit.snapshot(optimizer) == wanted


def check_long_run_of_skips(**options):
    params, optimizer = kit.mixed(**options)
    kit.give_gradients(params, 1, torch.nan if RANK else 1)
    with pytest.raises(FloatingPointError, match="20 steps in a row"):
        for _ in range(20):
            optimizer.step()


def outcomes():
    """The traceback of each check, or None. They compare whole states, so all ranks fail alike."""
    checks = {f"edit: {name}": partial(kit.check_edit, name) for name in kit.EDITS}
    for name in kit.STATE_CHANGES:
        checks[f"state: {name}"] = partial(kit.check_state_change, name)
    for model_first, whole in product((False, True), repeat=2):
        check = partial(kit.check_resume, model_first, whole=whole, max_norm=1)
        checks[f"resume: {model_first=}, {whole=}"] = check
    files = ["full.pt", *([f"rank{RANK}.pt"] if WORLD == 2 else [])]
    for folder, file in product(("default", "no-format"), files):
        checks[f"stored: {folder}/{file}"] = partial(check_resume, folder, file, with_model=False)
    for variant in (
        {"moments": "bf16"},
        {"moments": "fp8"},
        {"scaling": "tensor", "amax_history": 2},
    ):
        checks[f"options: {variant}"] = partial(check_same_as_alone, partial(wide_steps, **variant))
        for whole in (False, True):
            check = partial(kit.check_resume, True, whole=whole, make=kit.wide, **variant)
            checks[f"resume: {variant}, {whole=}"] = check
    checks |= {
        "options: changed": partial(check_same_as_alone, kit.changed_options),
        "options: unusual": partial(check_same_as_alone, unusual_steps),
        "state: touched on one rank": check_one_rank_touches_its_state,
        "resume: in other hands": check_shares_in_other_hands,
        "nonfinite: a weight": check_infinite_weight,
        "nonfinite: every gradient": check_long_run_of_skips,
    }
    seen = {}
    for (name, check), resident in product(checks.items(), (False, True)):
        try:
            check(client=CLIENT, resident=resident, process_group=dist.group.WORLD)
            seen[f"{name}, {resident=}"] = None
        except AssertionError:
            seen[f"{name}, {resident=}"] = traceback.format_exc()
    return {"outcomes": seen}


def killed_daemon():
    run = Run()
    run.train([0])
    before = run.fingerprint()
    dist.barrier()
    if RANK == 1:
        os.kill(VICTIM, signal.SIGKILL)
    try:
        run.train([1])
    except fp8d.Error as error:
        return {"failure": error.status, "unchanged": run.fingerprint() == before}
    return {"failure": None}


def group_threads_left():
    """A thread can stay listed for a moment after it is joined."""
    for _ in range(200):
        left = GROUP_THREADS & set(os.listdir("/proc/self/task"))
        if not left:
            break
        time.sleep(0.05)
    return len(left)


seen = training() | overflow() | shards() | outcomes() | killed_daemon()
leave_group()
seen |= {"group_threads": len(GROUP_THREADS), "group_threads_left": group_threads_left()}
(FOLDER / f"{RANK}.json").write_text(json.dumps(seen))
