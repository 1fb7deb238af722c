"""The system calls behind an appender."""

import errno
import os

from blockalloc.allocator.extents import Extents
from blockalloc.core.errors import StaleHandleError
from blockalloc.io import hints
from blockalloc.io.append.writeback import Writeback

ABANDONED = 1 << 16  # as a failure code: an exception ended an appender's `with` block


class ExtentWriter:
    """Writes each buffer to an extent of its own. Any failure is recorded where the ParallelWriter will see it."""

    def __init__(self, extents: Extents, path: str, target: str, flush_after: int) -> None:
        if not extents.enter():
            raise StaleHandleError(f"the writer of {target} has finished; open appenders inside its `with` block")
        self._extents = extents
        self._target = target
        try:
            self._file = open(os.open(path, os.O_WRONLY | os.O_NOFOLLOW), "wb", buffering=0)  # noqa: SIM115
        except BaseException:
            extents.leave()
            raise
        self._writeback = Writeback(self._file.fileno(), flush_after)

    def append(self, data: memoryview) -> None:
        extents, fd, size = self._extents, self._file.fileno(), len(data)
        try:
            if failure := extents.failure:
                if failure == ABANDONED:
                    return  # the output is lost, and the exception that lost it is the one to hear about
                raise OSError(failure, os.strerror(failure))
            offset, growth = extents.reserve(size)
            if growth:  # a failure is left to the write, which may need less than was asked for here
                hints.fallocate(fd, growth.start, len(growth))
            done = 0
            while done < size:
                done += os.pwrite(fd, data[done:], offset + done)
            self._writeback.schedule(offset, offset + size)
            extents.complete(size)
        except OSError as error:
            extents.fail(error.errno or errno.EIO)
            error.filename = self._target
            raise
        except BaseException:
            extents.fail(ABANDONED)
            raise

    def close(self, abandoned: bool) -> None:
        try:
            if abandoned:
                self._extents.fail(ABANDONED)
            self._file.close()
        except OSError as error:  # NFS reports failed writes here
            self._extents.fail(error.errno or errno.EIO)
            raise
        finally:
            self._extents.leave()
