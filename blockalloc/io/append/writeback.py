"""Starts one writer's own ranges on their way to the disk, so that the final fsync has little left to do.

After PostgreSQL's IssuePendingWritebacks. It gives no durability.
"""

import errno
import os

from blockalloc.io import hints

_UNSUPPORTED = (errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL)


class Writeback:
    def __init__(self, fd: int, flush_after: int) -> None:
        self._fd = fd
        self._flush_after = flush_after
        self._pending: list[tuple[int, int]] = []
        self._pending_bytes = 0

    def schedule(self, start: int, stop: int) -> None:
        if self._flush_after and start < stop:  # a length of 0 would mean "to the end of the file"
            self._pending.append((start, stop))
            self._pending_bytes += stop - start
            if self._pending_bytes >= self._flush_after:
                self._issue()

    def _issue(self) -> None:
        merged: list[tuple[int, int]] = []
        for start, stop in sorted(self._pending):
            if merged and start <= merged[-1][1]:
                merged[-1] = merged[-1][0], max(stop, merged[-1][1])
            else:
                merged.append((start, stop))
        self._pending, self._pending_bytes = [], 0
        for start, stop in merged:
            code = hints.start_writeback(self._fd, start, stop - start)
            if code in _UNSUPPORTED:
                self._flush_after = 0
                return
            if code:
                raise OSError(code, os.strerror(code))
