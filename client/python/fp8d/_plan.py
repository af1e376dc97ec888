"""A batch that is compiled once and run often."""

import os
import sys
import threading
import time
import weakref
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from ._errors import make_error
from ._operands import Array, Op, Shard
from ._staging import check_has_memory, is_torch, use_torch
from ._state import milliseconds, parse_report

if TYPE_CHECKING:
    from typing_extensions import Self


def _frozen(op: Op) -> Op:
    """A copy that later changes to the caller's dict and lists do not reach."""
    if not isinstance(op, dict):
        raise TypeError("an operation must come from fp8d.op(kind, ...)")
    return {name: tuple(value) if isinstance(value, list) else value for name, value in op.items()}


def _values(ops: list[Op]) -> Iterator[Any]:
    """Every operand and parameter; for a shard, its data."""
    for op in ops:
        for field in op.values():
            for value in field if isinstance(field, tuple) else (field,):
                while isinstance(value, Shard):
                    value = value.data  # noqa: PLW2901
                yield value


def _layout_of(tensor: Array) -> tuple[Any, ...]:
    check_has_memory(tensor)
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, tensor.device


class _Memory:
    """The memory that a plan's operands lie in, by how it can change."""

    def __init__(self, ops: list[Op]) -> None:
        numpy = sys.modules.get("numpy")
        tensors: list[Array] = []
        # NumPy does not resize an array that has a weak reference, not even with refcheck=False.
        self._pins: list[weakref.ref[Array]] = []
        # Other objects with an array interface may give new memory whenever they are asked.
        self.may_move_unseen = False
        for value in {id(value): value for value in _values(ops)}.values():
            if is_torch(value):
                tensors.append(value)
            elif numpy and isinstance(value, numpy.ndarray):
                self._pins.append(weakref.ref(value))
            elif not (numpy and isinstance(value, numpy.generic)):
                self.may_move_unseen |= hasattr(value, "__array_interface__")
        has_dlpack = bool(tensors) and use_torch()
        self.watched_in_c = tuple(tensors) if has_dlpack else ()
        self._watched_here = [] if has_dlpack else tensors

    def layouts(self) -> list[tuple[Any, ...]]:
        """Those of the tensors that the C half cannot watch, before PyTorch 2.10."""
        return [_layout_of(tensor) for tensor in self._watched_here]


class Plan:
    """A compiled batch, from `Client.plan`. It keeps its tensors and arrays alive.

    Each run works on what they hold then. If a tensor has other memory, or another shape or dtype,
    the plan is first compiled anew. Threads may share a plan; its calls take turns.
    """

    def __init__(self, link: Any, ops: Op | Iterable[Op], timeout_ms: int) -> None:
        self._link, self._timeout_ms = link, timeout_ms
        self._ops = [_frozen(op) for op in ([ops] if isinstance(ops, dict) else ops)]
        self._memory = _Memory(self._ops)
        self._lock, self._process = threading.RLock(), os.getpid()
        self._compile()

    def _compile(self) -> None:
        self._is_stale = True  # and so it stays if the tensors are refused
        self._layouts = self._memory.layouts()
        self._compiled = self._link.plan(self._ops, self._memory.watched_in_c)
        self._is_stale = self._memory.may_move_unseen

    def _lock_within(self, timeout_ms: int) -> int:
        """Takes the lock, and returns what is left of the timeout."""
        if self._lock.acquire(blocking=False):
            return timeout_ms
        if os.getpid() != self._process:  # the thread that has the lock is not in this process
            message = "this plan belongs to the process before fork: connect again in the child"
            raise make_error("invalid", False, message)
        start = time.monotonic()
        if not self._lock.acquire(timeout=timeout_ms / 1000 or -1):
            raise make_error("deadline", False, "the deadline passed in another thread's run")
        return timeout_ms and max(timeout_ms - int((time.monotonic() - start) * 1000), 1)

    def _check_is_open(self) -> None:
        if self._compiled is None:
            raise make_error("invalid", False, "the plan is closed")

    def run(self, *, timeout: float | None = None) -> Any:
        """Runs the batch, and returns what `Client.run` would."""
        left = self._lock_within(self._timeout_ms if timeout is None else milliseconds(timeout))
        try:
            self._check_is_open()
            moved = bool(self._layouts) and self._layouts != self._memory.layouts()
            if self._is_stale or moved or not self._compiled.is_current():
                self._compile()
            return parse_report(self._compiled.run(left))
        finally:
            self._lock.release()

    def set(self, index: int, **scalars: float) -> None:
        """Changes scalars such as `lr` of one operation, for later runs: all of them, or none."""
        self._lock_within(0)
        try:
            self._check_is_open()
            if not -len(self._ops) <= index < len(self._ops):
                raise IndexError(f"there is no operation {index} among the plan's {len(self._ops)}")
            values = {name: float(value) for name, value in scalars.items()}
            # If one is refused, the next run compiles from the operations, which have none of them.
            was_stale, self._is_stale = self._is_stale, True
            for name, value in values.items():
                self._compiled.set(index % len(self._ops), name, value)
            self._ops[index].update(values)
            self._is_stale = was_stale
        finally:
            self._lock.release()

    def close(self) -> None:
        """Waits for a run in another thread, then frees the plan and lets go of its tensors."""
        if os.getpid() != self._process:
            return
        with self._lock:
            self._compiled, self._ops, self._memory = None, [], _Memory([])

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError("an fp8d plan cannot be copied or pickled: make it again instead")
