"""Trains the GPT of train.py under FSDP2, with weights that are all-gathered as FP8.

    torchrun --nproc-per-node 2 train_fsdp.py --steps 50 --checkpoint run
    torchrun --nproc-per-node 3 train_fsdp.py --steps 100 --checkpoint run

The second command goes on from the first one's checkpoint.
"""

import argparse
import os
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from train import Transformer, batch, join_group, leave_group

import fp8d


def sharded_model(device: torch.device) -> nn.Module:
    torch.manual_seed(0)
    model = Transformer().to(device)
    mesh = init_device_mesh(device.type, (dist.get_world_size(),))
    for block in model.blocks:
        for layer in (block.linear1, block.linear2):
            layer.weight = nn.Parameter(fp8d.Float8Tensor.quantize(layer.weight, "e4m3fn", "row"))
        fully_shard(block, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def state_of(model: nn.Module, optimizer: torch.optim.Optimizer, step: int) -> dict[str, Any]:
    model_state, optimizer_state = get_state_dict(model, optimizer)
    return {"model": model_state, "optimizer": optimizer_state, "step": step}


def resume(model: nn.Module, optimizer: torch.optim.Optimizer, checkpoint: Path) -> int:
    state = state_of(model, optimizer, 0)
    dcp.load(state, checkpoint_id=checkpoint)
    set_state_dict(
        model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
    )
    return state["step"]


def train(steps: int, moments: str, checkpoint: Path | None, device: torch.device) -> None:
    model, rank = sharded_model(device), dist.get_rank()
    optimizer = fp8d.optim.AdamW(model.parameters(), lr=3e-3, max_norm=1.0, moments=moments)
    done = resume(model, optimizer, checkpoint) if checkpoint and checkpoint.exists() else 0
    for step in range(done + 1, steps + 1):
        loss = model(batch(step, rank).to(device))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if rank == 0 and step % 10 == 0:
            print(f"step {step}: loss {loss.item():.3f}, gradient norm {optimizer.grad_norm:.3f}")
    if checkpoint and steps > done:
        dcp.save(state_of(model, optimizer, steps), checkpoint_id=checkpoint)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--moments", choices=["f32", "bf16", "fp8"], default="bf16")
    parser.add_argument("--checkpoint", type=Path, help="a folder to resume from and to save in")
    arguments = parser.parse_args()
    if "RANK" not in os.environ:
        parser.error("start it with torchrun")
    train(arguments.steps, arguments.moments, arguments.checkpoint, join_group())
    leave_group()


if __name__ == "__main__":
    main()
