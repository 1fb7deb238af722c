"""Worker processes: started safely, kept for the next scan while they are still like the caller, then expired.

Each is a fresh interpreter. A fork would copy locks that the caller's other threads hold, and multiprocessing's
spawn needs a __main__ guard and leaves a tracker process behind.
"""

import atexit
import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from typing import NamedTuple

from blockalloc.engine.executors.channel import Channel
from blockalloc.engine.machine import visible_cpus

IDLE_SECONDS = 10.0

_BOOT = (
    "import sys; sys.path[:] = sys.argv[3:]; "
    "from blockalloc.engine.executors.child import main; main(int(sys.argv[1]), int(sys.argv[2]))"
)
_THREAD_LIMITS = (
    "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS", "POLARS_MAX_THREADS",
)  # fmt: skip


class Inheritance(NamedTuple):
    """What a process inherits. An idle worker is reused only if these have not changed."""

    environment: dict[str, str]
    path: list[str]
    folder_and_outputs: list[tuple[int, int] | None]

    @classmethod
    def for_workers(cls, size: int) -> "Inheritance":
        # Without a limit, every worker's BLAS would start a thread for every CPU.
        threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, visible_cpus() // size))
        limits = dict.fromkeys(_THREAD_LIMITS, threads if threads.isdigit() else "1")
        path = [entry for entry in sys.path if isinstance(entry, str)]
        return cls(limits | dict(os.environ), path, [_inode(place) for place in (".", 1, 2)])


def _inode(place: str | int) -> tuple[int, int] | None:
    try:
        found = os.stat(place)
    except OSError:
        return None
    return found.st_dev, found.st_ino


class WorkerProcess:
    def __init__(self, inheritance: Inheritance) -> None:
        self.inheritance = inheritance
        self.module_files: list[str] = []
        self.started_ns = time.time_ns()
        self.idle_since = 0.0
        ours, theirs = socket.socketpair()
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        command = [sys.executable, *flags, "-c", _BOOT, str(theirs.fileno()), str(os.getpid()), *inheritance.path]
        # The child inherits the mask, so a Ctrl-C that comes before its handler is set prints no second traceback.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], env=inheritance.environment
            )
            ours.setblocking(False)
            self.channel = Channel(ours)
            _pool.everyone.add(self)
        except BaseException:
            ours.close()
            raise
        finally:
            theirs.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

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
        self._reaping = False
        self._closed = False

    def take(self, inheritance: Inheritance) -> WorkerProcess:
        while True:
            with self._lock:
                if not self._idle:
                    break
                worker = self._idle.pop()
            if worker.inheritance == inheritance and worker.process.poll() is None and not _has_stale_module(worker):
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
            if not self._reaping:
                with contextlib.suppress(RuntimeError):  # no new threads at exit, when close() reaps
                    threading.Thread(target=self._reap, name="blockalloc-reaper", daemon=True).start()
                    self._reaping = True

    def close(self) -> None:
        self._closed = True
        workers = list(self.everyone)
        for worker in workers:
            worker.process.kill()
        for worker in workers:
            worker.kill()

    def forget(self) -> None:
        """In a forked child, the workers are the parent's."""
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
                    self._reaping = False
                    return
                wait = self._idle[0].idle_since + IDLE_SECONDS - time.monotonic()
            time.sleep(max(0, wait))


def _has_stale_module(worker: WorkerProcess) -> bool:
    for file in worker.module_files:
        with contextlib.suppress(OSError):
            if os.stat(file).st_ctime_ns > worker.started_ns:
                return True
    return False


_pool = _Pool()
take = _pool.take
put_back = _pool.put_back
atexit.register(_pool.close)
os.register_at_fork(after_in_child=_pool.forget)
