"""Uses an installed wheel, in a folder that has a daemon's certificate and key."""

import importlib.metadata
import json
import os
import subprocess
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np

import fp8d
from fp8d.testing import judge

TOKEN = "a-token-for-this-test"


def fp8(*arguments):
    return subprocess.run(["fp8", *arguments], check=True, text=True, stdout=subprocess.PIPE).stdout


def check_notices():
    package = importlib.metadata.distribution("fp8d")
    notice = package.read_text("licenses/NOTICE")
    carried = [file.name for file in package.files if file.name.startswith("libfp8d_")]
    assert carried and all(name in notice for name in carried)
    assert package.version == fp8d.__version__


def convert_a_model(folder):
    model = folder / "llama"
    model.mkdir()
    (model / "config.json").write_text('{"model_type": "llama"}')
    fp8("sample", model / "model.safetensors")
    fp8("convert", model, folder / "converted", "--max-error", "0.03")
    fp8("verify", folder / "converted")


def use_a_daemon(folder):
    (folder / "tokens").write_text(f"test {TOKEN}\n")
    options = ["--socket", folder / "socket", "--token-file", folder / "tokens"]
    options += ["--listen", "127.0.0.1:0", "--tls-cert", "daemon.pem", "--tls-key", "daemon.key"]
    options += ["--metrics", "127.0.0.1:0", "--log-level", "warning"]
    with subprocess.Popen(["fp8d", *options], text=True, stdout=subprocess.PIPE) as daemon:
        try:
            lines = iter(daemon.stdout.readline, "")
            grpc = next(line.split()[1] for line in lines if line.startswith("grpc"))
            next(line for line in lines if "is ready" in line)
            x = np.arange(1 << 20, dtype="f4").reshape(1024, -1)
            wanted = fp8d.connect("embedded").quantize(x, scaling="block").data.tobytes()
            for address in (f"unix:{folder}/socket", grpc):
                with fp8d.connect(address, tls_ca="daemon.pem", token=TOKEN) as client:
                    assert client.quantize(x, scaling="block").data.tobytes() == wanted
            os.environ.update(FP8D_TLS_CA="daemon.pem", FP8D_TOKEN=TOKEN)
            status = json.dumps(json.loads(fp8("status", "--json", "--server", grpc)))
            assert "no CUDA back end" not in status
        finally:
            daemon.terminate()
    assert daemon.returncode == 0


def judge_a_cast():
    report = judge(lambda x: x.astype(ml_dtypes.float8_e4m3fn), op="cast", scaling="none")
    assert [cause.name for cause in report.causes] == ["no-saturation"], report


with tempfile.TemporaryDirectory() as name:
    check_notices()
    convert_a_model(Path(name))
    use_a_daemon(Path(name))
    judge_a_cast()
    fp8("selftest", "--level", "quick")
