"""Finds operands that would miss each other's writes, because one of them is passed as a copy."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple


class View(NamedTuple):
    """Bytes of memory. Its strides are in bytes and not negative, and it is not empty."""

    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, address: int, shape: Sequence[int], strides: Sequence[int], item: int) -> "View":
        below = sum(min(step, 0) * (n - 1) for step, n in zip(strides, shape, strict=True))
        return cls(address + below, (*shape, item), (*map(abs, strides), 1))

    @property
    def end(self) -> int:
        steps = zip(self.strides, self.shape, strict=True)
        return self.start + sum(step * (n - 1) for step, n in steps) + 1


class Use(NamedTuple):
    """One operand of the batch's operation number `op`."""

    op: int
    writes: bool
    view: View
    copy: int | None  # the address of the copy that stands in for it


def _neighbourhoods(uses: Sequence[Use]) -> Iterator[list[Use]]:
    """Groups the uses so that no two groups reach into the same range of addresses."""
    group: list[Use] = []
    end = 0
    for use in sorted(uses, key=lambda use: use.view.start):
        if group and use.view.start >= end:
            yield group
            group = []
        group.append(use)
        end = max(end, use.view.end)
    yield group


def _misses_a_write(group: list[Use]) -> bool:
    """Follows the batch on a map that says, for each byte, which buffer has its newest value."""
    arrays: Any = sys.modules.get("numpy") or sys.modules["torch"]
    start = group[0].view.start
    newest = arrays.zeros(max(use.view.end for use in group) - start, dtype=arrays.int32)
    buffers: dict[int | None, int] = {}
    for use in sorted(group, key=lambda use: (use.op, use.writes)):
        own = buffers.setdefault(use.copy, len(buffers) + 1)
        offset, (_, shape, strides) = use.view.start - start, use.view
        if hasattr(newest, "as_strided"):
            marks = newest.as_strided(shape, strides, offset)
        else:
            marks = arrays.ndarray(shape, "i4", newest, 4 * offset, [4 * step for step in strides])
        if ((marks != 0) & (marks != own)).any():
            return True
        if use.writes:
            marks[...] = own
    return False


def check_writes_are_seen(uses: Sequence[Use]) -> None:
    for group in _neighbourhoods(uses):
        is_shared = len({use.copy for use in group}) > 1
        if is_shared and any(use.writes for use in group) and _misses_a_write(group):
            raise ValueError(
                "the batch writes to memory that it also uses through another view, and one of "
                "the two is strided: use the same view for both, or run them in separate calls"
            )
