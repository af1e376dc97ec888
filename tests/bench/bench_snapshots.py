"""Times a daemon's snapshot against writing and flushing as many bytes, and its cost for a name."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from bench_optimizer import BUILD, fp8d, interleaved

PIECE_BYTES = 4 << 20
PIECES = 256
NAMES = 110_000


def write_plainly(path: Path, piece: np.ndarray) -> None:
    with path.with_suffix(".new").open("wb", buffering=0) as file:
        for _ in range(PIECES):
            file.write(piece)
        os.fsync(file.fileno())
    path.with_suffix(".new").rename(path)


def measure(client: fp8d.Client, folder: Path) -> None:
    piece = np.random.default_rng(0).integers(256, size=PIECE_BYTES, dtype=np.uint8)
    names = [f"large.{i}" for i in range(PIECES)]
    for name in names:
        client.create(name, piece.shape, "u8")
        client.write(name, piece)
    runs = {"snapshot": client.snapshot, "disk": lambda: write_plainly(folder / "plain", piece)}
    seconds = interleaved(runs, 5)
    print(
        f"1 GiB: snapshot {seconds['snapshot']:.2f} s, plain write {seconds['disk']:.2f} s, "
        f"{seconds['disk'] / seconds['snapshot']:.0%} of its speed"
    )
    client.free(*names)
    client.run(fp8d.op("create", out=[fp8d.Resident(f"small.{i}", (4,)) for i in range(NAMES)]))
    each = interleaved({"snapshot": client.snapshot}, 1)["snapshot"] / NAMES
    print(f"{NAMES} small FP8 tensors: {each * NAMES:.1f} s, {each * 1e6:.0f} us for each")


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="fp8d-") as folder:
        command = [BUILD / "bin" / "fp8d", "--socket", "s", "--state-dir", "state"]
        command += ["--save-seconds", "3600", "--log-level", "error"]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as daemon:
            try:
                next(line for line in daemon.stdout if "is ready" in line)
                with fp8d.connect(f"unix:{folder}/s") as client:
                    measure(client, Path(folder))
            finally:
                daemon.terminate()


if __name__ == "__main__":
    main()
