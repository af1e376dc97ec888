"""AdamW as a torch.optim.AdamW."""

import copy
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch.optim.optimizer import ParamsT

from .._client import Client
from .._default import default_client
from .._dtypes import DType, name_of
from .._operands import Quantized, Scaling
from ..tensor import Float8Tensor
from . import _courier
from ._driver import Driver
from ._entries import HISTORY, Entry, own_part
from ._fields import MASTERS, convert
from ._options import (
    Group,
    check_can_capture,
    check_group,
    check_parameters,
    check_scaler_sees_gradients,
    data_of,
    grad_of,
    is_capturable,
    members_of,
)
from ._ranks import Ranks
from ._resident import explain_loss, fetched, plain
from ._saved import merged_groups, saved_entries
from ._share import as_shares
from ._skips import MOST_SKIPS
from ._steps import Run, Step

if TYPE_CHECKING:
    from typing_extensions import Self

_HOST = torch.device("cpu")


def _is_capturing() -> bool:
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


class AdamW(torch.optim.AdamW):
    """torch.optim.AdamW with f32 master weights, unscaling, global-norm clipping and an FP8 cast.

    With `format`, a plain parameter of two or more dimensions is cast by its group's `format` and
    `scaling`, and then holds the dequantized values. A Float8Tensor parameter keeps its own format.
    A master weight yields to any edit of its parameter. Gradients stay as they are, and one that is
    not finite skips the step.

    `moments` is "f32", or "bf16" or "fp8", which round stochastically by `seed`. A bf16 parameter
    keeps only the low half of its master, unless `remainders` is False. With `amax_history`, FP8
    weights have delayed scaling. With `offload`, the host holds the state and takes the steps.

    Parameters may be DTensors, as under FSDP2. With `process_group`, each rank keeps the state of
    its share of the weights only. All ranks must have the same parameters and, as after DDP's
    averaging, the same gradients. With `resident`, the engine holds the state.

    A lone rank's step never waits for a GPU. With `capturable`, a CUDA graph can hold it.
    """

    _step_supports_amp_scaling = True  # so torch.amp.GradScaler hands over its scale

    def __init__(
        self,
        params: ParamsT,
        lr: float | torch.Tensor = 1e-3,
        betas: tuple[float | torch.Tensor, float | torch.Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        max_norm: float | None = None,
        format: DType = None,
        scaling: Scaling = "tensor",
        pow2: bool = False,
        client: Client | None = None,
        resident: bool = False,
        process_group: Any = None,
        moments: str = "f32",
        seed: int = 0,
        remainders: bool = True,
        amax_history: int = 0,
        margin: int = 0,
        offload: bool = False,
    ) -> None:
        if max_norm is not None and not max_norm > 0:
            raise ValueError(f"max_norm is {max_norm}, but must be above 0, or None not to clip")
        self.max_norm = max_norm
        self.grad_norm = torch.zeros((), dtype=torch.float32)
        """The last step's gradient norm, after unscaling and before clipping."""
        self._skipped: bool | torch.Tensor = False
        self._own_defaults = {"format": format, "scaling": scaling, "pow2": pow2}
        self._own_defaults |= {"moments": moments, "seed": seed, "remainders": remainders}
        self._own_defaults |= {"amax_history": amax_history, "margin": margin}
        self._offload = offload
        self._courier: _courier.Courier | None = None
        self._client, self._resident, self._process_group = client, resident, process_group
        self._driver: Driver | None = None
        super().__init__(
            params,
            lr,
            tuple(float(beta) if isinstance(beta, int) else beta for beta in betas),
            eps,
            weight_decay,
            amsgrad,
            maximize=maximize,
            foreach=foreach,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
        )

    def add_param_group(self, param_group: Group) -> None:
        # PyTorch's constructor makes the defaults, and adds the first groups before it returns.
        for name, value in self._own_defaults.items():
            self.defaults.setdefault(name, value)
        if isinstance(param_group, dict):
            check_group(self.defaults | param_group)
        super().add_param_group(param_group)

    def __getstate__(self) -> dict[str, Any]:
        names = ["max_norm", "grad_norm", "_skipped", "_own_defaults"]
        names += ["_client", "_resident", "_process_group", "_offload"]
        own = {name: getattr(self, name) for name in names}
        return {**super().__getstate__(), **own, "_driver": None, "_courier": None}

    def __deepcopy__(self, memo: dict[int, Any]) -> "Self":
        """The copy shares the client and the process group, which cannot be copied."""
        result = memo[id(self)] = object.__new__(type(self))
        memo.update({id(shared): shared for shared in (self._client, self._process_group)})
        result.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return result

    @property
    def skipped(self) -> bool:
        """Whether the last step was skipped, because a gradient or their norm was not finite.

        On a GPU, it waits for that step.
        """
        return bool(self._skipped)

    def quantized(self, param: torch.Tensor) -> Quantized:
        """The codes and scales of an FP8 weight, which each step overwrites.

        Those of a plain parameter are the last step's, whatever was written to it since. Of a
        DTensor, they are those of this rank's shard.
        """
        if isinstance(param, Float8Tensor) and param._is_whole():
            parts: Quantized = param._storage.parts
            return parts
        weight = self._driver.weights.get(param) if self._driver else None
        if not weight or not weight.rule or weight.master_version < 0:
            labels = (m.label for m in members_of(self.param_groups) if m.param is param)
            raise ValueError(
                f"{next(labels, 'a tensor that this optimizer lacks')} has no FP8 codes: it needs "
                "a group with a format, two or more dimensions, and a first step"
            )
        result: Quantized = weight.quantized
        return result

    def master(self, param: torch.Tensor) -> torch.Tensor:
        """A copy in f32 of a parameter's master weights, as the last step left them.

        Of a DTensor it is a DTensor. With `process_group`, it is this rank's share.
        """
        weight = self._driver.weights.get(param) if self._driver else None
        if not self._driver or not weight:
            raise ValueError("a parameter has master weights only from its first step on")
        weight.data, entry = data_of(param), self.state.get(param, {})
        held = {name: plain(own_part(weight, entry, name)) for name in MASTERS if name in entry}
        if "master" not in held:
            held["master"] = convert(
                self._driver.ranks.client, "master", held, weight.own(weight.values())
            )
        master = held["master"].detach().to(weight.data.device, torch.float32, copy=True)
        return weight.placement.spread(master, param.shape) if weight.placement else master

    @torch._disable_dynamo  # type: ignore[untyped-decorator]
    def step(self, closure: Callable[[], Any] | None = None, *, inv_scale: Any = None) -> Any:
        """Takes one step. `inv_scale`, a number or an f32 tensor, multiplies the gradients."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        with torch.no_grad():
            self._step(inv_scale)
        return loss

    def _step(self, inv_scale: Any) -> None:
        is_capturing = _is_capturing()
        runs = self._runs_to_capture() if is_capturing else self._runs()
        if not runs or not self._driver:
            self.grad_norm, self._skipped = torch.zeros_like(self.grad_norm), False
            return
        step = Step(runs, self.max_norm, self._driver.state_device, self._driver.on_device)
        scales = (inv_scale, getattr(self, "grad_scale", None))
        step.set_scale(
            *(s.cpu() if self._offload and isinstance(s, torch.Tensor) else s for s in scales)
        )
        found_inf = getattr(self, "found_inf", None)  # a GradScaler sets both for the call
        if found_inf is not None:
            check_scaler_sees_gradients(self.param_groups)
        if isinstance(found_inf, torch.Tensor):
            step.flag.copy_(found_inf.reshape(()))
        elif found_inf:
            step.flag.fill_(1)
        try:
            self._driver.step(step)
        except (RuntimeError, TypeError, ValueError) as error:
            explain_loss(error)
            self._driver.explain(self.param_groups, self.state)
            raise
        self.grad_norm, self._skipped = step.norm, step.flag
        self._inform_courier()
        if is_capturing:  # a replay could not raise, so it does not count
            return
        if inv_scale is not None or found_inf is not None:
            self._driver.skips.reset()
        elif (count := self._driver.skips.note(step.flag)) >= MOST_SKIPS:
            raise FloatingPointError(
                f"{count} steps in a row were skipped, so nothing is being trained: "
                + self._why_skipped()
            )

    def _inform_courier(self) -> None:
        """Every rank must call it, whenever entries may have come or gone."""
        if (
            not self._driver
            or not isinstance(self._driver.ranks, Ranks)
            or not _courier.is_needed()
        ):
            return
        self._courier = self._courier or _courier.Courier(self._process_group, self._driver.device)
        params = (param for group in self.param_groups for param in group["params"])
        self._courier.entries[:] = map(self.state.get, params)

    def _why_skipped(self) -> str:
        for param, _, label, _ in members_of(self.param_groups):
            grad = grad_of(param)
            if grad is not None and not data_of(grad).isfinite().all():
                return f"the gradient of {label} has Inf or NaN"
        return "the gradients' norm is past float32, or another rank's gradients have Inf or NaN"

    def _runs_to_capture(self) -> list[Run]:
        check_can_capture(self.param_groups)
        driver = self._driver
        runs = driver.runs(self.param_groups, self.state) if driver and driver.on_device else None
        if not driver or runs is None or not driver.is_prepared(runs):
            raise RuntimeError(
                "this step would make or convert the optimizer's state, and every replay would do "
                "so again: take a step before the capture"
            )
        return runs

    def _runs(self) -> list[Run] | None:
        if self._driver and not self._driver.serves(is_capturable(self.param_groups)):
            self._driver = None
        runs = self._driver.runs(self.param_groups, self.state) if self._driver else None
        if runs is not None:
            return runs
        active = [m for m in members_of(self.param_groups) if grad_of(m.param) is not None]
        if not active:
            return None
        check_parameters(active)
        device = data_of(active[0].param).device
        if not self._driver or self._driver.device != device:
            self._driver = self._new_driver(device)
        with torch.inference_mode(False), torch.no_grad():
            self._driver.adopt(self.param_groups, self.state)
        return self._driver.runs(self.param_groups, self.state)

    def _new_driver(self, device: torch.device) -> Driver:
        client = self._client or default_client()
        capturable = is_capturable(self.param_groups)
        return Driver(
            client, device, self._resident, self._process_group, capturable, self._offload
        )

    def _driver_for(self, state: Any) -> Driver:
        """A new driver for the parameters that have an entry in `state`."""
        members = list(members_of(self.param_groups))
        stateful = [member for member in members if state.get(member.param)]
        if stateful:
            check_parameters(stateful)
        held = [data_of(member.param) for member in stateful or members]
        devices = [tensor.device for tensor in held if tensor.is_cpu or tensor.is_cuda]
        return self._new_driver(devices[0] if devices else _HOST)

    def state_dict(self) -> dict[str, Any]:
        """This rank's state, which torch.distributed.checkpoint can move to any ranks."""
        return self._state_dict(whole=False)

    def full_state_dict(self) -> dict[str, Any]:
        """The state of all ranks, which loads into any number of them. Every rank must call it."""
        return self._state_dict(whole=True)

    def _state_dict(self, *, whole: bool) -> dict[str, Any]:
        def make_plain(_: Any, result: dict[str, Any]) -> None:
            state = result["state"]
            if whole:
                wholes = self._driver_for(self.state).gather(self.param_groups, self.state)
                for packed, group in zip(result["param_groups"], self.param_groups, strict=True):
                    pairs = zip(packed["params"], group["params"], strict=True)
                    state.update({key: wholes[param] for key, param in pairs if param in wholes})
            for key, entry in state.items():
                if isinstance(entry, dict):
                    state[key] = self._shown(key, entry)
            for group in result["param_groups"]:
                if group.get("format") is not None:
                    group["format"] = name_of(group["format"])

        # As the first hook, so that the program's hooks see what it will be given.
        with self.register_state_dict_post_hook(make_plain, prepend=True):
            result: dict[str, Any] = super().state_dict()
        return result

    def _shown(self, number: int, entry: Entry) -> Entry:
        copies = {name: fetched(value) for name, value in entry.items()}
        if any(copies[name] is not value for name, value in entry.items()):
            small = [name for name in ("step", *HISTORY) if name in entry]
            # These must be of the same moment as the copies.
            entry = copies | {name: copy.deepcopy(entry[name]) for name in small}
        if "first" not in entry:
            return entry
        courier = self._courier
        if not courier or not courier.is_first:
            return as_shares(entry, None)
        step = float(entry["step"])
        return as_shares(entry, lambda name: courier.fetch(number, name, step))

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restores the state, this optimizer's or torch.optim.AdamW's. Every rank must call it.

        The parameters stay as they are, unless release 0.1.0 saved the state.
        """
        loaded: list[tuple[Driver, dict[Any, Any]]] = []

        def take_state(_: Any, given: dict[str, Any]) -> dict[str, Any]:
            groups = merged_groups(self.param_groups, given)
            saved = saved_entries(self.param_groups, given)
            driver = self._driver_for(saved)
            with torch.inference_mode(False), torch.no_grad():
                loaded.append((driver, driver.load(groups, saved)))
            pairs = zip(groups, given["param_groups"], strict=True)
            packed = [group | {"params": theirs["params"]} for group, theirs in pairs]
            return {"state": {}, "param_groups": packed}

        def install_state(_: Any) -> None:
            self._driver, state = loaded.pop()
            self.state = defaultdict(dict, state)
            self._inform_courier()

        # PyTorch would round the state to each parameter's dtype. So the last hook before its work
        # takes the state away, and the first one after it puts the state in.
        with (
            self.register_load_state_dict_pre_hook(take_state),
            self.register_load_state_dict_post_hook(install_state, prepend=True),
        ):
            super().load_state_dict(state_dict)
