"""TapeSet: many byte streams in one temporary file, each of which reads back sequentially."""

import contextlib
import io
import os
import threading
import weakref
from array import array
from typing import TYPE_CHECKING, NoReturn, Self, final

from blockalloc.allocator.tapeblocks import BlockPool, TapeReserve
from blockalloc.core.errors import ClosedError, StaleHandleError
from blockalloc.io.listing.inputs import output_path
from blockalloc.io.spill.tapefile import PAYLOAD_BYTES, TapeReader, runs, write_run

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

_WRITE_BUFFER_BYTES = 32 * PAYLOAD_BYTES


@final
class TapeSet:
    """Tapes in one unlinked file in `dir`, by default the temporary folder. For one process, and a thread to a tape.

    With `preallocate`, each tape takes its blocks in growing batches, so that tapes written in turn do not interleave.
    """

    def __init__(self, dir: str | os.PathLike[str] | None = None, *, preallocate: bool = True) -> None:
        import tempfile

        # gettempdir() alone would remember its first answer, and pass over a TMPDIR that is wrong or full.
        self._folder = output_path(dir) if dir is not None else os.environ.get("TMPDIR") or tempfile.gettempdir()
        self._file = tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115
        self._finalizer = weakref.finalize(self, self._file.close)
        self._pool = BlockPool(preallocate)
        self._lock = threading.Lock()  # guards the pool and the size
        self._nblocks = 0
        self._pid = os.getpid()
        if hasattr(os, "posix_fadvise"):  # reads are explicit, and what follows a run belongs to another tape
            with contextlib.suppress(OSError):
                os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)

    def create(self) -> "Tape":
        """A new, empty tape, ready for writing."""
        self._descriptor()
        return Tape(self)

    @property
    def nblocks(self) -> int:
        """The size of the file in blocks of 8 KiB, counting complete blocks that are still buffered."""
        return self._nblocks

    def close(self) -> None:
        """Give the file's space back. Its tapes can no longer be used."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a TapeSet belongs to one process; create one in each")

    def _descriptor(self) -> int:
        if self._file.closed:
            raise ClosedError("this TapeSet is closed; use its tapes before close(), inside its `with` block")
        if self._pid != os.getpid():
            raise StaleHandleError("a fork copied this TapeSet, which belongs to one process; create one in the child")
        return self._file.fileno()


@final
class Tape(io.BufferedIOBase):
    """A binary file object that is written, rewound, and then read once: reading frees its blocks for other tapes."""

    def __init__(self, tapes: TapeSet) -> None:
        self._tapes = tapes
        self._reserve = TapeReserve(tapes._pool)
        self._blocks = array("q")
        self._length = 0
        self._buffer = bytearray()  # the bytes from block index _stored on
        self._stored = 0
        self._freed = 0
        self._reader: TapeReader | None = None

    @property
    def blocks(self) -> list[int]:
        """The numbers of the blocks that hold its unread data, in order."""
        return self._blocks[self._freed :].tolist()

    def writable(self) -> bool:
        return self._reader is None

    def readable(self) -> bool:
        return self._reader is not None

    def tell(self) -> int:
        return self._reader.offset if self._reader else self._length

    def write(self, data: "ReadableBuffer", /) -> int:
        self._check_open()
        if self._reader:
            raise io.UnsupportedOperation("this tape has been rewound, so it can only be read; create another")
        before = len(self._buffer)
        self._buffer += memoryview(data)  # without the view, NumPy would take this for an addition
        size = len(self._buffer) - before
        self._length += size
        if self._length > PAYLOAD_BYTES * len(self._blocks):
            with self._tapes._lock:
                while self._length > PAYLOAD_BYTES * len(self._blocks):
                    self._complete_last_block()
                    self._blocks.append(self._reserve.take())
            if len(self._buffer) > _WRITE_BUFFER_BYTES:
                self._store(len(self._blocks) - 1)
        return size

    def rewind(self) -> None:
        """End the writing, and give back the unused part of the reserve."""
        self._check_open()
        if self._reader:
            if self._reader.offset:
                raise io.UnsupportedOperation("a tape is read once, since reading frees its blocks; write another")
            return
        self._store(len(self._blocks))
        with self._tapes._lock:
            self._complete_last_block()
            self._reserve.release_unused()
        self._reader = TapeReader(self._tapes._descriptor(), self._blocks, self._length)

    def read(self, size: int | None = -1, /) -> bytes:
        reader = self._rewound()
        data = reader.read(self._length if size is None or size < 0 else size)
        self._free(-(-reader.offset // PAYLOAD_BYTES))
        return data

    def read1(self, size: int = -1, /) -> bytes:
        return self.read(PAYLOAD_BYTES if size < 0 else size)

    def readinto(self, buffer: "WriteableBuffer", /) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)

    def readline(self, size: int | None = -1, /) -> bytes:
        reader, line = self._rewound(), bytearray()
        limit = self._length if size is None or size < 0 else size
        while not line.endswith(b"\n"):
            upcoming = bytes(reader.upcoming()[:512])
            if not (piece := self.read(min(upcoming.find(b"\n") + 1 or len(upcoming) or 1, limit - len(line)))):
                break
            line += piece
        return bytes(line)

    def close(self) -> None:
        """Close the tape. As in PostgreSQL, this frees no blocks: read a tape to its end for that."""
        self._buffer = bytearray()
        self._reader = None
        super().close()

    def _check_open(self) -> None:
        if self.closed:
            raise ClosedError("this tape is closed; use it before close()")
        self._tapes._descriptor()

    def _rewound(self) -> TapeReader:
        self._check_open()
        if self._reader is None:
            raise io.UnsupportedOperation("this tape is being written; call rewind() before reading it")
        return self._reader

    def _complete_last_block(self) -> None:
        if self._blocks:
            self._tapes._nblocks = max(self._tapes._nblocks, self._blocks[-1] + 1)

    def _store(self, stop: int) -> None:
        """Write out the buffered blocks before index `stop`. After an error they are still buffered."""
        fd, buffer, stored = self._tapes._descriptor(), memoryview(self._buffer), self._stored
        try:
            for start, end in runs(self._blocks, stored, stop):
                payload = buffer[(start - stored) * PAYLOAD_BYTES : (end - stored) * PAYLOAD_BYTES]
                write_run(fd, self._blocks[start], payload)
        except OSError as error:
            self._buffer = bytearray(buffer)  # the traceback holds views of the old one, which so cannot grow
            raise OSError(
                error.errno, f"{error.strerror} while spilling; make room, or set TMPDIR elsewhere", self._tapes._folder
            ) from None
        self._buffer, self._stored = bytearray(buffer[(stop - stored) * PAYLOAD_BYTES :]), stop

    def _free(self, stop: int) -> None:
        if stop > self._freed:
            with self._tapes._lock:
                self._tapes._pool.release(self._blocks[self._freed : stop])
            self._freed = stop
