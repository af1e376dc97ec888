"""Moves state between ranks, when one needs elements that another holds."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from ._entries import MOMENTS, TENSORS, Entry
from ._layout import Weight
from ._resident import plain


class _Report(NamedTuple):
    """What one rank holds of a parameter's state, and what it needs."""

    step: int
    """-1 if it has no state."""
    first: int
    held: int
    has_master: int
    needed_first: int
    needed: int

    @property
    def is_served(self) -> bool:
        end, needed_end = self.first + self.held, self.needed_first + self.needed
        return not self.needed or (self.first <= self.needed_first and needed_end <= end)


def _report(weight: Weight, entry: Entry, whole: bool) -> _Report:
    total = weight.param.numel()
    needs = (0, total) if whole else (weight.first, weight.count)
    if "step" not in entry:
        return _Report(-1, 0, 0, False, *needs)
    held = min(entry[name].numel() for name in TENSORS if name in entry)
    first = 0 if held == total else int(entry["first"])
    return _Report(int(entry["step"]), first, held, "master" in entry, *needs)


def exchange_state(
    entries: Sequence[tuple[Weight, Entry]], whole: Sequence[str], group: Any, device: torch.device
) -> Iterator[Entry]:
    """Yields each entry with this rank's part of its tensors, or with all of those named `whole`.

    Every rank must take all of the results. They come one by one, so that no more than one
    parameter's state is whole on the device at a time.
    """
    if not entries:
        return
    reports = [_report(weight, entry, bool(whole)) for weight, entry in entries]
    own = torch.tensor(reports, dtype=torch.int64, device=device)
    tables = [torch.empty_like(own) for _ in range(dist.get_world_size(group))]
    dist.all_gather(tables, own, group)
    by_weight = torch.stack(tables, 1).tolist()
    for (weight, entry), rows, mine in zip(entries, by_weight, reports, strict=True):
        ranks = [_Report(*row) for row in rows]
        step = max(rank.step for rank in ranks)
        if step < 0:
            yield entry
            continue
        _check_cover(weight, ranks)
        holders = [rank for rank in ranks if rank.held] or ranks
        names = TENSORS if all(rank.has_master for rank in holders) else MOMENTS
        result = {key: value for key, value in entry.items() if key not in TENSORS}
        result.update(step=torch.tensor(step, dtype=torch.float32), first=mine.needed_first)
        for name in names:
            if whole and name not in whole:
                continue
            flat = entry[name].reshape(-1) if mine.held else torch.empty(0)
            if flat.numel() > mine.held:  # the program has put a whole tensor among the shares
                flat = flat[mine.first :][: mine.held]
            if all(rank.is_served for rank in ranks):
                start = mine.needed_first - mine.first
                part = flat[start : start + mine.needed] if mine.needed else flat[:0]
            else:
                assembled = _assemble(weight, plain(flat), ranks, group, device)
                part = assembled[mine.needed_first :][: mine.needed].to("cpu", copy=True)
            is_whole = mine.needed == weight.param.numel()
            result[name] = part.view(weight.param.shape) if is_whole else part
        yield result


def _check_cover(weight: Weight, ranks: list[_Report]) -> None:
    covered = 0
    for rank in sorted(ranks, key=lambda rank: rank.first):
        if rank.first <= covered:
            covered = max(covered, rank.first + rank.held)
    if covered < weight.param.numel():
        raise ValueError(
            f"{weight.label}: no rank has the state of element {covered}: load a "
            "full_state_dict(), or the state of every rank into as many ranks"
        )


def _assemble(
    weight: Weight, own: torch.Tensor, ranks: list[_Report], group: Any, device: torch.device
) -> torch.Tensor:
    whole = torch.empty(weight.param.numel(), dtype=torch.float32, device=device)
    for number, rank in enumerate(ranks):
        if rank.held:
            part = whole[rank.first : rank.first + rank.held]
            if number == dist.get_rank(group):
                part.copy_(own)
            dist.broadcast(part, dist.get_global_rank(group, number), group)
    return whole
