"""Stock gRPC clients against the daemon: grpcio with code from the .proto files, and grpcurl."""

import importlib
import json
import os
import re
import shutil
import signal
import struct
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

grpc = pytest.importorskip("grpc")
pytest.importorskip("grpc_tools")
np = pytest.importorskip("numpy")
ml_dtypes = pytest.importorskip("ml_dtypes")

ROOT = Path(__file__).resolve().parents[2]
FP8D = Path(os.environ.get("FP8D_BUILD_DIR", "build")).resolve() / "bin" / "fp8d"
MIB = 1 << 20
DIRECT = {**os.environ, "no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"}


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated")
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "--python_out=.", "--grpc_python_out=."]
    includes = [f"-I{ROOT / 'proto'}", f"-I{ROOT / 'server' / 'grpc'}"]
    subprocess.run([*protoc, *includes, "fp8d.proto", "health.proto"], cwd=folder, check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        names = ["fp8d_pb2", "fp8d_pb2_grpc", "health_pb2", "health_pb2_grpc"]
        yield SimpleNamespace(folder=folder, **{n: importlib.import_module(n) for n in names})


@pytest.fixture
def daemon(tmp_path, code):
    command = [FP8D, "--socket", "fp8d.sock", "--listen", "127.0.0.1:0", "--max-message", "8M"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            address = next(line.split()[1] for line in process.stdout if line.startswith("grpc"))
            options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
            with grpc.insecure_channel(address, options) as channel:
                stub = code.fp8d_pb2_grpc.Fp8Stub(channel)
                yield SimpleNamespace(process=process, address=address, channel=channel, stub=stub)
        finally:
            process.terminate()
    assert process.returncode == 0


def by_row(pb, rows, cols, **fields):
    lists = [
        pb.TensorList(role=role, dtypes=[dtype], ranks=[2], dims=[rows, width])
        for role, dtype, width in [
            (pb.ROLE_X, pb.DTYPE_F32, cols),
            (pb.ROLE_OUT, pb.DTYPE_E4M3FN, cols),
            (pb.ROLE_SCALE_INV, pb.DTYPE_F32, 1),
        ]
    ]
    operation = pb.Operation(kind=pb.KIND_QUANTIZE, tile_rows=1, lists=lists)
    return pb.Batch(operations=[operation], **fields)


def sample(rows, cols):
    """A matrix, and the bytes that quantizing it by row must give."""
    x = np.random.default_rng(rows).standard_normal((rows, cols), np.float32)
    scale = np.float32(448) / np.abs(x).max(axis=1, keepdims=True)
    codes = np.clip(x * scale, -448, 448).astype(ml_dtypes.float8_e4m3fn)
    return x.tobytes(), codes.tobytes() + (1 / scale).tobytes()


def status_of(call, *args, **options):
    with pytest.raises(grpc.RpcError) as caught:
        call(*args, **options)
    return caught.value.code()


def test_the_manual_s_client_prints_what_the_manual_says(daemon, code):
    page = (ROOT / "docs" / "protocol.md").read_text()
    (program,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    command = [sys.executable, "-c", program, daemon.address]
    printed = subprocess.check_output(command, cwd=code.folder, env=DIRECT, text=True)
    assert f"scales: `{printed.strip()}`" in page


@pytest.mark.parametrize("rows", [1, 1500])
def test_run_quantizes(daemon, code, rows):
    data, expected = sample(rows, 1001)
    assert daemon.stub.Run(by_row(code.fp8d_pb2, rows, 1001, data=data)).data == expected


def test_the_manual_s_batch_in_place_returns_its_data(daemon, code):
    page = (ROOT / "docs" / "protocol.md").read_text()
    (snippet,) = re.findall(r"```py\n(.*?)```", page, re.DOTALL)
    names = {"pb": code.fp8d_pb2, "struct": struct}
    exec(snippet, names)
    assert struct.unpack("<4f", daemon.stub.Run(names["batch"]).data) == (2, 4, 6, 8)


@pytest.mark.parametrize("method", ["Run", "Link"])
def test_a_result_in_place_comes_back_or_is_refused(daemon, code, method):
    pb = code.fp8d_pb2
    lists = [
        pb.TensorList(role=pb.ROLE_X, dtypes=[pb.DTYPE_F32], ranks=[1], dims=[2]),
        pb.TensorList(role=pb.ROLE_TOTAL, dtypes=[pb.DTYPE_F32]),
    ]
    clip = pb.Operation(kind=pb.KIND_CLIP, max_norm=2.5, lists=lists)

    def run(**extents):
        batch = pb.Batch(operations=[clip], data=struct.pack("<3f", 3, 4, 5), **extents)
        if method == "Run":
            return daemon.stub.Run(batch)
        return next(daemon.stub.Link(iter([pb.Request(batch=batch)]))).result

    for refused in (run(), run(inputs=[0, 12])):
        assert refused.error.status == pb.STATUS_INVALID
        assert "operation 0 (clip): x: tensor 0 is written in place" in refused.error.message
    clipped = struct.unpack("<2f", run(inputs=[0, 12], outputs=[0, 8]).data)
    assert clipped == pytest.approx((1.5, 2))
    dropped = run(inputs=[0, 12], outputs=[0, 0])
    assert (dropped.HasField("error"), dropped.data) == (False, b"")


def test_link_streams_past_the_message_limit(daemon, code):
    pb = code.fp8d_pb2
    data, expected = sample(5000, 1001)
    requests = [pb.Request(batch=by_row(pb, 5000, 1001, data=data[:9], streamed=len(data) - 9))]
    requests += [pb.Request(chunk=data[at : at + MIB]) for at in range(9, len(data), MIB)]
    first, *rest = daemon.stub.Link(iter(requests))
    assert first.result.streamed == len(expected) - len(first.result.data)
    assert first.result.data + b"".join(response.chunk for response in rest) == expected


def test_link_keeps_the_order_of_long_and_short_messages(daemon, code):
    pb = code.fp8d_pb2
    samples = {rows: sample(rows, 100) for rows in [300, 1, 250, 2, 3, 200]}
    batches = [by_row(pb, rows, 100, data=data) for rows, (data, _) in samples.items()]
    responses = daemon.stub.Link(pb.Request(batch=batch) for batch in batches)
    assert [r.result.data for r in responses] == [expected for _, expected in samples.values()]


def test_a_link_that_ends_early_says_that_nothing_ran(daemon, code):
    pb = code.fp8d_pb2
    call = daemon.stub.Link(iter([pb.Request(batch=by_row(pb, 1, 4, streamed=16))]))
    assert next(call).result.error.status == pb.STATUS_INVALID
    assert status_of(next, call) == grpc.StatusCode.INVALID_ARGUMENT
    assert ("fp8d-outcome", "not-run") in call.trailing_metadata()


def test_oversized_and_compressed_messages_are_refused(daemon, code):
    pb = code.fp8d_pb2
    large = pb.Batch(data=bytes(9 * MIB))
    assert status_of(daemon.stub.Run, large) == grpc.StatusCode.RESOURCE_EXHAUSTED
    gzip = grpc.Compression.Gzip
    assert status_of(daemon.stub.Run, large, compression=gzip) == grpc.StatusCode.UNIMPLEMENTED
    error = daemon.stub.Run(by_row(pb, 3000, 1000)).error
    assert error.status == pb.STATUS_LIMIT
    assert "Link" in error.message


def test_watch_sees_the_daemon_stop(daemon, code):
    health = code.health_pb2_grpc.HealthStub(daemon.channel)
    ask, says = code.health_pb2.HealthCheckRequest, code.health_pb2.HealthCheckResponse
    assert next(health.Watch(ask(service="other"))).status == says.SERVICE_UNKNOWN
    watch = health.Watch(ask())
    assert next(watch).status == says.SERVING
    daemon.process.send_signal(signal.SIGTERM)
    assert next(watch).status == says.NOT_SERVING
    assert status_of(next, watch) == grpc.StatusCode.UNAVAILABLE
    daemon.process.wait()


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not on PATH")
def test_grpcurl_needs_only_reflection(daemon):
    def grpcurl(*words, data="{}"):
        options = ["-d", data] if "/" in words[0] else []
        command = ["grpcurl", "-plaintext", *options, daemon.address, *words]
        return subprocess.check_output(command, env=DIRECT, text=True)

    assert "fp8d.v1.Fp8" in grpcurl("list").split()
    assert grpcurl("describe").count("is a service") == 4
    assert "uint64 streamed = 3;" in grpcurl("describe", "fp8d.v1.Batch")
    assert json.loads(grpcurl("grpc.health.v1.Health/Check")) == {"status": "SERVING"}
    result = json.loads(grpcurl("fp8d.v1.Fp8/Run", data='{"operations":[{"kind":"KIND_STATUS"}]}'))
    assert "version" in json.loads(result["report"])


def test_the_manual_s_service_config_spreads_calls_and_outlives_a_daemon(tmp_path, code):
    manual = (ROOT / "docs" / "protocol.md").read_text()
    (config,) = re.findall(r"```json\n(\{\s*\"loadBalancingConfig.*?)```", manual, re.DOTALL)
    pb = code.fp8d_pb2
    status = pb.Batch(operations=[pb.Operation(kind=pb.KIND_STATUS)])
    daemons = [
        subprocess.Popen(
            [FP8D, "--socket", name, "--listen", "127.0.0.1:0"],
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            text=True,
        )
        for name in "abc"
    ]
    try:
        ports = [next(x.split()[1] for x in d.stdout if x.startswith("grpc")) for d in daemons]
        options = [("grpc.enable_http_proxy", 0), ("grpc.service_config", config)]
        with grpc.insecure_channel("ipv4:" + ",".join(ports), options) as channel:
            run = code.fp8d_pb2_grpc.Fp8Stub(channel).Run

            def pid():
                return json.loads(run(status, timeout=60).report)["daemon"]["pid"]

            reached = set()
            while len(reached) < 3:
                reached.add(pid())
            assert sorted(pid() for _ in range(30)) == sorted([d.pid for d in daemons] * 10)

            x, wanted = sample(4, 64)
            daemons[0].send_signal(signal.SIGSTOP)  # so that calls are in flight when it dies
            batch = by_row(pb, 4, 64, data=x)
            calls = [run.future(batch, timeout=60) for _ in range(30)]
            daemons[0].kill()
            assert [call.result().data for call in calls] == [wanted] * 30
    finally:
        for each in daemons:
            each.kill()
            each.communicate()


@contextmanager
def unary_server(code, folder, old="", new=""):
    """The example, with one change to its text."""
    source = (ROOT / "examples" / "unary_server.py").read_text()
    assert old in source
    (folder / "server.py").write_text(source.replace(old, new))
    environment = {**DIRECT, "PYTHONPATH": str(code.folder)}
    command = [sys.executable, folder / "server.py", "0"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield f"127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.terminate()


def fp8_json(*arguments):
    command = [FP8D.with_name("fp8"), *arguments, "--json"]
    result = subprocess.run(command, env=DIRECT, capture_output=True, text=True)
    assert result.stdout, result.stderr
    return result.returncode, json.loads(result.stdout)


def test_a_server_with_only_run_is_judged_and_what_it_lacks_is_skipped(code, tmp_path):
    with unary_server(code, tmp_path) as address:
        status, report = fp8_json("judge", "--server", address, "--scaling", "row")
        assert (status, report["verdict"], report["counts"]["skipped"]) == (0, "right", 0)
        status, report = fp8_json("judge", "--server", address, "--scaling", "block")
        assert (status, report["verdict"]) == (1, "unjudged") and "only by row" in report["skipped"]
        status, summary = fp8_json("selftest", "--server", address, "--filter", "plain/quantize/")
        assert (status, summary["failed"]) == (0, 0) and summary["skipped"] > summary["passed"] > 0


@pytest.mark.parametrize(
    ("old", "new", "cause", "example"),
    [
        (
            "448 / np.where(amax > 0, amax, 448)",
            "448 * (1 / np.where(amax > 0, amax, 448))",
            "reciprocal",
            "scale_inv",
        ),
        ("x * scale, 1 / scale", "x * scale, 1 / scales", "fails", "scales"),
        ('b"".join(', 'b"!".join(', "fails", "bytes, but the outputs have"),
    ],
)
def test_a_server_s_fault_is_named(code, tmp_path, old, new, cause, example):
    with unary_server(code, tmp_path, old, new) as address:
        status, report = fp8_json(
            "judge", "--server", address, "--scaling", "row", "--values", "usual"
        )
    (found,) = report["causes"]
    assert status == 1 and found["name"] == cause and example in found["example"]
