"""Runs the manual's `python test` blocks. tests/docs runs its shell and C blocks."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"^```python test\n(.*?)^```$", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if page.exists() and BLOCK.search(page.read_text())
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, build_dir, tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "FP8D_SERVER"}
    environment["PATH"] = f"{build_dir / 'bin'}:{environment['PATH']}"
    environment["PYTHONPATH"] = str(ROOT / "client" / "python")
    environment["FP8D_LIBRARY"] = str(build_dir / "lib" / "libfp8d.so")
    (tmp_path / "page.py").write_text("\n".join(BLOCK.findall(page.read_text())))
    result = subprocess.run(
        [sys.executable, "page.py"],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr
