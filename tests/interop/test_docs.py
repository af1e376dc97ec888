"""Runs the manual's `python test` blocks. tests/docs runs its shell and C blocks."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import start_daemon

ROOT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"^```python test\n(.*?)^```$", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if page.exists() and BLOCK.search(page.read_text())
]


def run_program(code, build_dir, folder, launcher=(), **variables):
    environment = {name: value for name, value in os.environ.items() if name != "FP8D_SERVER"}
    environment["PATH"] = f"{build_dir / 'bin'}:{environment['PATH']}"
    environment["PYTHONPATH"] = str(ROOT / "client" / "python")
    environment["FP8D_LIBRARY"] = str(build_dir / "lib" / "libfp8d.so")
    (folder / "page.py").write_text(code)
    result = subprocess.run(
        [sys.executable, *launcher, "page.py"],
        cwd=folder,
        env=environment | variables,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, build_dir, tmp_path):
    run_program("\n".join(BLOCK.findall(page.read_text())), build_dir, tmp_path)


def test_the_fsdp_program_learns_through_a_daemon(build_dir, tmp_path):
    page = (ROOT / "docs" / "sharding.md").read_text()
    (code,) = re.findall(r"^```python torchrun\n(.*?)^```$", page, re.DOTALL | re.MULTILINE)
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    with start_daemon(build_dir / "bin" / "fp8d") as daemon:
        printed = run_program(code, build_dir, tmp_path, torchrun, FP8D_SERVER=daemon.local)
    losses = [float(loss) for loss in re.findall(r"loss ([0-9.]+)", printed)]
    assert len(losses) == 20 and losses[-1] < losses[0] / 2


def test_every_variable_is_in_the_table():
    sources = [*ROOT.glob("client/[lc]*/**/*.c"), *ROOT.glob("client/python/fp8d/**/*.py")]
    sources += [
        path for folder in ("cpu", "cuda", "server") for path in ROOT.glob(f"{folder}/**/*.c")
    ]
    read = re.compile(r'(?:getenv|environ\.get|or_environment)\((?:[^"()]*, )?"(\w+)"')
    names = {name for path in sources for name in read.findall(path.read_text())} - {"TERM"}
    table = (ROOT / "docs" / "environment.md").read_text()
    assert len(names) > 8 and [name for name in names if f"`{name}`" not in table] == []
