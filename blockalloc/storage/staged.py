"""A file that takes its name whole and durable, or not at all."""

import contextlib
import errno
import os
import re
import stat

from blockalloc.allocator import heldfile

_PREFIX, _SUFFIX = ".blockalloc-", ".tmp"
_SWEEPABLE = re.compile(rf"{re.escape(_PREFIX)}[0-9a-f]{{16}}{re.escape(_SUFFIX)}")


class StagedFile:
    """A hidden file beside `target`. Its descriptor is open before any write, so it hears of each writeback error."""

    def __init__(self, target: str, *, private: bool = False) -> None:
        self.target = os.path.realpath(target)
        self._published = False
        folder = os.path.dirname(self.target)
        mode = 0o600 if private else mode_to_keep(target)
        creation_mode = 0o666 if mode is None else mode | 0o600  # other processes must be able to open it
        try:
            self.fd, self.path = heldfile.create_held(os.path.join(folder, _PREFIX), _SUFFIX, creation_mode)
        except OSError as error:
            error.filename = target
            raise
        self._mode = mode

    def publish(self) -> None:
        """If this fails, do not try again: a second fsync would succeed without the data."""
        if self._mode is not None:
            with contextlib.suppress(PermissionError):  # file systems without modes
                os.fchmod(self.fd, self._mode)
        os.fsync(self.fd)
        os.replace(self.path, self.target)
        self._published = True
        sync_folder(self.target)

    def close(self, *, keep: bool = False) -> None:
        """Remove the file, unless it was published or is to be kept."""
        try:
            if not (self._published or keep):
                heldfile.unlink_if_same(self.path, self.fd)
        finally:
            os.close(self.fd)


def sweepable_path(beside: str, hex_digits: str) -> str:
    return os.path.join(os.path.dirname(beside), _PREFIX + hex_digits[:16] + _SUFFIX)


def sweep_beside(target: str) -> None:
    """Remove staged files that killed processes left in the folder of `target`."""
    heldfile.sweep(os.path.dirname(os.path.realpath(target)), _SWEEPABLE.fullmatch)


def sync_folder(path: str) -> None:
    """Make the name of the file at `path` durable."""
    try:
        fd = os.open(os.path.dirname(path), os.O_RDONLY)
    except PermissionError:  # a drop box: writable, but not readable
        return
    try:
        os.fsync(fd)
    except OSError as error:
        if error.errno != errno.EINVAL:  # the file system does not sync folders
            raise
    finally:
        os.close(fd)


def mode_to_keep(target: str) -> int | None:
    try:
        mode = os.stat(target).st_mode
    except FileNotFoundError:
        if not os.path.basename(target):
            raise ValueError(f"the output path must name a file, not {target!r}") from None
        return None
    if stat.S_ISDIR(mode):
        raise IsADirectoryError(errno.EISDIR, "the output must be a file, not a folder", target)
    if not stat.S_ISREG(mode):
        raise ValueError(f"{target} is a pipe or a device, which cannot be replaced whole; name a regular file")
    return stat.S_IMODE(mode)
