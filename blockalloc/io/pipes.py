"""Inputs that can be read only once, and only by the caller: standard input, FIFOs and open files."""

import contextlib
import fcntl
import io
import os
import re
import select
import signal
import stat
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from blockalloc.core.errors import ClosedError
from blockalloc.io.buffer import ByteSource
from blockalloc.io.pages import Pages

_READ_BYTES = 1 << 20
_PAUSE_MS = 5  # a producer that says nothing for this long is not waited for
_GATHER_SECONDS = 0.05  # nor is one that trickles, for longer than this
_WAIT_MS = 50
_KEPT_BEHIND = 1 << 20  # a decoder may have read beyond the end of its member, and come back


_spent_inodes: set[str] = set()  # so that another source of the same pipe is not taken for an empty one


def _anonymous_inode(given: Any) -> str | None:
    """The kernel's name for a pipe, such as pipe:[4711]. A FIFO has none: it may get another writer."""
    raw = given.raw if type(given) is io.BufferedReader else given
    with contextlib.suppress(OSError, ValueError):
        if isinstance(raw, int | io.FileIO):
            name = os.readlink(f"/proc/self/fd/{raw if isinstance(raw, int) else raw.fileno()}")
            return name if name.startswith("pipe:") else None
    return None


class Pipe:
    """An input that can be opened once."""

    def __init__(self, name: str, given: Any) -> None:
        self.name = name
        self.given = given  # an open binary file, a descriptor, or a FIFO's absolute path
        self._taken = threading.Lock()
        self._inode = _anonymous_inode(given)

    def check_unread(self) -> None:
        if self._taken.locked() or self._inode in _spent_inodes:
            raise self._read_already()

    def open(self, cancelled: Callable[[], bool]) -> "PipeSource":
        """Take the pipe for reading. Reads and waits raise once `cancelled()` is true."""
        if self._inode in _spent_inodes or not self._taken.acquire(blocking=False):
            raise self._read_already()
        given = self.given
        if self._inode:
            _spent_inodes.add(self._inode)
        if isinstance(given, str):
            return PipeSource(self.name, cancelled, os.open(given, os.O_RDONLY | os.O_NONBLOCK))
        if isinstance(given, int):
            return PipeSource(self.name, cancelled, os.dup(given))
        raw = given.raw if type(given) is io.BufferedReader else given
        if type(raw) is not io.FileIO:
            return CopiedSource(self.name, cancelled, given)
        return PipeSource(self.name, cancelled, os.dup(raw.fileno()), b"" if raw is given else _take_buffered(given))

    def __reduce__(self) -> Any:
        return _foreign_pipe, (self.name,)

    def _read_already(self) -> ClosedError:
        return ClosedError(
            f"{self.name} is a pipe or an open file, and has been read already. Do everything in one scan, "
            "or save it to a file and scan that"
        )


def _foreign_pipe(name: str) -> Pipe:
    """The copy of a Pipe that another process gets, which cannot be read."""
    pipe = Pipe(name, None)
    pipe._taken.acquire()
    return pipe


_standard_input: Pipe | None = None  # one for all sources, so that a second scan of it is an error


def pipe_for(given: Any) -> Pipe:
    """The Pipe for "-", for the path of a pipe, or for an open file."""
    global _standard_input
    stdin = getattr(sys.stdin, "buffer", sys.stdin)
    if given is stdin or (isinstance(given, str) and given in ("-", "/dev/stdin")):
        if stdin is None or isinstance(stdin, io.TextIOBase):
            raise ValueError("standard input is closed or has been replaced by text; name a file instead")
        if _standard_input is None or _standard_input.given is not stdin:
            _standard_input = Pipe("<stdin>", stdin)
        return _standard_input
    if isinstance(given, str):
        inherited = re.fullmatch(r"(?:/dev|/proc/self)/fd/(\d+)", given)
        return Pipe(given, int(inherited[1]) if inherited else os.path.abspath(given))
    if isinstance(given, io.TextIOBase):
        raise TypeError("paths is a file open as text; open it with 'rb', or pass '-' for standard input")
    if isinstance(given, io.IOBase) and (given.closed or not given.readable()):
        raise ValueError("paths is a file that is closed or not open for reading; open it with 'rb'")
    name = getattr(given, "name", None)
    return Pipe(os.fsdecode(name) if name and isinstance(name, str | bytes) else f"<{type(given).__name__}>", given)


