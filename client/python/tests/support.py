"""What the binding's tests share: the build under test, daemons, and ways to run a script."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

PYTHON_DIR = Path(__file__).absolute().parents[1]
BUILD_DIR = Path(os.environ.get("FP8D_BUILD_DIR") or PYTHON_DIR.parents[1] / "build").absolute()
LIBRARY = os.environ.get("FP8D_LIBRARY") or str(BUILD_DIR / "lib" / "libfp8d.so")
SCALINGS = ["tensor", "row", "column", "group", "block", "mx"]


@dataclass(frozen=True)
class Daemon:
    process: subprocess.Popen
    local: str
    grpc: str


@contextmanager
def start_daemon(program: Path = BUILD_DIR / "bin" / "fp8d") -> Iterator[Daemon]:
    """A daemon on a socket and a loopback port of its own."""
    # pytest's own temporary paths can be too long for a socket.
    with tempfile.TemporaryDirectory(prefix="fp8d-") as folder:
        command = [program, "--socket", f"{folder}/s", "--listen", "127.0.0.1:0", "--threads", "1"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                words = []
                while "ready" not in words:
                    line = process.stdout.readline()
                    assert line, "fp8d ended before it was ready"
                    words += line.split()
                yield Daemon(process, f"unix:{folder}/s", words[words.index("grpc") + 1])
            finally:
                process.send_signal(signal.SIGCONT)
                process.terminate()


def environment() -> dict[str, str]:
    """For a child that imports the package under test."""
    path = os.pathsep.join([str(PYTHON_DIR), str(PYTHON_DIR / "tests")])
    inherited = {name: value for name, value in os.environ.items() if name != "FP8D_SERVER"}
    return inherited | {"PYTHONPATH": path, "FP8D_LIBRARY": LIBRARY}


def run_python(*arguments: object) -> str:
    """Runs an interpreter, which must succeed, and returns what it printed."""
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def bits(tensor) -> tuple:
    """A PyTorch tensor's shape and bytes, to compare exactly."""
    flat = tensor.detach().cpu().reshape(-1).contiguous()
    raw = flat.view(sys.modules["torch"].uint8) if flat.numel() else flat
    return tuple(tensor.shape), bytes(raw.tolist())


def torchrun(ranks: int, *arguments: object) -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = [f"--nproc-per-node={ranks}", f"--master-port={port}"]
    options += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1"]
    with mock.patch.dict(os.environ, GLOO_SOCKET_IFNAME="lo", CUDA_VISIBLE_DEVICES=""):
        return run_python("-m", "torch.distributed.run", *options, *arguments)
