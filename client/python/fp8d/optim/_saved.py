"""Reads what `state_dict()` gave: this optimizer's of any release, or torch.optim.AdamW's."""

from typing import Any

import torch

from .._client import Client
from ._entries import Entry
from ._layout import Weight
from ._options import Group, check_group
from ._share import from_shares

# They say how a run executed, not what it computed, so a saved True is no reason to refuse it.
_NOT_LOADED = ("capturable", "differentiable", "decoupled_weight_decay")


def merged_groups(own: list[Group], state_dict: dict[str, Any]) -> list[Group]:
    """The groups as they will be after loading: with each option that the saved ones lack."""
    saved, state = state_dict["param_groups"], state_dict["state"]
    sizes = [[len(group["params"]) for group in groups] for groups in (saved, own)]
    if sizes[0] != sizes[1]:
        raise ValueError(
            f"the saved parameter groups have {sizes[0]} parameters, but these have {sizes[1]}"
        )
    merged = []
    for mine, theirs in zip(own, saved, strict=True):
        kept = {name: mine[name] for name in ("params", *_NOT_LOADED) if name in mine}
        if any(restores_parameter(state.get(key, {})) for key in theirs["params"]):
            kept["remainders"] = False  # so that it goes on to the same bits, ties included
        merged.append(mine | theirs | kept)
        check_group(merged[-1])
    return merged


def saved_entries(own: list[Group], state_dict: dict[str, Any]) -> dict[Any, Any]:
    """The saved state by parameter. What belongs to no parameter keeps its key, as in PyTorch."""
    params = {
        key: param
        for mine, theirs in zip(own, state_dict["param_groups"], strict=True)
        for key, param in zip(theirs["params"], mine["params"], strict=True)
    }
    return {
        params.get(key, key): from_shares(value) if key in params else value
        for key, value in state_dict["state"].items()
    }


def restores_parameter(entry: Entry) -> bool:
    """Only release 0.1.0 wrote the key `bucket`. Its manual promised that loading restores the
    parameters from the masters, so its users may have saved no model."""
    return "bucket" in entry


def restore_parameter(client: Client, weight: Weight, master: torch.Tensor) -> None:
    """Gives the parameter what its whole master rounds to."""
    param, rule = weight.data, weight.rule
    master = master.to(param.device, torch.float32)
    if not rule:
        param.copy_(master)
    elif weight.kind.is_float8:
        client.quantize(master, out=param._storage.parts, **rule.options())
        torch.autograd.graph.increment_version(param)
    else:
        cast = client.quantize(master, rule.format, rule.scaling, **rule.options())
        client.dequantize(cast, out=param)
