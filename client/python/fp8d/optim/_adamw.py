"""AdamW as a torch.optim.Optimizer."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.optim.optimizer import ParamsT

from .._client import Client
from .._default import default_client
from .._dtypes import DType, name_of
from .._memory import as_scalar
from .._operands import Quantized, Resident, Scaling, op, tile_of
from .._storage import CastRule
from ..tensor import Float8Tensor
from ._layout import MOMENTS, Bucket, Saved, Weight
from ._steps import LoneRank, Ranks, Step

_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_FORMATS = ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz")


class AdamW(torch.optim.Optimizer):
    """AdamW on f32 master weights, with unscaling, global-norm clipping and an FP8 cast.

    A plain parameter of two or more dimensions is cast by its group's `format` and `scaling`, and
    then holds the dequantized values; with `format=None` it keeps its dtype, as smaller ones do.
    A Float8Tensor parameter keeps its own format. Gradients stay as they are, and one that is not
    finite skips the step. A parameter's master weight is taken from it at its first step.

    With `process_group`, each rank keeps the state of its share of the weights only. All ranks must
    have the same parameters and, as after DDP's averaging, the same gradients. With `resident`,
    the engine holds the state until the optimizer is dropped.
    """

    _step_supports_amp_scaling = True  # so torch.amp.GradScaler hands over its scale

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        *,
        max_norm: float | None = None,
        format: DType = "e4m3fn",
        scaling: Scaling = "tensor",
        pow2: bool = False,
        client: Client | None = None,
        resident: bool = False,
        process_group: Any = None,
    ) -> None:
        if max_norm is not None and not max_norm >= 0:
            raise ValueError(f"max_norm is {max_norm}, but must be 0 or more, or None")
        self.max_norm = max_norm
        self.grad_norm = torch.zeros((), dtype=torch.float32)
        """The last step's gradient norm, after unscaling and before clipping."""
        self._flag = torch.zeros((), dtype=torch.int32)
        self._client, self._resident, self._process_group = client, resident, process_group
        self._runner: LoneRank | Ranks | None = None
        self._buckets: list[Bucket] = []
        self._weights: dict[torch.Tensor, Weight] = {}
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, defaults | {"format": format, "scaling": scaling, "pow2": pow2})

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        _check_group(self.defaults | param_group)
        super().add_param_group(param_group)

    def __getstate__(self) -> Any:
        raise TypeError("this optimizer cannot be copied or pickled: use its state_dict()")

    @property
    def skipped(self) -> bool:
        """Whether the last step was skipped, because a gradient or their norm was not finite."""
        return bool(self._flag)

    def quantized(self, param: torch.Tensor) -> Quantized:
        """The codes and scales of an FP8 weight, which each step overwrites."""
        weight = self._weights.get(param)
        if not weight or not weight.rule:
            raise ValueError("the parameter is no FP8 weight, or has not had its first step")
        own = param._storage.parts if isinstance(param, Float8Tensor) else weight.quantized
        result: Quantized = own
        return result

    def step(self, closure: Callable[[], Any] | None = None, *, inv_scale: Any = None) -> Any:
        """Takes one step. `inv_scale`, a number or an f32 tensor, multiplies the gradients."""
        loss = None
        if closure:
            with torch.enable_grad():
                loss = closure()
        with torch.no_grad():
            self._step(as_scalar(inv_scale))
        return loss

    def _step(self, unscale: Any) -> None:
        active = [
            (group, [p for p in group["params"] if p.grad is not None and p.numel()])
            for group in self.param_groups
        ]
        new = [(group, p) for group, params in active for p in params if p not in self._weights]
        if new:
            self._adopt(self._make_bucket(new, {}), publish=False)
        groups = [(group, [self._weights[p] for p in params]) for group, params in active if params]
        if not groups or not self._runner:
            return
        device = groups[0][1][0].param.device
        self.grad_norm = torch.zeros((), dtype=torch.float32, device=device)
        self._flag = torch.zeros((), dtype=torch.int32, device=device)
        if hasattr(self, "found_inf"):
            self._flag.copy_(torch.as_tensor(self.found_inf).reshape(()))
        loss_scale = getattr(self, "grad_scale", None)
        if loss_scale is not None and unscale is not None:
            raise ValueError("a GradScaler brings its own scale: leave out inv_scale")
        step = Step(groups, self.max_norm, self.grad_norm, self._flag, unscale, loss_scale)
        self._runner.step(step, self._buckets)

    def _runner_for(self, device: torch.device) -> LoneRank | Ranks:
        if not self._runner:
            client, group = self._client or default_client(device), self._process_group
            alone = group is None or dist.get_world_size(group) == 1
            self._runner = LoneRank(client) if alone else Ranks(client, group, device)
        return self._runner

    def _make_bucket(
        self, members: list[tuple[dict[str, Any], torch.Tensor]], saved: Saved
    ) -> Bucket:
        """Lays out these parameters, with their saved state if they have one."""
        device = self._buckets[0].device if self._buckets else members[0][1].device
        weights = [Weight(param, _rule_of(group, param, device)) for group, param in members]
        return self._runner_for(device).bucket(weights, self._resident, saved)

    def _adopt(self, bucket: Bucket, *, publish: bool) -> None:
        assert self._runner
        self._runner.recast(bucket, publish=publish)
        for weight in bucket.weights:
            self._weights[weight.param] = weight
            place = {"first": weight.first, "bucket": len(self._buckets)}
            self.state[weight.param] = weight.state | place
        self._buckets.append(bucket)

    def state_dict(self) -> dict[str, Any]:
        """This rank's state. Of a sharded optimizer, it loads into the same rank of as many."""
        result: dict[str, Any] = super().state_dict()
        params = [param for group in self.param_groups for param in group["params"]]
        x, out = [], []
        for index, live in result["state"].items():
            result["state"][index] = entry = dict(live)
            for name, value in live.items():
                if isinstance(value, Resident):
                    shape = () if name == "step" else self._weights[params[index]].part_shape
                    dtype = torch.int64 if name == "step" else torch.float32
                    entry[name] = torch.empty(shape, dtype=dtype)
                    x.append(value)
                    out.append(entry[name])
        if x and self._runner:
            self._runner.client.run(op("copy", x=x, out=out))
        for group in result["param_groups"]:
            group["format"] = group["format"] and name_of(group["format"])
        return result

    def full_state_dict(self) -> dict[str, Any]:
        """The state of all ranks, which loads into any number of them. Every rank must call it."""
        result = self.state_dict()
        if not isinstance(self._runner, Ranks):
            return result
        params = [param for group in self.param_groups for param in group["params"]]
        for index, entry in sorted(result["state"].items()):
            own = {name: entry[name].cpu().clone() for name in ("step", *MOMENTS) if name in entry}
            parts: list[Any] = [None] * self._runner.world
            dist.all_gather_object(parts, own, self._process_group)
            parts = [part for part in parts if part]
            entry.update(first=0, step=parts[0]["step"])
            for name in MOMENTS:
                whole = torch.cat([part[name].reshape(-1) for part in parts])
                entry[name] = whole.view(params[index].shape)
        return result

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restores the state, and the parameters from its master weights. Every rank must call it.

        It also takes the state of torch.optim.AdamW, with the parameters as master weights.
        """
        saved_groups = [self.defaults | group for group in state_dict["param_groups"]]
        for group in saved_groups:
            _check_group(group)
        sizes = [[len(g["params"]) for g in groups] for groups in (saved_groups, self.param_groups)]
        if sizes[0] != sizes[1]:
            raise ValueError(f"the saved groups have {sizes[0]} parameters, but these {sizes[1]}")
        members: dict[int, list[tuple[dict[str, Any], torch.Tensor]]] = {}
        saved = {}
        for group, own in zip(saved_groups, self.param_groups, strict=True):
            for index, param in zip(group["params"], own["params"], strict=True):
                if state_dict["state"].get(index) and param.numel():
                    saved[param] = state_dict["state"][index]
                    members.setdefault(saved[param].get("bucket", 0), []).append((group, param))
        with torch.no_grad():
            buckets = [self._make_bucket(members[number], saved) for number in sorted(members)]
            super().load_state_dict({"state": {}, "param_groups": saved_groups})
            self._buckets, self._weights = [], {}
            for bucket in buckets:
                self._adopt(bucket, publish=True)


def _check_group(group: dict[str, Any]) -> None:
    for name in ("lr", "eps", "weight_decay"):
        if not group[name] >= 0:
            raise ValueError(f"{name} is {group[name]}, but must be 0 or more")
    if len(group["betas"]) != 2 or not all(0 <= beta < 1 for beta in group["betas"]):
        raise ValueError(f"betas are {group['betas']}, but must be two from 0 to below 1")
    if group["format"] is not None and name_of(group["format"]) not in _FORMATS:
        raise ValueError(f"format is {group['format']}: use {', '.join(_FORMATS)} or None")
    tile_of(group["scaling"])
    for name in ("amsgrad", "maximize"):
        if group.get(name):
            raise ValueError(f"fp8d's AdamW has no {name}")


def _rule_of(group: dict[str, Any], param: torch.Tensor, device: torch.device) -> CastRule | None:
    if param.dtype not in _FLOATS:
        raise TypeError(f"a parameter is {param.dtype}, but must be float32, float16 or bfloat16")
    if param.device != device:
        raise ValueError(f"parameters are on {device} and {param.device}: use an optimizer each")
    if isinstance(param, Float8Tensor):
        if not param._is_whole():
            raise ValueError("a Float8Tensor parameter must be whole, not a view of a part")
        return param._storage.rule
    if group["format"] is None or param.ndim < 2:
        return None
    return CastRule(name_of(group["format"]), group["scaling"], group["pow2"])
