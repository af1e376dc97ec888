"""Resumes the optimizer states that release 0.1.0 saved, on one rank or on several."""

from pathlib import Path

import torch

import fp8d
from support import bits

STORED = Path(__file__).resolve().parents[3] / "tests/compat/stored/1/python/optimizer"


def values(tensors):
    return [bits(tensor + 0) for tensor in tensors]


def check_resume(folder, file, *, with_model, **options):
    """That release restored the parameters from the masters, so the model's file is optional."""
    from_float8 = fp8d.Float8Tensor.quantize  # importing the class lets torch.load accept it
    run = torch.load(STORED / folder / "run.pt")
    start = [param.clone() for param in run["params"]]
    if not with_model:
        start = [torch.ones(param.shape, dtype=param.dtype) for param in start]
        start[4] = from_float8(start[4], "e5m2", "row")
    params = [torch.nn.Parameter(value) for value in start]
    optimizer = fp8d.optim.AdamW([{"params": params[:2]}, {"params": params[2:]}], **options)
    optimizer.load_state_dict(torch.load(STORED / folder / file))
    assert values(params) == values(run["params"])
    format = "e4m3fn" if folder == "default" else None
    assert [group["format"] for group in optimizer.param_groups] == [format, format]

    for grads in run["grads"]:
        for param, grad in zip(params, grads, strict=True):
            param.grad = grad
        optimizer.step()
    state, wanted = optimizer.full_state_dict()["state"], run["wanted"]
    assert values(params) == values(wanted["values"])
    for index, param in enumerate(params):
        entry = {"master": param} | state[index]  # an f32 parameter can be its own master
        assert int(entry["step"]) == int(wanted["step"][index])
        for name in ("master", "exp_avg", "exp_avg_sq"):
            assert bits(entry[name]) == bits(wanted[name][index]), (index, name)
