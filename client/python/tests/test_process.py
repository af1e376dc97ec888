"""The client among threads, signals, forks and dying daemons."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import fp8d
from support import run_python

np = pytest.importorskip("numpy")

# A batch that takes hours, and tells through `started` when it runs.
ENDLESS = """
import os, signal, sys, threading, numpy, fp8d
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
client = fp8d.connect(sys.argv[1], threads=1)
x, started = client.empty(1 << 26, "f32"), client.empty(1, "f32")
batch = [fp8d.op("copy", x=numpy.ones(1, "f4"), out=started)]
batch += [fp8d.op("l2norm", x=[x] * 100, total=fp8d.Temp(0))] * 1000
def press():
    while not started[0]:
        threading.Event().wait(0.01)
    while not done.wait(0.2):
        os.kill(os.getpid(), signal.SIGINT)
        if len(sys.argv) == 2:
            return
done = threading.Event()
threading.Thread(target=press, daemon=True).start()
if len(sys.argv) == 3:
    signal.signal(signal.SIGINT, lambda *_: client.status())
try:
    client.run(batch)
except (KeyboardInterrupt, fp8d.Error) as error:
    done.set()
    print(getattr(error, "status", "interrupt"), client.l2norm(started))
"""


@pytest.mark.parametrize("transport", ["embedded", "local"])
def test_other_threads_run_and_ctrl_c_stops_a_call(own_daemon, transport):
    address = own_daemon.local if transport == "local" else transport
    assert run_python("-c", ENDLESS, address).split() == ["interrupt", "1.0"]


def test_a_signal_handler_may_use_the_client():
    assert run_python("-c", ENDLESS, "embedded", "handler").split() == ["cancelled", "1.0"]


def test_threads_share_a_client(client):
    def norms(value):
        return {client.l2norm(np.full((8, 4), value, "f4")[::2]) for _ in range(100)}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(norms, range(4))) == [{0}, {4}, {8}, {12}]


def test_closing_does_not_harm_a_call_in_flight():
    client, x, busy = fp8d.connect(), np.ones(1 << 20, "f4"), threading.Event()

    def work():
        while client.l2norm(x) == 1024:
            busy.set()

    with ThreadPoolExecutor(1) as pool:
        worker = pool.submit(work)
        assert busy.wait(60)
        client.close()
        with pytest.raises(fp8d.Error, match="the client is closed"):
            worker.result()


def test_fork(shared_daemon):
    script = """
import os, sys, numpy, fp8d
x = numpy.float32([3, 4])
client = fp8d.connect(sys.argv[1])
shared = client.empty(4, "f32")
fp8d.default_client().l2norm(x)
if os.fork() == 0:
    try:
        client.l2norm(x)
    except fp8d.Error as error:
        print(error)
    print(fp8d.connect(sys.argv[1]).l2norm(x), fp8d.default_client().l2norm(x))
    sys.exit()
print(os.wait()[1], client.l2norm([x, shared]))
"""
    for address in ("embedded", shared_daemon.local):
        refusal, child, parent = run_python("-c", script, address).splitlines()
        assert "connect again in the child" in refusal
        assert (child, parent) == ("5.0 5.0", "0 5.0")


@pytest.mark.parametrize("transport", ["local", "grpc"])
def test_a_stalled_daemon_times_out_and_a_dead_one_raises(own_daemon, transport):
    address, x = getattr(own_daemon, transport), np.ones(4, "f4")
    client = fp8d.connect(address, timeout=0.2)
    client.run(fp8d.op("copy", x=x, out=x.copy()), timeout=60)
    own_daemon.process.send_signal(signal.SIGSTOP)
    os.waitpid(own_daemon.process.pid, os.WUNTRACED)
    with pytest.raises(TimeoutError):
        client.l2norm(x)
    own_daemon.process.kill()
    own_daemon.process.wait()
    with pytest.raises(ConnectionError):
        client.run(fp8d.op("status"), timeout=60)
