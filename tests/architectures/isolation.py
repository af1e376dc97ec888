"""Runs jobs in forked processes, so that a crash or a hang costs only one job."""

import multiprocessing
import os
import signal
import time
from multiprocessing.connection import wait


def child(job, item, pipe):
    os.setpgid(0, 0)  # so that the programs that it starts end with it
    # Loaders print progress bars and reports that no setting turns off.
    null = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 1)
    os.dup2(null, 2)
    job(item, pipe.send)


def kill(process):
    try:
        os.killpg(process.pid, signal.SIGKILL)
    except ProcessLookupError:  # it has not made its group yet
        process.kill()


def each(job, items, jobs, timeout):
    """Calls `job(item, send)` for each item, and yields (item, what it sent, failure or None).

    A job is killed when it has sent nothing for `timeout` seconds.
    """
    context = multiprocessing.get_context("fork")
    waiting, running, deadlines = list(reversed(items)), {}, {}
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                item = waiting.pop()
                reader, writer = context.Pipe(duplex=False)
                process = context.Process(target=child, args=(job, item, writer))
                process.start()
                writer.close()
                running[reader] = item, process, []
                deadlines[reader] = time.monotonic() + timeout
            ready = wait(list(running), timeout=1)
            for reader, (item, process, sent) in list(running.items()):
                if reader in ready:
                    try:
                        sent.append(reader.recv())
                        deadlines[reader] = time.monotonic() + timeout
                        continue
                    except EOFError:
                        process.join()
                        status = process.exitcode
                        failure = f"the process ended with status {status}" if status else None
                elif time.monotonic() > deadlines[reader]:
                    kill(process)
                    process.join()
                    failure = f"no result within {timeout:g} seconds"
                else:
                    continue
                del running[reader], deadlines[reader]
                reader.close()
                yield item, sent, failure
    finally:
        for _, process, _ in running.values():
            kill(process)
