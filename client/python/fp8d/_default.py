"""The client that `fp8d.te`, `fp8d.ops`, `Float8Tensor` and the optimizer use."""

import os
from typing import Any

from ._client import Client, connect

_chosen: Client | None = None
_opened: list[Client] = []
"""The first is the default. A second is that of a thread which lost the race to open it."""


def set_default_client(client: Client | None) -> None:
    """Chooses the default client; None goes back to FP8D_SERVER, or an embedded engine."""
    global _chosen  # noqa: PLW0603
    _chosen = client


def default_client(device: Any = None) -> Client:
    """The default client, which is the same for every `device`. A forked child connects anew."""
    if _chosen is not None:
        return _chosen
    if not _opened:
        _opened.append(connect())
        del _opened[1:]
    return _opened[0]


os.register_at_fork(after_in_child=_opened.clear)
