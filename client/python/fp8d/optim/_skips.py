"""Counts the steps that were skipped in a row."""

import torch

MOST_SKIPS = 20
"""How many steps in a row may be skipped when there is no loss scale that could end the run."""


class SkipsOnHost:
    def __init__(self) -> None:
        self._count = 0

    def reset(self) -> None:
        self._count = 0

    def note(self, flag: torch.Tensor) -> int:
        """Takes a step's flag. Returns the count, or a smaller number if that is unknown."""
        self._count = self._count + 1 if flag else 0
        return self._count


class SkipsOnDevice:
    """The device counts, and sends the host a copy that a later step looks at, once it is there."""

    def __init__(self, device: torch.device) -> None:
        on_gpu = device.type == "cuda"
        with torch.inference_mode(False):
            self._count = torch.zeros((), dtype=torch.int32, device=device)
            self._copy = torch.zeros((), dtype=torch.int32, device="cpu", pin_memory=on_gpu)
        self._copied = torch.cuda.Event() if on_gpu else None

    def reset(self) -> None:
        self._count.zero_()

    def note(self, flag: torch.Tensor) -> int:
        self._count.add_(1).mul_(flag)
        if self._copied is not None and not self._copied.query():
            return 0
        earlier = self._copy.tolist()
        self._copy.copy_(self._count, non_blocking=True)
        if self._copied is not None:
            self._copied.record(torch.cuda.current_stream(self._count.device))
        # A step since then may have been good. A run that is about to end can wait to learn that.
        return int(self._count) if earlier >= MOST_SKIPS else 0
