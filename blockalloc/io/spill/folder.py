"""A job's private folder of runs, from sweeping what killed jobs left to removing its own."""

import contextlib
import errno
import os
import weakref
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING

from blockalloc.io.spill.locks import LockedFolder
from blockalloc.io.storage.folder import MARKER, Folder
from blockalloc.io.storage.places import Url, child_of, folder_at, parent_of
from blockalloc.io.urls import Secret, is_url

if TYPE_CHECKING:
    from blockalloc.io.spill.leases import LeasedFolder

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

IsNamed = Callable[[str, str], bool]  # whether the checkpoint at a path names the folder with a name
RunFiles = Collection[tuple[int, str]]  # each is a folder's number, and a name


@contextlib.contextmanager
def explaining_spill(folder: str) -> Iterator[None]:
    """Have an OSError name the option."""
    try:
        yield
    except OSError as error:
        remedy = "make room, or set TMPDIR or pass" if error.errno in _FULL else "pass"
        problem = "Not a directory" if error.errno == errno.EEXIST else error.strerror  # as makedirs means it
        message = f"{problem} while spilling; {remedy} another folder as `spill`"
        raise OSError(error.errno, message, str(folder)) from None


class SpillFolders:
    """The folder that a job spills into, and those that it used before it was resumed with another `spill`."""

    def __init__(
        self, parent: str | None, checkpoint: str | None, is_named: IsNamed, options_for: Callable[[str], Secret]
    ) -> None:
        """`options_for` gives the storage options for a URL that an earlier run spilled to."""
        self._checkpoint, self._is_named, self._options_for = checkpoint, is_named, options_for
        self._beside = parent_of(checkpoint) if checkpoint else ""
        self.parent = parent or self._beside or os.path.realpath(os.environ.get("TMPDIR") or "/tmp")
        self.folders: list[Folder] = []
        self._held: list[LockedFolder | LeasedFolder] = []
        self._close = weakref.finalize(self, _release, os.getpid(), self._held, checkpoint, is_named)

    def stored(self) -> list[str]:
        """The paths, for a checkpoint. Those beside it can move with it."""
        paths = [folder.path for folder in self.folders]
        return [os.path.basename(path) if os.path.dirname(path) == self._beside else path for path in paths]

    def open(self, stored: list[str]) -> None:
        """Take up the `stored` folders, sweep, and make the last of the `folders` one in the `parent`."""
        with explaining_spill(self.parent):
            kind = _kind_of(self.parent)
            for path in stored:
                place = path if "/" in path else child_of(self._beside, path)
                moved = child_of(self.parent, os.path.basename(path))
                if place != moved and is_url(place) and not isinstance(place, Url):
                    place = Url.parse("spill", place, self._options_for(place))
                if place == moved or (kind.exists(moved) and not _kind_of(place).exists(place)):
                    place = moved
                self._hold(_kind_of(place)(place))
            kind.sweep(self.parent, self._checkpoint, self._is_named)
            last = self._held[-1].place if self._held else ""
            if not (last == child_of(self.parent, os.path.basename(last)) and kind.exists(last)):
                self._hold(kind.create(self.parent, self._checkpoint))

    def sync(self, files: RunFiles) -> None:
        with explaining_spill(self.parent):
            for number in {number for number, _ in files}:
                self.folders[number].sync([name for folder, name in files if folder == number])

    @contextlib.contextmanager
    def keeping_only(self, files: RunFiles) -> Iterator[None]:
        """Remove the others once the block has succeeded, but none that comes meanwhile: that may be a later job's."""
        others = []
        for number, folder in enumerate(self.folders):
            with contextlib.suppress(OSError):
                others.append((folder, {name for name in folder.lengths() if (number, name) not in files} - {MARKER}))
        yield
        for folder, names in others:
            with contextlib.suppress(OSError):
                folder.remove(names)

    def close(self, finished: bool) -> None:
        """Remove the folders; but unless the job is `finished`, not those that its checkpoint names."""
        if found := self._close.detach():
            pid, held, checkpoint, is_named = found[2]
            _release(pid, held, None if finished else checkpoint, is_named)

    def _hold(self, held: "LockedFolder | LeasedFolder") -> None:
        self._held.append(held)
        self.folders.append(folder_at(held.place))


def _kind_of(place: str) -> "type[LockedFolder | LeasedFolder]":
    if not isinstance(place, Url):
        return LockedFolder
    from blockalloc.io.spill.leases import LeasedFolder

    return LeasedFolder


def _release(pid: int, held: "list[LockedFolder | LeasedFolder]", checkpoint: str | None, is_named: IsNamed) -> None:
    with contextlib.ExitStack() as stack:
        while held:
            name = os.path.basename((folder := held.pop()).place)
            stack.callback(folder.close, pid != os.getpid() or bool(checkpoint and is_named(checkpoint, name)))
