"""Folders of runs on a disk. Each has a lock file beside it, which holds the path of its job's checkpoint."""

import contextlib
import os
import re
import shutil
from collections.abc import Callable
from typing import Self

from blockalloc.allocator import heldfile
from blockalloc.io.staging.file import own_prefix
from blockalloc.io.storage.local import sync_folder

_LOCK, _RUNS = ".spill", ".runs"
_REMOVALS = 5  # a thread that is still working may add a file meanwhile


class LockedFolder:
    def __init__(self, place: str, lock: int | None = None) -> None:
        """Take up one that an earlier run made. Whether its runs are still needed is for the stages to say."""
        self.place, self._lock = place, lock
        if lock is None:
            with contextlib.suppress(OSError):
                self._lock = os.open(_lock_of(place), os.O_RDWR | os.O_NOFOLLOW)
                heldfile.hold(self._lock, _lock_of(place))

    @classmethod
    def create(cls, parent: str, checkpoint: str | None) -> Self:
        lock, lock_path = heldfile.create_held(os.path.join(parent, own_prefix(parent)), _LOCK, 0o600)
        folder = cls(lock_path.removesuffix(_LOCK) + _RUNS, lock)
        try:
            os.mkdir(folder.place, 0o700)
            if checkpoint:
                os.write(lock, os.fsencode(checkpoint.removeprefix(parent + "/")))
                os.fsync(lock)
                sync_folder(folder.place)
        except BaseException:
            folder.close(keep=False)
            raise
        return folder

    @staticmethod
    def sweep(parent: str, checkpoint: str | None, is_named: Callable[[str, str], bool]) -> None:
        """Remove those that nobody has locked, and that their checkpoints do not name."""

        def consider(lock_path: str, lock: int) -> None:
            path, owner = lock_path.removesuffix(_LOCK) + _RUNS, os.fsdecode(os.pread(lock, 1 << 16, 0))
            place = checkpoint if checkpoint and owner == checkpoint else owner
            is_needed = owner and is_named(
                place if "://" in place else os.path.join(parent, place), os.path.basename(path)
            )
            if os.fstat(lock).st_uid == os.geteuid() and not is_needed:
                _remove(path)

        os.makedirs(parent, exist_ok=True)
        pattern = re.compile(rf"{re.escape(own_prefix(parent))}[0-9a-f]{{16}}\{_LOCK}")
        heldfile.sweep(parent, pattern.fullmatch, consider)

    @staticmethod
    def exists(place: str) -> bool:
        return os.path.isdir(place)

    def close(self, keep: bool) -> None:
        try:
            if not keep:
                _remove(self.place)
        finally:
            if self._lock is not None:
                os.close(self._lock)


def _lock_of(path: str) -> str:
    return path.removesuffix(_RUNS) + _LOCK


def _remove(path: str) -> None:
    for _ in range(_REMOVALS):
        shutil.rmtree(path, ignore_errors=True)
        if not os.path.lexists(path):
            with contextlib.suppress(OSError):
                os.unlink(_lock_of(path))
            return
