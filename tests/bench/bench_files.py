"""`fp8 quantize` as a whole process, against copying its input with the same flushing."""

import argparse
import json
import os
import random
import shutil
import statistics
import struct
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

ROWS, COLUMNS = 4096, 8192  # 64 MiB of bf16


def write_weights(path: Path, tensors: int) -> None:
    generator = random.Random(0)
    row = b"".join(struct.pack("<f", generator.gauss(0, 0.02))[2:] for _ in range(COLUMNS))
    size = ROWS * len(row)
    entries = {
        f"w{i}": {
            "dtype": "BF16",
            "shape": [ROWS, COLUMNS],
            "data_offsets": [i * size, (i + 1) * size],
        }
        for i in range(tensors)
    }
    header = json.dumps(entries).encode()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        for _ in range(tensors):
            file.write(row * ROWS)
        file.flush()
        os.fsync(file.fileno())


def copy(source: Path, target: Path) -> None:
    shutil.copyfile(source, target)
    with target.open("rb") as file:
        os.fsync(file.fileno())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, default=2048, help="the input's size")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--server", default="embedded")
    parser.add_argument("--folder", default="/var/tmp", help="on the disk to measure")
    arguments = parser.parse_args()
    program = Path(os.environ.get("FP8D_BUILD_DIR", "build")) / "bin" / "fp8"

    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        source, target = Path(folder, "in"), Path(folder, "out")
        write_weights(source, max(1, arguments.mib // 64))
        runs: dict[str, Callable[[], object]] = {"copy": partial(copy, source, target)}
        for scaling in ["tensor", "row", "block", "mx"]:
            command = [program, "quantize", source, target, "--quiet", "--scaling", scaling]
            command += ["--server", arguments.server]
            runs[scaling] = partial(subprocess.check_call, list(map(str, command)))
        seconds: dict[str, list[float]] = {name: [] for name in runs}
        for _ in range(arguments.rounds):
            for name, run in runs.items():
                started = time.perf_counter()
                run()
                seconds[name].append(time.perf_counter() - started)
                target.unlink()

    floor = statistics.median(seconds["copy"])
    for name, times in seconds.items():
        median = statistics.median(times)
        print(f"{name:8}{median:8.3f} s{median / floor:7.2f}x the copy's time")


if __name__ == "__main__":
    main()
