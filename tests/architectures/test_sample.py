"""Runs the sweep's fixed sample, with the `fp8` in $FP8D_BUILD_DIR/bin."""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent


def test_sample():
    build = Path(os.environ.get("FP8D_BUILD_DIR", HERE.parents[1] / "build"))
    command = [sys.executable, HERE / "sweep.py", "--sample", "--fp8", build / "bin" / "fp8"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout
