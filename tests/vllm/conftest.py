"""What the vLLM tests share: the environment that vLLM is imported in, and the built `fp8`."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest

# vLLM, PyTorch and the hub's client read these when they are imported.
os.environ.update(
    HF_HUB_OFFLINE="1",
    TORCHDYNAMO_DISABLE="1",
    TQDM_DISABLE="1",
    VLLM_LOGGING_LEVEL="WARNING",
    VLLM_NO_USAGE_STATS="1",
    VLLM_TARGET_DEVICE="cpu",
)
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def fp8() -> Callable[..., None]:
    """Runs `fp8` with the given arguments. It must succeed."""
    default = Path(__file__).resolve().parents[2] / "build"
    program = Path(os.environ.get("FP8D_BUILD_DIR", default)).resolve() / "bin" / "fp8"
    assert program.exists(), f"{program} is missing: run scripts/build"
    environment = {name: value for name, value in os.environ.items() if name != "FP8D_SERVER"}

    def run(*arguments: object) -> None:
        command = [program, *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, env=environment)
        assert result.returncode == 0, result.stderr

    return run
