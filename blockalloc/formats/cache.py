"""Control of the page cache, for cold measurements."""

import contextlib
import os

from blockalloc.formats.inputs import open_regular
from blockalloc.formats.paths import PathLike


def evict(path: PathLike) -> None:
    """Drop one file from the page cache. Pages that some process has mapped stay, and so does a file on tmpfs."""
    fd = open_regular(os.fsdecode(path))
    try:
        with contextlib.suppress(OSError):  # read-only file systems refuse, and have nothing dirty
            os.fsync(fd)  # dirty pages would stay
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
    finally:
        os.close(fd)
