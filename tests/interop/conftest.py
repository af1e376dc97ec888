"""What the interop tests share: the built programs, a daemon and a real model."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"]


@dataclass(frozen=True)
class Daemon:
    local: str  # "unix:PATH"
    grpc: str  # "HOST:PORT"


@pytest.fixture(scope="session")
def build_dir() -> Path:
    default = Path(__file__).resolve().parents[2] / "build"
    path = Path(os.environ.get("FP8D_BUILD_DIR", default)).resolve()
    assert (path / "bin" / "fp8").exists(), f"{path} holds no build: run scripts/build"
    return path


@pytest.fixture(scope="session")
def fp8(build_dir: Path) -> Callable[..., str]:
    """Runs `fp8` with the given arguments and returns what it printed. It must succeed."""
    environment = {name: value for name, value in os.environ.items() if name != "FP8D_SERVER"}

    def run(*arguments: object) -> str:
        command = [str(build_dir / "bin" / "fp8"), *map(str, arguments)]
        result = subprocess.run(
            command, capture_output=True, text=True, env=environment, check=False
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


@pytest.fixture(scope="session")
def daemon(build_dir: Path) -> Iterator[Daemon]:
    """One daemon for the session, on a socket and a loopback port of its own."""
    # pytest's own temporary paths can be too long for a socket.
    with tempfile.TemporaryDirectory(prefix="fp8d-") as folder:
        command = [str(build_dir / "bin" / "fp8d"), "--socket", f"{folder}/socket"]
        command += ["--listen", "127.0.0.1:0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert process.stdout
                addresses = {}
                for line in process.stdout:
                    if " is ready on " in line:
                        break
                    label, _, address = line.strip().partition(" ")
                    addresses[label] = address.strip()
                else:
                    pytest.fail("fp8d ended before it was ready")
                yield Daemon(addresses["local"], addresses["grpc"])
            finally:
                process.terminate()
        assert process.returncode == 0


@pytest.fixture(scope="session")
def model_dir() -> Path:
    """A real model's directory, from the Hugging Face Hub or its cache. Do not write to it."""
    hub = pytest.importorskip("huggingface_hub")
    failures = []
    for name in MODELS:
        try:
            files = ["model.safetensors", "*.json", "merges.txt"]
            return Path(hub.snapshot_download(name, allow_patterns=files, ignore_patterns="*/*"))
        except OSError as error:
            failures.append(f"{name}: {error}")
    pytest.skip("no model could be downloaded: " + "; ".join(failures))
