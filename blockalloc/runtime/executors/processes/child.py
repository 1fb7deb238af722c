"""The life of a worker process: one job after another, each of one or more rounds."""

import contextlib
import gc
import importlib
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from typing import NamedTuple

from blockalloc.core.sharedfile import SharedFile, supplying
from blockalloc.runtime.executors.processes.channel import Channel
from blockalloc.runtime.executors.processes.forwarding import Forwarder, Listeners
from blockalloc.runtime.executors.processes.leakcheck import LeakCheck, reseed
from blockalloc.runtime.executors.processes.settings import apply_settings
from blockalloc.runtime.executors.processes.watchdog import exit_when_orphaned
from blockalloc.runtime.executors.transport import load_job, to_wire
from blockalloc.runtime.job import Job
from blockalloc.runtime.messages import Failure, RoundOver
from blockalloc.runtime.worker.scanner import Scanner

loading_job = False  # a module that starts a scan on import would otherwise start workers without end
_interrupts: list[None] = []

_OBJECTS_PER_RECORD, _MOST_OBJECTS = 10, 50_000  # that the collector counts: a record, its result, and the window's


class Welcome(NamedTuple):
    """A new worker's first message."""

    unset: set[str]  # environment variables that were only for its start
    restored: dict[str, str]  # and those that had to be different for it
    settings: dict[str, object]


class StartJob(NamedTuple):
    """The message that begins a job. The pickled job follows it."""

    worker: int
    files: list[SharedFile]  # that the job refers to
    argv: list[str]
    recursion_limit: int  # which debuggers and test runners change too often to replace a worker for
    listeners: Listeners


class EndJob(NamedTuple):
    """Sent to end a job, and back once it has ended. Then the worker sends Ready, or exits."""

    may_be_kept: bool = True


class Imported(NamedTuple):
    """The user's own modules that the worker has imported: each one's file, by its name."""

    files: dict[str, str]


class Ready(NamedTuple):
    """A worker's word that it has passed the leak check, and is as good as a new one."""

    new_module_files: list[str]


def main(descriptor: int, parent: int) -> None:
    # Ctrl-C is the caller's to act on. Not SIG_IGN, which the function's own subprocesses would inherit.
    signal.signal(signal.SIGINT, lambda *_: _interrupts.append(None))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    threading.Thread(target=exit_when_orphaned, args=(parent,), name="blockalloc-watchdog", daemon=True).start()
    if "PYTHONBREAKPOINT" not in os.environ:
        sys.breakpointhook = _refuse_breakpoint
    os.set_inheritable(descriptor, False)
    channel = Channel(socket.socket(fileno=descriptor))
    channel.socket.setblocking(True)
    with contextlib.suppress(EOFError):
        _settle_in(channel.receive())
        forwarder, leaks = Forwarder(channel.interject), LeakCheck()
        while True:
            start = channel.receive()
            with forwarder.forwarding(start.listeners):
                used_init = _serve(channel, start, forwarder, leaks)
                may_be_kept = not (used_init or _interrupts or forwarder.was_reconfigured())
            del start
            _flush_streams()
            channel.send(Imported(leaks.new_own_files()), EndJob(may_be_kept))
            if not (may_be_kept and _is_as_new(leaks)):  # which the caller need not wait for
                break
            channel.send(Ready(leaks.module_files))
            leaks.module_files = []
    os._exit(0)  # without waiting for threads that a function left behind


def _refuse_breakpoint(*args: object, **options: object) -> None:
    import bdb

    raise bdb.BdbQuit


def _is_as_new(leaks: LeakCheck) -> bool:
    try:
        reseed()
        return not leaks.finds_any()
    except Exception:  # it looks at the user's objects
        return False


def _settle_in(welcome: Welcome) -> None:
    for name in welcome.unset:
        os.environ.pop(name, None)
    os.environ.update(welcome.restored)
    apply_settings(welcome.settings)


def _serve(channel: Channel, start: StartJob, forwarder: Forwarder, leaks: LeakCheck) -> bool:
    """Run one job's rounds. Returns whether it had an `init`, whose whole purpose is to change its process."""
    global loading_job
    sys.argv, pickled, scanner, used_init = start.argv, channel.receive_bytes(), None, False
    sys.setrecursionlimit(start.recursion_limit)
    importlib.invalidate_caches()
    modules, collecting = len(sys.modules), contextlib.ExitStack()
    while not isinstance(round := channel.receive(), EndJob):
        if scanner is None:
            loading_job = True
            try:
                job = supplying(start.files, load_job, pickled)
            except BaseException as error:
                channel.send(to_wire(Failure(error)))
                channel.send(RoundOver(start.worker))
                continue
            finally:
                loading_job = False
            pickled = bytearray()
            if len(sys.modules) > modules:
                forwarder.configure()
            with contextlib.suppress(Exception):
                if files := leaks.new_own_files():
                    channel.send(Imported(files))
                leaks.note_loaded()
            scanner, used_init = Scanner(job, start.worker, pickles=True), job.init is not None
            collecting.enter_context(_collecting_less(job))
        for message in scanner.run_round(round):
            if isinstance(message, RoundOver) and message.outgrown:
                _flush_streams()
            channel.send(to_wire(message))
            del message
    collecting.close()
    if scanner is not None:
        scanner.close()
    return used_init


@contextlib.contextmanager
def _collecting_less(job: Job) -> Iterator[None]:
    """Spare the garbage collector all that has been imported, and the live records that wait in lists."""
    young, *older = gc.get_threshold()
    listed = sum(step.size or 0 for step in job.chain.steps) if job.chain else 0
    gc.freeze()
    gc.set_threshold(*(ours := (young and young + min(_OBJECTS_PER_RECORD * listed, _MOST_OBJECTS), *older)))
    yield
    if gc.get_threshold() == ours:  # else a function has set it, which the leak check must see
        gc.set_threshold(young, *older)
    gc.unfreeze()


def _flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
