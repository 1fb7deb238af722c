"""How workers write their own output without a death leaving a hole.

A worker puts a batch's bytes in its spool, and reports only their sizes. When that report's turn comes, the caller
hands out extents, and a thread of the worker writes to them. A spool is shared memory that outlives its worker, so the
caller can write in place of one that has died or stopped. Writing an extent twice does no harm.
"""

import contextlib
import errno
import os
import select
import socket
import threading
from array import array
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from blockalloc.core.sharedfile import SharedFile
from blockalloc.io.staging.spoolmemory import HEADER_BYTES, SpoolMemory, write_extents

_SPOOL_BYTES = 128 << 20  # it takes memory only where it is used
_UNWRITTEN_BYTES = 8 << 20  # of one spool; beyond this the caller waits for the disk
_UNWRITTEN_SLOTS = 64  # so that the sockets never fill
_PATIENCE_SECONDS = 1.0
_LAST_PATIENCE_SECONDS = 60.0
_WORD = 8


class Spooled(NamedTuple):
    spool: bytes
    place: int


class Registry(NamedTuple):
    """What a worker needs to open a spool."""

    connection: SharedFile
    folder: str
    is_durable: bool
    lock: SharedFile  # of the folder, so that no rerun can begin while a killed caller's workers still write


class Spool:
    """The worker's side of its spool. It lasts until the caller hangs up."""

    def __init__(self, registry: Registry) -> None:
        self._name = os.urandom(_WORD)
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, contextlib.ExitStack() as unless_started:
            unless_started.enter_context(ours)
            caller = socket.socket(fileno=os.dup(registry.connection.fd))
            with caller, contextlib.closing(SharedFile.in_memory("spool")) as file:
                caller.setblocking(False)
                os.ftruncate(file.fd, _SPOOL_BYTES)
                self._memory = SpoolMemory(file.fd, _SPOOL_BYTES)
                socket.send_fds(caller, [self._name], [file.fd, theirs.fileno()])
            threading.Thread(target=self._serve, args=(ours, registry), name="blockalloc-spool", daemon=True).start()
            unless_started.pop_all()

    def put(self, pieces: Sequence[Any]) -> Spooled | None:
        """Copy the pieces into the spool, and return where they are; None if there is no room."""
        return None if (place := self._memory.put(pieces)) < 0 else Spooled(self._name, place)

    def _serve(self, connection: socket.socket, registry: Registry) -> None:
        with connection:
            self._memory.serve(connection.fileno(), os.fsencode(registry.folder), registry.is_durable)


class _Order(NamedTuple):
    place: int
    table: "array[int]"
    nbytes: int


