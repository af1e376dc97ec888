"""Trains the example's GPT with each kind of moments, and compares its loss with that of PyTorch's
AdamW in f32. The loss is on the last tenth of the text, which training never sees.

It exits with 1 if one differs by 1% or more.
"""

import argparse
import sys
from collections.abc import Callable

import torch
from bench_optimizer import ROOT, fp8d

sys.path.append(str(ROOT / "examples"))
from train import CONTEXT, TEXT, Transformer

TRAINING, HELD_OUT = TEXT.split(len(TEXT) * 9 // 10)
SETTINGS = {"lr": 3e-3, "weight_decay": 0.1}


def final_loss(dtype: torch.dtype, make_optimizer: Callable, steps: int, seed: int) -> float:
    torch.manual_seed(seed)
    model = Transformer(width=96).to(dtype)
    optimizer = make_optimizer(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, SETTINGS["lr"], steps, pct_start=0.05, cycle_momentum=False
    )
    for _ in range(steps):
        starts = torch.randint(len(TRAINING) - CONTEXT, (16, 1))
        optimizer.zero_grad()
        model(TRAINING[starts + torch.arange(CONTEXT + 1)]).backward()
        if not isinstance(optimizer, fp8d.optim.AdamW):
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        return model.float()(HELD_OUT.unfold(0, CONTEXT + 1, CONTEXT)).item()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--dtype", choices=["float32", "bfloat16"], default="bfloat16", help="of fp8d's parameters"
    )
    arguments = parser.parse_args()
    run, dtype = (arguments.steps, arguments.seed), getattr(torch, arguments.dtype)
    wanted = final_loss(torch.float32, lambda params: torch.optim.AdamW(params, **SETTINGS), *run)
    print(f"torch.optim.AdamW, float32: {wanted:.4f}", flush=True)
    differences = []
    for moments in ("f32", "bf16", "fp8"):
        options = SETTINGS | {"max_norm": 1.0, "moments": moments}
        loss = final_loss(
            dtype, lambda params, options=options: fp8d.optim.AdamW(params, **options), *run
        )
        differences.append(loss / wanted - 1)
        print(
            f"{arguments.dtype}, {moments} moments: {loss:.4f} ({differences[-1]:+.2%})", flush=True
        )
    return max(map(abs, differences)) >= 0.01


if __name__ == "__main__":
    sys.exit(main())
