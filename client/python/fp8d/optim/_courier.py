"""Brings the first rank the others' shares of the state, while they do something else.

accelerate, and so Hugging Face's Trainer, saves an optimizer on the first rank alone. The others
have gone on by then, so a collective would never be joined. Each of them has a thread that answers
on a socket instead. Their state cannot change meanwhile, since a step needs the first rank.
"""

import json
import os
import secrets
import socket
import sys
import threading
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import torch
import torch.distributed as dist

from ._entries import Entry
from ._fields import FIELDS
from ._resident import plain

_CONNECT_SECONDS = 60
_LINGER_SECONDS = 600
"""How long a rank whose program has ended waits for the first, which may still be saving."""


def is_needed() -> bool:
    state = sys.modules.get("accelerate.state")
    return bool(state and state.PartialState._shared_state)


def _own_address() -> str:
    """The address from which this machine reaches the job's first one. It sends nothing."""
    family, _, _, _, target = socket.getaddrinfo(os.environ.get("MASTER_ADDR", "127.0.0.1"), 1)[0]
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(target)
        return str(probe.getsockname()[0])


class Courier:
    """Every rank of the group must make one. The first listens until the others have connected."""

    def __init__(self, group: Any, device: torch.device) -> None:
        self.entries: list[Entry | None] = []
        """This rank's state, by the number of its parameter. The list itself must stay."""
        self.is_first = dist.get_rank(group) == 0
        self._peers: list[Connection] = []
        self._asking = threading.Lock()
        invitation: list[Any] = [None]
        if self.is_first:
            host = _own_address()
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            server = socket.create_server(
                (host, 0), family=family, backlog=dist.get_world_size(group)
            )
            invitation = [(host, server.getsockname()[1], secrets.token_bytes(16))]
        dist.broadcast_object_list(invitation, dist.get_global_rank(group, 0), group, device)
        host, port, secret = invitation[0]
        if self.is_first:
            with server:
                self._accept(server, secret, dist.get_world_size(group) - 1)
            weakref.finalize(self, _close, self._peers)
        else:
            link = socket.create_connection((host, port), _CONNECT_SECONDS)
            link.sendall(secret)
            arguments = (_connection(link), self.entries)
            threading.Thread(
                target=_serve, args=arguments, name="fp8d courier", daemon=False
            ).start()

    def _accept(self, server: socket.socket, secret: bytes, count: int) -> None:
        server.settimeout(_CONNECT_SECONDS)
        while len(self._peers) < count:
            link = server.accept()[0]
            with link, suppress(OSError):
                link.settimeout(_CONNECT_SECONDS / 10)
                if secrets.compare_digest(link.recv(len(secret)), secret):
                    self._peers.append(_connection(link))

    def fetch(self, number: int, name: str, step: float) -> torch.Tensor:
        """The whole of a tensor of the state, which must still be that of `step`."""
        entry, field = self.entries[number], FIELDS[name]
        if not entry or name not in entry or float(entry["step"]) != step:
            raise RuntimeError(
                "the optimizer has moved on since this state_dict(): save it before the next step"
            )
        whole = torch.empty(field.shape(entry["shape"]), dtype=entry[name].dtype, device="cpu")
        target = whole.view(-1).view(torch.uint8).numpy()
        with self._asking:
            try:
                for peer in self._peers:
                    peer.send_bytes(json.dumps([number, name]).encode())
                shares = [_share_of(entry, name)]
                shares += [(int(peer.recv_bytes()), peer.recv_bytes()) for peer in self._peers]
            except (EOFError, OSError) as error:
                raise RuntimeError(
                    "another rank has ended, and its share of the optimizer's state with it: have "
                    "all ranks wait for the one that saves"
                ) from error
        if sum(len(data) for _, data in shares) != whole.nbytes:
            raise RuntimeError(f"the ranks no longer hold all of {name} of parameter {number}")
        for start, data in shares:
            target[start : start + len(data)] = memoryview(data)
        return whole


def _connection(link: socket.socket) -> Connection:
    link.settimeout(None)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return Connection(link.detach())


def _close(peers: Sequence[Connection]) -> None:
    for peer in peers:
        peer.close()


def _share_of(entry: Entry | None, name: str) -> tuple[int, bytes]:
    """Its bytes, and where they start in the whole."""
    if not entry or name not in entry or not entry[name].numel():
        return 0, b""
    flat = plain(entry[name]).cpu().reshape(-1)
    return FIELDS[name].length(entry["first"]) * flat.itemsize, flat.view(
        torch.uint8
    ).numpy().tobytes()


def _serve(first: Connection, entries: list[Entry | None]) -> None:
    """It ends when the first rank drops its optimizer, or once this program has failed."""
    last_needed = time.monotonic()
    with first, suppress(EOFError, OSError):
        while time.monotonic() - last_needed < _LINGER_SECONDS:
            if first.poll(1):
                number, name = json.loads(first.recv_bytes())
                start, data = _share_of(entries[number], name)
                first.send_bytes(b"%d" % start)
                first.send_bytes(data)
            elif not threading.main_thread().is_alive():
                if hasattr(sys, "last_value"):
                    return
                continue
            last_needed = time.monotonic()
