"""Tests the package in this tree against the build in FP8D_BUILD_DIR, without installing it."""

import os
from pathlib import Path

PYTHON_DIR = Path(__file__).absolute().parents[1]
BUILD_DIR = Path(os.environ.get("FP8D_BUILD_DIR") or PYTHON_DIR.parents[1] / "build").absolute()
os.environ.setdefault("FP8D_LIBRARY", str(BUILD_DIR / "lib" / "libfp8d.so"))