class _Remote:
    """The caller's side of one spool."""

    def __init__(self, folder: bytes, file: int, connection: int) -> None:
        self._folder = folder
        self._file = SharedFile(file)
        self._connection = socket.socket(fileno=connection)
        self._connection.setblocking(False)
        self._orders: deque[_Order] = deque()  # that nobody has carried out
        self._overtaken = 0  # earlier ones, which the caller carried out and the worker has yet to answer
        self._ordered = 0
        self.unwritten = 0
        self.alive = True

    def read(self, place: int, count: int, nbytes: int) -> bytes:
        """The pieces of a slot that has `count` of them."""
        return os.pread(self._file.fd, nbytes, place + HEADER_BYTES + 3 * _WORD * count)

    def order(self, order: _Order) -> None:
        self._orders.append(order)
        self._ordered += 1
        self.unwritten += order.nbytes
        os.pwrite(self._file.fd, order.table, order.place + HEADER_BYTES)
        with contextlib.suppress(ConnectionError, BlockingIOError):
            if self.alive:
                self._connection.send(array("q", [order.place]), socket.MSG_NOSIGNAL)
                return
        self._hear(0)
        self.alive = False

    def settle(self, allowed_bytes: int) -> None:
        """Return once no more than `allowed_bytes` are unwritten."""
        self._hear(0)
        while self._orders and (
            self.unwritten - self._orders[-1].nbytes >= allowed_bytes
            or len(self._orders) > _UNWRITTEN_SLOTS
            or not self.alive
        ):
            if not self._hear(0 if self._overtaken else _PATIENCE_SECONDS):
                self._overtake()

    def is_spent(self) -> bool:
        """Whether its worker is dead, and no report that names it can be on its way."""
        self.settle(_UNWRITTEN_BYTES)
        if self.alive and (self._orders or self._overtaken or not _is_readable(self._connection, 0)):
            return False
        return array("q", os.pread(self._file.fd, _WORD, 0))[0] == self._ordered

    def close(self) -> None:
        """Wait for the worker and hang up. It then writes nothing more, unless it was stopped for very long."""
        with self._connection, contextlib.closing(self._file):
            while self.alive and (self._orders or self._overtaken):
                with contextlib.suppress(OSError):
                    if not self._hear(_LAST_PATIENCE_SECONDS):
                        break
            with contextlib.suppress(OSError):
                self._connection.shutdown(socket.SHUT_RDWR)  # a forked child may have a copy

    def _overtake(self) -> None:
        """Carry out the oldest order in place of its worker."""
        place, table, nbytes = self._orders[0]
        data = self.read(place, len(table) // 3, nbytes)
        if not self._hear(0) and self._orders:  # else the slot may have been used again during the copy
            _check(write_extents(self._folder, table, data, False))
            self.unwritten -= self._orders.popleft().nbytes
            self._overtaken += 1

    def _hear(self, seconds: float) -> bool:
        """Take in the worker's answers; False if none came."""
        heard = False
        while self.alive and (self._orders or self._overtaken):
            try:
                answer = self._connection.recv(_WORD)
            except BlockingIOError:
                if heard or not seconds or not _is_readable(self._connection, seconds):
                    break
                continue
            except ConnectionResetError:  # it died with orders unread; its answers still follow
                continue
            if not answer:
                self.alive = False
                break
            heard = True
            if self._overtaken:
                self._overtaken -= 1
            else:
                self.unwritten -= self._orders.popleft().nbytes
            _check(array("q", answer)[0])
        return heard


def _is_readable(connection: socket.socket, seconds: float) -> bool:
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    return bool(poller.poll(1000 * seconds))


def _check(code: int) -> None:
    if code:
        raise OSError(code, os.strerror(code))


class Spools:
    """The caller's side of all the spools. After an OSError, only `close` may be called."""

    def __init__(self, folder: str, lock: int, is_durable: bool = True) -> None:
        """Files that are not to be durable are left in the page cache for as long as the kernel likes."""
        self._folder, self.is_durable = os.fsencode(folder), is_durable
        self._remotes: dict[bytes, _Remote] = {}
        self._connection, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._connection.setblocking(False)
        self.registry = Registry(SharedFile(theirs.detach()), folder, is_durable, SharedFile(os.dup(lock)))

    def write(self, table: "array[int]", data: Spooled | bytes) -> None:
        """Have the pieces written, perhaps later. `table` has a file's number, an offset and a length for each."""
        if not isinstance(data, Spooled):
            return _check(write_extents(self._folder, table, data, self.is_durable))
        remote = self._remote(data.spool)
        remote.order(_Order(data.place, table, sum(table[2::3])))
        remote.settle(_UNWRITTEN_BYTES)

    def read(self, data: Spooled | bytes, lengths: Sequence[int]) -> bytes:
        if not isinstance(data, Spooled):
            return data
        return self._remote(data.spool).read(data.place, len(lengths), sum(lengths))

    def settle(self) -> None:
        """Return once all is written."""
        for remote in self._remotes.values():
            remote.settle(0)

    def close(self) -> None:
        with self._connection:  # with it go the spools that nobody asked for
            while self._remotes:
                self._remotes.popitem()[1].close()
        self.registry.connection.close()
        self.registry.lock.close()

    def _remote(self, name: bytes) -> _Remote:
        while name not in self._remotes:  # it was sent before the report that names it
            for spent in [known for known, remote in self._remotes.items() if remote.is_spent()]:
                self._remotes.pop(spent).close()
            found, descriptors, _, _ = socket.recv_fds(self._connection, _WORD, 2, socket.MSG_CMSG_CLOEXEC)
            if len(descriptors) < 2:
                raise OSError(errno.EMFILE, "Too many open files; each worker needs three, so raise `ulimit -n`")
            self._remotes[found] = _Remote(self._folder, *descriptors)
        return self._remotes[name]
