"""Worker processes: started safely, kept for the next scan while they are still like the caller, then expired.

Each is a fresh interpreter. A fork would copy locks that the caller's other threads hold, and multiprocessing's
spawn needs a __main__ guard and leaves a tracker process behind.
"""

import atexit
import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from typing import Any, NamedTuple

from blockalloc.core.errors import BlockallocError
from blockalloc.core.imports import changed_since
from blockalloc.core.machine import own_hash_seed, usable_cpus
from blockalloc.core.stalebuild import STARTING_WORKER
from blockalloc.runtime.executors.processes.channel import Channel
from blockalloc.runtime.executors.processes.child import Welcome
from blockalloc.runtime.executors.processes.leakcheck import environment
from blockalloc.runtime.executors.processes.settings import capture_process, capture_settings

IDLE_SECONDS = 10.0
_READY_SECONDS = 0.5

_BOOT = (
    "import sys; sys.path[:] = sys.argv[3:]; "
    "from blockalloc.runtime.executors.processes.child import main; main(int(sys.argv[1]), int(sys.argv[2]))"
)
_THREAD_LIMITS = (
    "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS", "POLARS_MAX_THREADS",
)  # fmt: skip


class Inheritance(NamedTuple):
    """What a worker gets from the caller. An idle one is reused only if this has not changed."""

    environment: dict[Any, Any]
    threads: str
    hash_seed: int
    path: list[str]
    process: list[object]
    settings: dict[str, object]

    @classmethod
    def for_workers(cls, size: int, hash_seed: int | None) -> "Inheritance":
        # A worker removes STARTING_WORKER, so a process that still has it is not running our code.
        if getattr(sys, "frozen", False) or not sys.executable or STARTING_WORKER in os.environ:
            raise BlockallocError(
                "worker processes need a Python interpreter, but this is a frozen or embedding program, as PyInstaller "
                "makes, and starting one would run it again; pass threads=True or workers=0"
            )
        path = [entry for entry in sys.path if isinstance(entry, str)]
        # Without a limit, every worker's BLAS would start a thread for every CPU.
        threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, usable_cpus() // size))
        seed = own_hash_seed() if hash_seed is None else hash_seed
        return cls(environment(), threads, seed, path, capture_process(), capture_settings())

    def launch_details(self) -> tuple[list[str], dict[str, str], Welcome]:
        """An interpreter's flags and environment, and the first message for it."""
        given = {os.fsdecode(name): os.fsdecode(value) for name, value in self.environment.items()}
        wanted = dict.fromkeys(_THREAD_LIMITS, self.threads if self.threads.isdigit() else "1") | given
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        flags += [f"-X{name}" if value is True else f"-X{name}={value}" for name, value in sys._xoptions.items()]
        starting = dict(wanted)
        if sys.flags.ignore_environment:  # which would ignore the seed too
            flags = [new for flag in flags for new in {"-I": ["-s", "-P"], "-E": []}.get(flag, [flag])]
            starting = {name: value for name, value in wanted.items() if not name.startswith("PYTHON")}
        starting |= {"PYTHONHASHSEED": str(self.hash_seed), STARTING_WORKER: "1"}
        restored = dict(wanted.items() - starting.items())
        return flags, starting, Welcome(starting.keys() - wanted.keys(), restored, self.settings)


class WorkerProcess:
    def __init__(self, inheritance: Inheritance) -> None:
        self.inheritance = inheritance
        self.module_files: list[str] = []
        self.started_ns = time.time_ns()
        self.idle_since = 0.0
        flags, variables, welcome = inheritance.launch_details()
        ours, theirs = socket.socketpair()
        command = [sys.executable, *flags, "-c", _BOOT, str(theirs.fileno()), str(os.getpid()), *inheritance.path]
        # The child inherits the mask, so a Ctrl-C that comes before its handler is set prints no second traceback.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], env=variables
            )
            ours.setblocking(False)
            self.channel = Channel(ours)
            _pool.everyone.add(self)
            self.channel.send(welcome)
        except BaseException:
            ours.close()
            raise
        finally:
            theirs.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def becomes_ready(self) -> bool:
        """Wait briefly for the worker to pass the leak check that follows its last job, and say whether it did."""
        deadline, poller = time.monotonic() + _READY_SECONDS, select.poll()
        poller.register(self.channel.socket, select.POLLIN)
        while self.process.poll() is None and not self.is_suspended() and time.monotonic() < deadline:
            try:
                self.module_files += self.channel.receive().new_module_files
                return True
            except BlockingIOError:
                poller.poll(10)
            except EOFError:
                break
        return False

    def has_stale_module(self) -> bool:
        return any(changed_since(file, self.started_ns) for file in self.module_files)

    def is_suspended(self) -> bool:
        try:
            return os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT) is not None
        except ChildProcessError:
            return False

    def kill(self) -> int:
        """Kill and reap it, and return its exit code."""
        self.process.kill()
        self.channel.socket.close()
        exit_code = self.process.wait()
        _pool.everyone.discard(self)
        return exit_code


class _Pool:
    def __init__(self) -> None:
        self.everyone: set[WorkerProcess] = set()
        self._idle: list[WorkerProcess] = []  # longest idle first
        self._lock = threading.RLock()  # the garbage collector may close a scan while this thread holds it
        self._reaper: threading.Thread | None = None
        self._dismissed = threading.Event()
        self._closed = False

    def take(self, inheritance: Inheritance) -> WorkerProcess:
        while True:
            with self._lock:
                if not self._idle:
                    break
                worker = self._idle.pop()
            if worker.inheritance == inheritance and worker.becomes_ready() and not worker.has_stale_module():
                return worker
            worker.kill()
        return WorkerProcess(inheritance)

    def put_back(self, worker: WorkerProcess) -> None:
        with self._lock:
            if self._closed:
                worker.kill()
                return
            worker.idle_since = time.monotonic()
            self._idle.append(worker)
            if not self._reaper:
                with contextlib.suppress(RuntimeError):  # no new threads at exit, when close() reaps
                    (reaper := threading.Thread(target=self._reap, name="blockalloc-reaper", daemon=True)).start()
                    self._reaper = reaper

    def dismiss_idle(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().kill()
            reaper = self._reaper
            self._dismissed.set()
        if reaper and reaper is not threading.current_thread():
            reaper.join(_READY_SECONDS)

    def close(self) -> None:
        self._closed = True
        workers = list(self.everyone)
        for worker in workers:
            worker.process.kill()
        for worker in workers:
            worker.kill()

    def forget(self) -> None:
        """Let go of every worker, in a forked child: they are the parent's."""
        for worker in list(self.everyone):
            worker.channel.socket.close()
            worker.process.returncode = 0  # never signal it or wait for it from here
        self.__init__()  # type: ignore[misc]

    def _reap(self) -> None:
        while True:
            with self._lock:
                while self._idle and time.monotonic() - self._idle[0].idle_since >= IDLE_SECONDS:
                    self._idle.pop(0).kill()
                if not self._idle:
                    self._reaper = None
                    return
                wait = self._idle[0].idle_since + IDLE_SECONDS - time.monotonic()
                self._dismissed.clear()
            self._dismissed.wait(max(0, wait))


_pool = _Pool()
take = _pool.take
put_back = _pool.put_back
dismiss_idle = _pool.dismiss_idle
atexit.register(_pool.close)
os.register_at_fork(after_in_child=_pool.forget)
