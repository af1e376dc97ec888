"""`fp8 convert` as a whole process with its report, on a generated Llama-shaped model in the page
cache, against copying the model with the same flushing and against llm-compressor."""

import argparse
import importlib.util
import json
import math
import os
import random
import shutil
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

HIDDEN, INNER, KEYS, VOCABULARY = 2048, 8192, 512, 32000
LAYER = {  # 116 MiB of bf16
    "input_layernorm": [HIDDEN],
    "mlp.down_proj": [HIDDEN, INNER],
    "mlp.gate_proj": [INNER, HIDDEN],
    "mlp.up_proj": [INNER, HIDDEN],
    "post_attention_layernorm": [HIDDEN],
    "self_attn.k_proj": [KEYS, HIDDEN],
    "self_attn.o_proj": [HIDDEN, HIDDEN],
    "self_attn.q_proj": [HIDDEN, HIDDEN],
    "self_attn.v_proj": [KEYS, HIDDEN],
}
LAYERS_PER_SHARD = 4
PEER_SCHEMES = {"dynamic": "FP8_DYNAMIC", "block": "FP8_BLOCK", "mx": "MXFP8"}
PEER_SCHEMES |= {"nvfp4": "NVFP4A16", "mxfp4": "MXFP4A16"}
PEER = """
import sys
from llmcompressor import model_free_ptq
model_free_ptq(*sys.argv[1:4], ignore=["lm_head", "re:.*embed_tokens"], device="cpu")
"""


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def write_shard(path: Path, shapes: dict[str, list[int]], values: bytes | None) -> None:
    """The data repeats `values`, or without them is a hole."""
    entries, size = {}, 0
    for name, shape in shapes.items():
        end = size + 2 * math.prod(shape)
        entries[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [size, end]}
        size = end
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        if values:
            file.writelines(values for _ in range(0, size, len(values)))
        file.truncate(8 + len(header) + size)
    flush(path)


def write_model(folder: Path, mib: int, sparse: bool) -> None:
    generator = random.Random(0)
    values = b"".join(struct.pack("<f", generator.gauss(0, 0.02))[2:] for _ in range(100_003))
    layers = max(1, math.ceil((mib - 125) / 116))
    shards = [{"model.embed_tokens.weight": [VOCABULARY, HIDDEN], "model.norm.weight": [HIDDEN]}]
    for layer in range(layers):
        if layer and layer % LAYERS_PER_SHARD == 0:
            shards.append({})
        shards[-1] |= {f"model.layers.{layer}.{name}.weight": LAYER[name] for name in LAYER}
    folder.mkdir()
    weight_map: dict[str, str] = {}
    for number, shapes in enumerate(shards, 1):
        name = f"model-{number:05}-of-{len(shards):05}.safetensors"
        write_shard(folder / name, shapes, None if sparse else values)
        weight_map |= dict.fromkeys(shapes, name)
    index = {"metadata": {}, "weight_map": weight_map}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    config = {"model_type": "llama", "tie_word_embeddings": True, "num_hidden_layers": layers}
    (folder / "config.json").write_text(json.dumps(config))


def copy(source: Path, target: Path) -> None:
    target.mkdir()
    for file in sorted(source.iterdir()):
        shutil.copyfile(file, target / file.name)
        flush(target / file.name)
    flush(target)


def peak_mib(*command: object) -> float:
    """Runs a program, and returns the most memory that it had resident."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            sys.exit(log.read().decode(errors="replace")[-2000:])
    return usage.ru_maxrss / 1024


def measure(runs: dict[str, Callable[[], float | None]], target: Path, rounds: int) -> None:
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    peaks = dict.fromkeys(runs, 0.0)
    for _ in range(rounds):
        for name, run in runs.items():
            started = time.perf_counter()
            peaks[name] = max(peaks[name], run() or 0)
            seconds[name].append(time.perf_counter() - started)
            shutil.rmtree(target)
            flush(target.parent)
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    for name, median in medians.items():
        line = f"{name:24}{median:8.2f} s ({min(seconds[name]):.2f} to {max(seconds[name]):.2f})"
        if "copy" in medians:
            line += f"{median / medians['copy']:7.2f}x the copy's time"
        if peaks[name]:
            line += f"{peaks[name]:7.0f} MiB resident"
        peer = medians.get(name.replace("fp8", "llm-compressor"))
        if peer and name.startswith("fp8"):
            line += f"{peer / median:7.1f}x faster than llm-compressor"
        print(line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, default=2048, help="the model's size, at least")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--schemes", nargs="+", default=["dynamic"])
    parser.add_argument("--server", default="embedded", help="a daemon's memory is not counted")
    parser.add_argument("--folder", default="/var/tmp", help="on the disk to measure")
    parser.add_argument("--no-peer", action="store_true", help="leave out llm-compressor")
    parser.add_argument(
        "--tenfold", action="store_true", help="also convert a sparse model ten times as large"
    )
    arguments = parser.parse_args()
    program = Path(os.environ.get("FP8D_BUILD_DIR", "build")) / "bin" / "fp8"
    with_peer = not arguments.no_peer and importlib.util.find_spec("llmcompressor")
    if not with_peer and not arguments.no_peer:
        print("llm-compressor is left out: this Python does not have it")

    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        source, target = Path(folder, "in"), Path(folder, "out")
        options = ["--report", Path(folder, "report.html"), "--server", arguments.server]
        convert = partial(peak_mib, program, "convert", source, target, *options, "--scheme")
        ours = {f"fp8 {scheme}": partial(convert, scheme) for scheme in arguments.schemes}
        peers = {
            f"llm-compressor {scheme}": partial(
                peak_mib, sys.executable, "-c", PEER, source, target, PEER_SCHEMES[scheme]
            )
            for scheme in arguments.schemes
            if with_peer and scheme in PEER_SCHEMES
        }
        write_model(source, arguments.mib, sparse=False)
        size = sum(file.stat().st_size for file in source.iterdir())
        print(f"{size / 2**20:.0f} MiB of bf16; llm-compressor does not flush what it writes")
        measure({"copy": partial(copy, source, target), **ours, **peers}, target, arguments.rounds)
        if arguments.tenfold:
            shutil.rmtree(source)
            write_model(source, 10 * arguments.mib, sparse=True)
            print("ten times as large, of zeros in sparse files: only the memory is meaningful")
            measure({**ours}, target, 1)


if __name__ == "__main__":
    main()
