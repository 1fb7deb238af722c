"""A job's private folder of runs, from sweeping what killed jobs left to removing its own.

Each folder has a lock file beside it, which says that it is in use, and holds the path of the job's checkpoint. One
that nobody has locked stays only while that checkpoint names it.
"""

import contextlib
import errno
import os
import re
import shutil
import weakref
from collections.abc import Callable, Collection, Iterator

from blockalloc.allocator import heldfile
from blockalloc.io.staging.file import own_prefix, sync_folder

_LOCK, _RUNS = ".spill", ".runs"
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_REMOVALS = 5  # a thread that is still working may add a file meanwhile

IsNamed = Callable[[str, str], bool]  # whether the checkpoint at a path names the folder with a name


@contextlib.contextmanager
def explaining_spill(folder: str) -> Iterator[None]:
    """Have an OSError name the option."""
    try:
        yield
    except OSError as error:
        remedy = "make room, or set TMPDIR or pass" if error.errno in _FULL else "pass"
        problem = "Not a directory" if error.errno == errno.EEXIST else error.strerror  # as makedirs means it
        message = f"{problem} while spilling; {remedy} another folder as `spill`"
        raise OSError(error.errno, message, folder) from None


class SpillFolders:
    """The folder that a job spills into, and those that it used before it was resumed with another `spill`."""

    def __init__(self, parent: str | None, checkpoint: str | None, is_named: IsNamed) -> None:
        self._checkpoint, self._is_named = checkpoint, is_named
        self._beside = os.path.dirname(checkpoint) if checkpoint else ""
        self.parent = os.path.realpath(parent or self._beside or os.environ.get("TMPDIR") or "/tmp")
        self.paths: list[str] = []
        self._locks: list[int] = []
        self._close = weakref.finalize(self, _release, os.getpid(), self.paths, self._locks, checkpoint, is_named)

    def stored(self) -> list[str]:
        """The paths, for a checkpoint. Those beside it can move with it."""
        return [os.path.basename(path) if os.path.dirname(path) == self._beside else path for path in self.paths]

    def open(self, stored: list[str]) -> None:
        """Take up the `stored` folders, sweep, and make the last of the `paths` one in the `parent`."""
        for path in stored:
            path, moved = os.path.join(self._beside, path), os.path.join(self.parent, os.path.basename(path))
            self.paths.append(moved if os.path.isdir(moved) and not os.path.isdir(path) else path)
        for path in self.paths:
            with contextlib.suppress(OSError):  # whether its runs are still needed is for the stages to say
                self._locks.append(os.open(_lock_of(path), os.O_RDWR | os.O_NOFOLLOW))
                heldfile.hold(self._locks[-1], _lock_of(path))
        with explaining_spill(self.parent):
            os.makedirs(self.parent, exist_ok=True)
            prefix = own_prefix(self.parent)
            heldfile.sweep(
                self.parent, re.compile(rf"{re.escape(prefix)}[0-9a-f]{{16}}\{_LOCK}").fullmatch, self._sweep
            )
            if not (self.paths and os.path.dirname(self.paths[-1]) == self.parent and os.path.isdir(self.paths[-1])):
                self._create(prefix)

    def sync(self, files: Collection[tuple[int, str]]) -> None:
        """Make these files durable. Each is a folder's number, and a name."""
        with explaining_spill(self.parent):
            for number, name in files:
                with open(os.path.join(self.paths[number], name), "rb", buffering=0) as file:
                    os.fsync(file.fileno())
            if files:
                sync_folder(self.paths[-1] + "/")

    def keep_only(self, files: Collection[tuple[int, str]]) -> None:
        for number, path in enumerate(self.paths):
            with contextlib.suppress(OSError):
                for name in os.listdir(path):
                    if (number, name) not in files:
                        os.unlink(os.path.join(path, name))

    def close(self, finished: bool) -> None:
        """Remove the folders; but unless the job is `finished`, not those that its checkpoint names."""
        if found := self._close.detach():
            pid, paths, locks, checkpoint, is_named = found[2]
            _release(pid, paths, locks, None if finished else checkpoint, is_named)

    def _create(self, prefix: str) -> None:
        lock, lock_path = heldfile.create_held(os.path.join(self.parent, prefix), _LOCK, 0o600)
        self._locks.append(lock)
        self.paths.append(path := lock_path.removesuffix(_LOCK) + _RUNS)
        os.mkdir(path, 0o700)
        if self._checkpoint:
            os.write(lock, os.fsencode(self._checkpoint.removeprefix(self.parent + "/")))
            os.fsync(lock)
            sync_folder(path)

    def _sweep(self, lock_path: str, lock: int) -> None:
        path, owner = lock_path.removesuffix(_LOCK) + _RUNS, os.fsdecode(os.pread(lock, 1 << 16, 0))
        is_needed = owner and self._is_named(os.path.join(self.parent, owner), os.path.basename(path))
        if os.fstat(lock).st_uid == os.geteuid() and not is_needed:
            _remove(path)


def _lock_of(path: str) -> str:
    return path.removesuffix(_RUNS) + _LOCK


def _release(pid: int, paths: list[str], locks: list[int], checkpoint: str | None, is_named: IsNamed) -> None:
    try:
        for path in paths if pid == os.getpid() else ():
            if not (checkpoint and is_named(checkpoint, os.path.basename(path))):
                _remove(path)
    finally:
        while locks:
            os.close(locks.pop())


def _remove(path: str) -> None:
    for _ in range(_REMOVALS):
        shutil.rmtree(path, ignore_errors=True)
        if not os.path.lexists(path):
            with contextlib.suppress(OSError):
                os.unlink(_lock_of(path))
            return
