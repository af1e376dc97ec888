"""The commands `fp8` and `fp8d` that pip installs. Each becomes the program in fp8d/bin.

This module stands outside the package, so that a command does not wait for NumPy's import.
"""

import os
import signal
import sys


def _become(name: str) -> None:
    # Python ignores these two, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(os.path.join(os.path.dirname(__file__), "fp8d", "bin", name), sys.argv)


def fp8() -> None:
    _become("fp8")


def fp8d() -> None:
    _become("fp8d")
