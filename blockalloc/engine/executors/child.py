"""The life of a worker process: one job after another, each of one or more rounds."""

import contextlib
import importlib
import os
import signal
import socket
import sys
import threading
from typing import NamedTuple

from blockalloc.engine.executors.channel import Channel
from blockalloc.engine.executors.transport import load_job, to_wire
from blockalloc.engine.executors.watchdog import exit_when_orphaned
from blockalloc.engine.messages import Failure, RoundOver
from blockalloc.engine.scanner import Scanner
from blockalloc.inputs.sharedfile import SharedFile, supplying

loading_job = False  # a module that starts a scan on import would otherwise start workers without end


class StartJob(NamedTuple):
    worker: int
    job: bytes
    files: list[SharedFile]  # that the job refers to
    argv: list[str]


class EndJob(NamedTuple):
    """Sent to end a job, and back once it has ended."""

    new_module_files: list[str]


def main(descriptor: int, parent: int) -> None:
    # Ctrl-C is the caller's to act on. Not SIG_IGN, which the function's own subprocesses would inherit.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    threading.Thread(target=exit_when_orphaned, args=(parent,), name="blockalloc-watchdog", daemon=True).start()
    os.set_inheritable(descriptor, False)
    channel = Channel(socket.socket(fileno=descriptor))
    channel.socket.setblocking(True)
    known_modules = set(sys.modules)
    with contextlib.suppress(EOFError):
        while True:
            _serve(channel, channel.receive())
            _flush_streams()
            channel.send(EndJob(_new_module_files(known_modules)))
    os._exit(0)  # without waiting for threads that a function left behind


def _serve(channel: Channel, start: StartJob) -> None:
    global loading_job
    sys.argv = start.argv
    importlib.invalidate_caches()
    scanner = None
    while not isinstance(round := channel.receive(), EndJob):
        if scanner is None:
            loading_job = True
            try:
                job = supplying(start.files, load_job, start.job)
            except BaseException as error:
                channel.send(to_wire(Failure(error)))
                channel.send(RoundOver(start.worker))
                continue
            finally:
                loading_job = False
            scanner = Scanner(job, start.worker, pickles=True)
        for message in scanner.run_round(round):
            if isinstance(message, RoundOver) and message.outgrown:
                _flush_streams()
            channel.send(to_wire(message))
            del message
    if scanner is not None:
        scanner.close()


def _flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()


def _new_module_files(known: set[str]) -> list[str]:
    new = set(sys.modules) - known
    known |= new
    modules = [sys.modules.get(name) for name in new if name.partition(".")[0] not in sys.stdlib_module_names]
    files = [getattr(module, "__dict__", {}).get("__file__") for module in modules]
    return [file for file in files if isinstance(file, str)]
