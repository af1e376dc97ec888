"""Trains a small byte-level GPT with FP8 weights, on one rank or on several.

    python train.py
    torchrun --nproc-per-node 2 train.py

FP8D_SERVER names a daemon; without it, each rank has an engine of its own.
"""

import argparse
import gc
import os
from pydoc_data.topics import topics

import torch
import torch.distributed as dist
import torch.distributed.nn  # if PyTorch loads it later, it holds the process group for ever
from torch import nn

import fp8d

TEXT = torch.tensor(list("".join(topics.values()).encode()))  # Python's language reference
CONTEXT = 32


class Transformer(nn.Module):
    def __init__(self, width: int = 64, layers: int = 2) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(256, width), nn.Embedding(CONTEXT, width)
        options = {"dropout": 0.0, "activation": "gelu", "batch_first": True, "norm_first": True}
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 4, 4 * width, **options) for _ in range(layers)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 256))

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        """The loss of predicting each byte from those before it."""
        hidden = self.tokens(text[:, :-1]) + self.positions.weight
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT, text.device)
        for block in self.blocks:
            hidden = block(hidden, mask, is_causal=True)
        return nn.functional.cross_entropy(self.head(hidden).transpose(1, 2), text[:, 1:])


def batch(step: int, rank: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(1000 * step + rank)
    starts = torch.randint(len(TEXT) - CONTEXT, (8, 1), generator=generator)
    return TEXT[starts + torch.arange(CONTEXT + 1)]


def train(steps: int, scaling: str, device: torch.device) -> None:
    torch.manual_seed(0)
    model, rank, group = Transformer().to(device), 0, None
    if dist.is_initialized():
        rank, group = dist.get_rank(), dist.group.WORLD
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = fp8d.optim.AdamW(
        model.named_parameters(),
        lr=3e-3,
        max_norm=1.0,
        format="e4m3fn",
        scaling=scaling,
        process_group=group,
    )
    for step in range(1, steps + 1):
        optimizer.zero_grad()
        loss = model(batch(step, rank).to(device))
        loss.backward()
        optimizer.step()
        if rank == 0 and step % 10 == 0:
            print(f"step {step}: loss {loss.item():.3f}, gradient norm {optimizer.grad_norm:.3f}")


def join_group() -> torch.device:
    """Joins the other ranks, if torchrun has started some, and returns this one's device."""
    on_gpu = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', '0')}" if on_gpu else "cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    if "RANK" in os.environ:
        dist.init_process_group("nccl" if on_gpu else "gloo")
    return device


def leave_group() -> None:
    """Gloo's threads end only with the last reference to their group, and one that is still at
    work when Python exits aborts the process. So nothing else may hold the group by now."""
    gc.collect()
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--scaling", default="tensor")
    arguments = parser.parse_args()
    train(arguments.steps, arguments.scaling, join_group())
    if dist.is_initialized():
        leave_group()


if __name__ == "__main__":
    main()
