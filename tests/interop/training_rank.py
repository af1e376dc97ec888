"""One rank of test_training.py: runs each scenario, and writes what it saw to FOLDER/RANK.json.

usage: training_rank.py FOLDER PID_OF_SECOND_DAEMON ADDRESS ADDRESS
"""

import hashlib
import json
import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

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
            self.optimizer = fp8d.optim.AdamW(self.params, lr=3e-3, max_norm=1, **options)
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
    torch.save(run.optimizer.state_dict(), path)
    losses += run.train(range(STEPS - 10, STEPS))
    resumed = Run(seed=1)
    resumed.optimizer.load_state_dict(torch.load(path))
    resumed.train(range(STEPS - 10, STEPS))
    state = run.optimizer.state_dict()["state"].values()
    return {
        "losses": losses,
        "f32_losses": Run(fp8=False).train(range(STEPS)),
        "weights": run.fingerprint(),
        "resumed_weights": resumed.fingerprint(),
        "owned": sum(entry["master"].numel() for entry in state if "master" in entry),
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
    optimizer = fp8d.optim.AdamW(params, lr=0.1, scaling=scaling, client=CLIENT, **options)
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


def stored():
    """State that 0.1.0 saved on two ranks. A difference raises, and so fails the run."""
    resumed = 0
    for folder in ("default", "no-format"):
        for file in ["full.pt", *([f"rank{RANK}.pt"] if WORLD == 2 else [])]:
            for resident in (False, True):
                options = {"client": CLIENT, "resident": resident}
                check_resume(
                    folder, file, with_model=resident, process_group=dist.group.WORLD, **options
                )
                resumed += 1
    return {"stored": resumed}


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


seen = training() | overflow() | shards() | stored() | killed_daemon()
leave_group()
seen |= {"group_threads": len(GROUP_THREADS), "group_threads_left": group_threads_left()}
(FOLDER / f"{RANK}.json").write_text(json.dumps(seen))
