"""The client that `fp8d.te`, `Float8Tensor` and the optimizer use unless they are given one."""

import os
from typing import Any

from ._client import Client, connect, engine_device

_chosen: Client | None = None
_opened: dict[Any, Client] = {}
"""By the engine's device, and by each spelling of it that has been asked for."""


def set_default_client(client: Client | None) -> None:
    """Chooses the default client; None goes back to FP8D_SERVER, or an embedded engine."""
    global _chosen  # noqa: PLW0603
    _chosen = client


def default_client(device: Any = None) -> Client:
    """The default client for tensors on a torch.device. A forked child connects anew."""
    if _chosen is not None:
        return _chosen
    try:
        return _opened[device]
    except KeyError:
        engine = "cpu" if device is None else engine_device(device)
    client = _opened.get(engine) or _opened.setdefault(engine, connect(device=engine))
    if str(device) != "cuda":  # which GPU that means can change
        _opened[device] = client
    return client


os.register_at_fork(after_in_child=_opened.clear)
