"""Each way of installing with pip gives a package and programs that work outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from support import start_daemon

ROOT = Path(__file__).resolve().parents[2]
USE = """
import importlib.util, pathlib, sys, numpy, fp8d
assert not importlib.util.find_spec("torch")
assert pathlib.Path(fp8d.__file__).is_relative_to(sys.prefix)
assert pathlib.Path(fp8d.__file__).with_name("py.typed").exists()
for address in sys.argv[1:]:
    client = fp8d.connect(address)
    print(client.dequantize(client.quantize(numpy.float32([1, 7]))).tolist())
"""


def run(*command: object, cwd: Path, check: bool = True, **variables: str) -> str:
    ours = ("FP8D_", "PYTHONPATH", "LD_LIBRARY_PATH")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    environment["CMAKE_ARGS"] = "-DFP8D_CUDA=OFF"
    if shutil.which("ccache"):  # relative paths let the three builds share their objects
        environment |= {"CMAKE_C_COMPILER_LAUNCHER": "ccache", "CCACHE_BASEDIR": "/"}
        environment |= {"SKBUILD_BUILD_DIR": "build"}
    result = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=environment | variables,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    assert (result.returncode == 0) == check, result.stdout
    return result.stdout


@pytest.fixture
def checkout(tmp_path) -> Path:
    """A repository with the working tree's files, which a test may delete."""
    folder = tmp_path / "checkout"
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    run("git", "init", "-q", cwd=folder)
    run("git", "add", "-A", cwd=folder)
    run("git", "-c", "user.name=test", "-c", "user.email=", "commit", "-qm", "all", cwd=folder)
    return folder


@pytest.mark.parametrize("way", ["directory", "wheel", "git"])
def test_install(checkout, tmp_path, way):
    source = {"directory": ".", "git": f"git+{checkout.as_uri()}"}.get(way)
    if way == "wheel":
        run(sys.executable, "-m", "build", cwd=checkout)  # by way of the source archive
        (source,) = checkout.glob("dist/fp8d-*-cp310-abi3-*.whl")
    programs = tmp_path / "venv" / "bin"
    run(sys.executable, "-m", "venv", "--without-pip", programs.parent, cwd=tmp_path)
    pip = [sys.executable, "-m", "pip", "--python", programs / "python"]
    run(*pip, "install", "--no-compile", source, cwd=checkout)
    shutil.rmtree(checkout)

    run(programs / "fp8", "sample", "model.safetensors", cwd=tmp_path)
    with start_daemon(programs / "fp8d") as daemon:
        addresses = ["embedded", daemon.local, daemon.grpc]
        printed = run(programs / "python", "-c", USE, *addresses, cwd=tmp_path)
        assert printed.splitlines() == ["[1.0, 7.0]"] * 3
        run(programs / "fp8", "norm", "model.safetensors", "--server", daemon.grpc, cwd=tmp_path)


def test_a_missing_library_names_the_packages(checkout):
    command = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "."]
    printed = run(*command, cwd=checkout, check=False, PKG_CONFIG_LIBDIR=str(checkout))
    assert "sudo apt-get install" in printed

    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["scikit-build"]
    lines = re.findall("^build: (.*)", (ROOT / "scripts" / "packages.txt").read_text(), re.M)
    needed = set(" ".join(lines).split()) - {"cmake", "ninja-build"}  # pip brings these
    assert needed <= set(settings["messages"]["after-failure"].split())
