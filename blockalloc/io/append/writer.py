"""ParallelWriter: one file that many processes append to, published whole."""

import os
import weakref
from typing import Any, Self, final

from blockalloc.allocator.extents import STATE_WORDS, Extents
from blockalloc.allocator.region import Region
from blockalloc.core.errors import BlockallocError, WorkerLostError, check_int
from blockalloc.io.append.appender import Appender
from blockalloc.io.append.extentwriter import ABANDONED, ExtentWriter
from blockalloc.io.listing.inputs import output_path
from blockalloc.io.staging.file import StagedFile, check_file_system, sweep_beside

FLUSH_AFTER = 4 << 20  # chosen by bench/test_writing.py
EXTENT_BYTES = 1 << 20


@final
class ParallelWriter:
    """Lets any of this user's processes and threads append to one file. It pickles.

    Leaving its `with` block cleanly publishes `path`, whole and durable. After any failure, anywhere, `path` stays as
    it was. Each appender starts writeback of its own data after every `flush_after` bytes; 0 turns that off.
    """

    def __init__(self, path: str | bytes | os.PathLike[str], *, flush_after: int = FLUSH_AFTER) -> None:
        flush_after = check_int("flush_after", flush_after, 0)
        sweep_beside(target := output_path(path))
        check_file_system(target, os.path.dirname(os.path.realpath(target)))
        staged = StagedFile(target)
        self._owner = owner = os.getpid()
        self._staged: StagedFile | None = staged
        self._release = weakref.finalize(self, lambda: staged.close(keep=owner != os.getpid()))
        self._path, self._target, self._flush_after = staged.path, staged.target, flush_after
        self._region = Region.create("writer", STATE_WORDS)

    def appender(self) -> Appender:
        """A new appender, for one thread. Use it in a `with` block: one that is never closed forbids publishing."""
        return Appender(ExtentWriter(self._extents(), self._path, self._target, self._flush_after), EXTENT_BYTES)

    def __enter__(self) -> Self:
        self._extents()
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        try:
            if self._staged is not None and self._owner == os.getpid():
                unclosed = self._extents().seal()
                if kind is None:
                    self._commit(self._staged, unclosed)
        finally:
            self._region.close()
            if self._staged is not None:
                self._staged = None
                self._release()

    def __getstate__(self) -> dict[str, Any]:
        """The state of a copy, which can append; only the original publishes."""
        return vars(self) | {"_staged": None, "_release": None}

    def _extents(self) -> Extents:
        return Extents(self._region.mapping())

    def _commit(self, staged: StagedFile, unclosed: int) -> None:
        extents = self._extents()
        if (failure := extents.failure) == ABANDONED:
            raise BlockallocError(
                f"{self._target} was left as it was, because an exception cut an appender short. To keep what an "
                "appender wrote, catch the exception inside its `with` block"
            )
        if failure:
            raise OSError(failure, f"{os.strerror(failure)}; the output was left as it was", self._target)
        if unclosed or extents.written != extents.reserved:
            raise WorkerLostError(
                f"{self._target} was left as it was, because {unclosed} appender(s) were killed or never closed, and "
                "their data may be missing. Close each one before leaving the writer's `with` block"
            )
        try:
            os.ftruncate(staged.fd, extents.reserved)
            staged.publish()
        except OSError as error:
            error.filename = self._target
            raise
