"""Moves state between ranks, when one needs elements that another holds."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from ._entries import Entry
from ._fields import FIELDS, Field
from ._layout import Weight
from ._resident import plain

_DTYPES = (None, torch.uint8, torch.bfloat16, torch.float32)
"""Those in which fields travel, by their number in a report."""


class _Report(NamedTuple):
    """What one rank holds of a parameter's state, and what it needs."""

    step: int
    """-1 if it has no state."""
    first: int
    held: int
    needed_first: int
    needed: int
    dtypes: int
    """Two bits for each of FIELDS."""

    def dtype_number(self, name: str) -> int:
        return self.dtypes >> 2 * list(FIELDS).index(name) & 3

    @property
    def is_served(self) -> bool:
        end, needed_end = self.first + self.held, self.needed_first + self.needed
        return not self.needed or (self.first <= self.needed_first and needed_end <= end)


def _report(weight: Weight, entry: Entry, whole: bool) -> _Report:
    total = weight.param.numel()
    needed_first, needed = (0, total) if whole else (weight.first, weight.count)
    if "step" not in entry:
        return _Report(-1, 0, 0, needed_first, needed, 0)
    held = min(field.elements(entry[name]) for name, field in FIELDS.items() if name in entry)
    dtypes = 0
    for name in reversed(FIELDS):
        dtype = entry[name].dtype if name in entry else None
        dtypes = dtypes << 2 | _DTYPES.index(dtype if dtype in _DTYPES else torch.float32)
    first = 0 if held == total else int(entry["first"])
    return _Report(int(entry["step"]), first, held, needed_first, needed, dtypes)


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
        result = {key: value for key, value in entry.items() if key not in FIELDS}
        result.update(step=torch.tensor(step, dtype=torch.float32), first=mine.needed_first)
        for name, field in FIELDS.items():
            numbers = [rank.dtype_number(name) for rank in holders]
            if not all(numbers) or (whole and name not in whole):
                continue
            dtype = _DTYPES[max(numbers)]
            flat = entry[name].reshape(-1) if mine.held else torch.empty(0, dtype=dtype)
            if (
                field.elements(flat) > mine.held
            ):  # the program has put a whole tensor among the shares
                flat = _range(field, flat, mine.first, mine.held)
            if all(rank.is_served for rank in ranks):
                start = mine.needed_first - mine.first if mine.needed else 0
                part = _range(field, flat, start, mine.needed)
            else:
                assembled = torch.empty(
                    field.length(weight.param.numel()), dtype=dtype, device=device
                )
                _assemble(field, assembled, plain(flat), ranks, group)
                part = _range(field, assembled, mine.needed_first, mine.needed).to("cpu", copy=True)
            is_whole = mine.needed == weight.param.numel()
            result[name] = part.view(
                field.shape(weight.param.shape if is_whole else (mine.needed,))
            )
        yield result


def _range(field: Field, flat: torch.Tensor, first: int, count: int) -> torch.Tensor:
    return flat[field.length(first) :][: field.length(count)]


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
    field: Field, whole: torch.Tensor, own: torch.Tensor, ranks: list[_Report], group: Any
) -> None:
    for number, rank in enumerate(ranks):
        if rank.held:
            part = _range(field, whole, rank.first, rank.held)
            if number == dist.get_rank(group):
                part.copy_(own)
            dist.broadcast(part, dist.get_global_rank(group, number), group)
