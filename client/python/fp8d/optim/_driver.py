"""Keeps the weights in line with the live parameters, groups and state, and takes the steps."""

from collections.abc import MutableMapping, Sequence
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from .._boxes import is_dtensor, local_of
from .._client import Client
from ..tensor import Float8Tensor
from ..tensor._shard import Float8Shard
from ._edits import restore_scales
from ._entries import PLACEMENT, Entry, Store, check, check_operands, is_ready
from ._fields import FIELDS
from ._layout import Kind, Weight, form_of
from ._lone import LoneRank
from ._offload import Offload
from ._options import (
    Group,
    Member,
    check_distinct,
    check_gradient,
    check_parameters,
    data_of,
    grad_of,
    members_of,
    options_of,
)
from ._ranks import Ranks
from ._resident import fetched
from ._saved import restore_parameter, restores_parameter
from ._skips import SkipsOnDevice, SkipsOnHost
from ._steps import Pairs, Run, Step

State = MutableMapping[Any, Any]


class Driver:
    """Serves the parameters of one device. It holds nothing that could not be made again from the
    optimizer's `state` and `param_groups`, which it checks anew at every step."""

    def __init__(
        self,
        client: Client,
        device: torch.device,
        resident: bool,
        process_group: Any,
        capturable: bool,
        offload: bool,
    ) -> None:
        self.device = device
        self.state_device = home = torch.device("cpu") if offload else device
        self.weights: dict[torch.Tensor, Weight] = {}
        alone = process_group is None or dist.get_world_size(process_group) == 1
        if capturable and not alone:
            raise ValueError(
                "capturable=True needs a lone rank, since ranks wait to learn of each other's "
                "failures: leave out process_group"
            )
        if offload and (capturable or not alone):
            raise ValueError(
                "offload=True goes with neither capturable nor process_group; to shard the state "
                "too, use torch.distributed.fsdp.fully_shard"
            )
        self.on_device = alone and (capturable or home.type == "cuda")
        """Whether the counts and results of a step stay on the device, so that nothing waits."""
        self._store = Store(client, home, resident, self.on_device)
        self.ranks = (
            LoneRank(client, home, Offload(client, device) if offload else None)
            if alone
            else Ranks(client, device, process_group)
        )
        self.skips = SkipsOnDevice(device) if self.on_device else SkipsOnHost()

    def serves(self, capturable: bool) -> bool:
        return self.on_device == capturable or (self.on_device and self.device.type == "cuda")

    def is_prepared(self, runs: list[Run]) -> bool:
        """Whether a step would do nothing but what every later one must do too."""
        pairs = [pair for run in runs for pair in zip(run.weights, run.entries, strict=True)]
        return all(
            is_ready(w, entry) and not (w.rule and _is_stale(w, entry)) for w, entry in pairs
        )

    def runs(self, groups: Sequence[Group], state: State) -> list[Run] | None:
        """The parameters that have a gradient; None if one is new or changed, and needs `adopt`."""
        runs: list[Run] = []
        find = self.weights.get
        for group in groups:
            options = options_of(group)
            by_kind: dict[Kind, Run] = {}
            for param in group["params"]:
                grad = grad_of(param)
                if grad is None:
                    continue
                weight = find(param)
                if weight is None or weight.form != form_of(param, options):
                    return None
                run = by_kind.get(weight.kind)
                if run is None:
                    run = by_kind[weight.kind] = Run(group, weight.kind)
                run.weights.append(weight)
                run.entries.append(state.get(param) or state.setdefault(param, {}))
                if weight.placement:
                    weight.data, grad = data_of(param), data_of(weight.placement.local(grad))
                run.grads.append(grad._values(grad.dtype) if type(grad) is Float8Tensor else grad)
            runs += by_kind.values()
        return runs

    def adopt(self, groups: Sequence[Group], state: State) -> None:
        """Makes weights for the parameters with a gradient that are new or have changed."""
        members = list(members_of(groups))
        active = [member for member in members if grad_of(member.param) is not None]
        check_parameters(active)
        check_distinct(active)
        for param, _, label, _ in active:
            check_gradient(param, label)
        known = {m.param: self.weights[m.param] for m in members if m.param in self.weights}
        changed = {
            param
            for param, group, _, _ in active
            if param not in known or known[param].form != form_of(param, options_of(group))
        }
        if isinstance(self.ranks, Ranks):
            # A weight of another size moves the edges of all shares in its bucket.
            buckets = {known[param].bucket for param in changed if param in known}
            known = {param: w for param, w in known.items() if w.bucket not in buckets}
            changed |= {m.param for m in members if m.param not in known and state.get(m.param)}
            changed |= {m.param for m in active if m.param not in known}
        entries = self._lay_out([m for m in members if m.param in changed], state, known)
        for weight, entry in entries:
            if entry:
                live, placed = state.setdefault(weight.param, {}), dict(entry)
                live.clear()
                live.update(placed)
        self.weights = known | {weight.param: weight for weight, _ in entries}

    def _lay_out(
        self, members: list[Member], state: State, others: dict[torch.Tensor, Weight]
    ) -> Pairs:
        """New weights, each with its entry as this rank needs it. `state` stays as it is."""
        weights: list[Weight] = []
        entries = [state.get(member.param) or {} for member in members]
        with self.ranks.together():
            if members:
                check_parameters(members)
            numbers = [entry.get("gather", entry.get("bucket")) for entry in entries]
            used = [each for each in numbers if each is not None]
            fresh = max([-1, *used, *(weight.gather for weight in others.values())]) + 1
            for member, number, entry in zip(members, numbers, entries, strict=True):
                weights.append(Weight(member, fresh if number is None else int(number)))
                check(weights[-1], entry)
        self.ranks.lay_out(weights)
        placed = list(self.ranks.exchange_state(list(zip(weights, entries, strict=True))))
        return list(zip(weights, placed, strict=True))

    def step(self, step: Step) -> None:
        unready: Pairs = []
        fp8: Pairs = []
        for run in step.runs:
            pairs = list(zip(run.weights, run.entries, strict=True))
            unready += [pair for pair in pairs if not is_ready(*pair)]
            if run.kind.rule:
                fp8 += pairs
        stale: Pairs = []

        def prepare() -> None:
            if unready:
                with torch.inference_mode(False), torch.no_grad():
                    self._store.prepare(unready)
            stale.extend(pair for pair in fp8 if _is_stale(*pair))
            step.read_counts()

        self.ranks.attempt(prepare)
        try:
            self.ranks.step(step, stale)
        finally:
            step.write_counts()
        _mark_cast(fp8)
        written = [run for run in step.runs if run.kind.is_float8 or run.kind.is_on_mesh]
        if written:
            torch.autograd.graph.increment_version([w.param for r in written for w in r.weights])

    def explain(self, groups: Sequence[Group], state: State) -> None:
        """Raises what is wrong with a parameter, if anything. These checks cost too much to make
        at every step, and the engine's own refusal cannot name the parameter."""
        active = [member for member in members_of(groups) if grad_of(member.param) is not None]
        check_distinct(active)
        for param, _, label, _ in active:
            check_gradient(param, label)
            check_operands(self.weights[param], state.get(param, {}))

    def load(self, groups: Sequence[Group], saved: State) -> dict[Any, Any]:
        """Makes weights for saved entries, and returns the new state. The driver must be new."""
        members = [member for member in members_of(groups) if saved.get(member.param)]
        entries = [(w, dict(entry)) for w, entry in self._lay_out(members, saved, {})]
        with self.ranks.together():
            for weight, entry in entries:
                if "step" not in entry:
                    raise ValueError(
                        f"{weight.label}: the saved state has no step and moments, but only "
                        f"{', '.join(entry)}; it is another optimizer's, or one rank's of several"
                    )
            self._store.prepare(entries, loading=True)
        self.weights = {weight.param: weight for weight, _ in entries}
        fp8 = [(weight, entry) for weight, entry in entries if weight.rule and "master" in entry]
        if fp8:
            self.ranks.recast(fp8)
            _mark_cast(fp8)
        for weight, _ in fp8:
            if weight.kind.is_float8:
                restore_scales(weight)

        old = [(w, saved[w.param]) for w, _ in entries if restores_parameter(saved[w.param])]
        wholes = self.ranks.exchange_state(old, whole=["master"])
        for (weight, _), entry in zip(old, wholes, strict=True):
            if "master" in entry:
                self.ranks.attempt(
                    partial(restore_parameter, self.ranks.client, weight, entry["master"])
                )
        with self.ranks.together():
            return dict(saved) | {weight.param: entry for weight, entry in entries}

    def gather(self, groups: Sequence[Group], state: State) -> dict[torch.Tensor, Entry]:
        """The whole entry of each parameter that has one, on the host."""
        pairs = [(Weight(m, 0), state[m.param]) for m in members_of(groups) if state.get(m.param)]
        with self.ranks.together():
            for pair in pairs:
                check(*pair)
        wholes = self.ranks.exchange_state(pairs, whole=list(FIELDS))
        return {
            weight.param: {
                k: _whole(v) for k, v in entry.items() if k not in PLACEMENT or k == "gather"
            }
            for (weight, _), entry in zip(pairs, wholes, strict=True)
        }


def _whole(value: Any) -> Any:
    if not isinstance(value, torch.Tensor) or not is_dtensor(value):
        return value
    return fetched(value).to(value.device_mesh.device_type).full_tensor().cpu()


def _is_stale(weight: Weight, entry: Entry) -> bool:
    """Whether an FP8 weight's master has changed since its last cast."""
    return bool(entry["master"]._version != weight.master_version)


def _mark_cast(entries: Pairs) -> None:
    for weight, entry in entries:
        shard = local_of(weight.param)
        if type(shard) is Float8Shard:
            shard.codes.offer(weight.quantized, with_values=not _is_stale(weight, entry))
        weight.master_version = entry["master"]._version
