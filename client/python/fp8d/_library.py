"""Finds and loads the binding's C half, which lies beside libfp8d."""

import importlib.util
import os
from pathlib import Path
from typing import Any


def _load() -> Any:
    library = os.environ.get("FP8D_LIBRARY")
    folder = Path(library).absolute().parent if library else Path(__file__).parent / "lib"
    path = folder / "fp8d_native.abi3.so"
    spec = importlib.util.spec_from_file_location("fp8d_native", path)
    if not (path.exists() and spec and spec.loader):
        raise ImportError(
            f"{path} is missing: install fp8d with pip, or build it with python3-dev installed "
            "and set FP8D_LIBRARY to the build's lib/libfp8d.so"
        )
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


native = _load()
