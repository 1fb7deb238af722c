"""From what the user typed to a list of files."""

import errno
import os
from collections.abc import Iterable, Iterator

PathLike = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Paths = PathLike | Iterable[PathLike]


def expand(paths: Paths) -> list[str]:
    """The files named by a path, a glob, a folder or a list of those. Globs and folders expand in sorted order."""
    if isinstance(paths, str | bytes | os.PathLike):
        paths = [paths]
    elif not isinstance(paths, Iterable) or hasattr(paths, "read"):
        raise TypeError(f"paths must be a path, a glob, a folder or a list of those, not {type(paths).__name__}")
    files = [file for path in paths for file in _expand_one(str.__str__(os.fsdecode(path)))]
    if not files:
        raise ValueError("paths is empty; name at least one file, glob or folder")
    return files


def locate(path: str) -> str:
    """A name for the file that holds in any folder and any process."""
    if path.startswith(("/dev/", "/proc/self/")) and os.path.isfile(real := os.path.realpath(path)):
        return real  # /dev/stdin is another file in a worker
    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)


def _expand_one(path: str) -> list[str]:
    if not os.path.lexists(path):
        path = os.path.expanduser(path)
    if os.path.lexists(path):  # a file may really be named a[1].log
        matches, complaint = [path], "No files in this folder"
    elif "://" in path:
        matches, complaint = [], "No such file; URLs are not read, so download or mount the data first"
    elif any(wildcard in path for wildcard in "*?["):
        import glob

        matches, complaint = glob.glob(path, recursive=True), "No file matches this pattern"
    else:
        matches, complaint = [], "No such file or directory"
    files = sorted({file for match in matches for file in _files_under(match, ())})
    if not files:
        raise FileNotFoundError(errno.ENOENT, complaint, path)
    return files


def _files_under(path: str, ancestors: tuple[str, ...]) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
    elif (real := os.path.realpath(path)) not in ancestors:
        for name in os.listdir(path):
            if not name.startswith("."):  # as a shell's * does; our own unfinished output is hidden too
                yield from _files_under(os.path.join(path, name), (*ancestors, real))