def _take_buffered(file: io.BufferedReader) -> bytes:
    """Take what the file has read ahead. The rest comes from its descriptor, where a wait can be cut short."""
    blocking = os.get_blocking(fd := file.fileno())
    os.set_blocking(fd, False)
    try:
        return file.read(len(file.peek())) or b""
    finally:
        os.set_blocking(fd, blocking)


class PipeSource(ByteSource):
    """An open pipe. It keeps what it has read until told to forget it, so a format can see the first bytes twice."""

    def __init__(self, name: str, cancelled: Callable[[], bool], fd: int, first: bytes = b"") -> None:
        self.name, self.live = name, True
        self._fd = fd
        self._poller = select.poll()
        self._poller.register(fd, select.POLLIN)
        self._kept, self._kept_from = bytearray(first), 0
        self._ended, self._cancelled = False, cancelled
        if stat.S_ISFIFO(os.fstat(fd).st_mode):
            with contextlib.suppress(AttributeError, OSError):
                fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, _READ_BYTES)  # the producer carries on while we are busy

    def fill(self, pages: Pages, offset: int, count: int) -> bool:
        self._check_cancelled()
        start, deadline = offset - self._kept_from, time.monotonic() + _GATHER_SECONDS
        assert start >= 0, "a pipe cannot be read again"
        while len(self._kept) < start + count and not self._ended and time.monotonic() < deadline:
            if not self._poller.poll(_PAUSE_MS):
                break
            with contextlib.suppress(BlockingIOError):
                self._kept += (arrived := self._read())
                self._ended = not arrived
        with memoryview(self._kept) as kept:
            pages.append(kept[start : start + count])
        return self._ended and len(self._kept) <= start + count

    def wait(self) -> None:
        self._check_cancelled()
        self._poller.poll(_WAIT_MS)

    def forget(self, offset: int) -> None:
        if (count := min(offset - _KEPT_BEHIND - self._kept_from, len(self._kept))) > 0:
            del self._kept[:count]
            self._kept_from += count

    def close(self) -> None:
        os.close(self._fd)

    def _read(self) -> bytes:
        try:
            return os.read(self._fd, _READ_BYTES)
        except OSError as error:
            error.filename = self.name
            raise

    def _check_cancelled(self) -> None:
        if self._cancelled():
            raise ClosedError(f"the scan of {self.name} has ended")


class CopiedSource(PipeSource):
    """A source for any object with read(). That may block, so a thread copies it into a real pipe."""

    def __init__(self, name: str, cancelled: Callable[[], bool], file: Any, done: Callable[[], object] = bool) -> None:
        """Start copying `file`. `done` is called after the last read."""
        self._done = done
        reading, writing = os.pipe()
        super().__init__(name, cancelled, reading)
        self._error: BaseException | None = None
        # The thread may be blocked on standard input at exit, and closing that then would abort the interpreter.
        self._keeps_open = sys.stdin, sys.__stdin__
        threading.Thread(target=self._copy, args=(file, writing), name="blockalloc-copier", daemon=True).start()

    def _copy(self, file: Any, fd: int) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])  # the scan may close its end first
        read = getattr(file, "read1", file.read)  # read1 does not wait for a whole buffer
        try:
            while not self._cancelled():
                try:
                    data = read(_READ_BYTES)
                except io.UnsupportedOperation:  # it inherits read1 without giving one
                    data = (read := file.read)(_READ_BYTES)
                if isinstance(data, str):
                    raise TypeError(f"{self.name} gives str; pass a binary file")
                if data is None:
                    time.sleep(_PAUSE_MS / 1000)
                    continue
                if not (rest := memoryview(data)):
                    break
                while rest:
                    rest = rest[os.write(fd, rest) :]
        except BaseException as error:
            self._error = error
        finally:
            os.close(fd)
            self._done()

    def _read(self) -> bytes:
        data = super()._read()
        if not data and self._error:
            raise self._error
        return data
