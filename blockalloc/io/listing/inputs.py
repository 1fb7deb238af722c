"""From what the user typed to a list of inputs."""

import copy
import os
import stat
import warnings
from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from blockalloc.core.errors import FormatWarning, printable
from blockalloc.io.archivesigns import Inside, has_archive_suffix, ways_into_archives
from blockalloc.io.folders import fixed_folder, list_files, misordered_pair, url_without_its_slash
from blockalloc.io.local import InputFile
from blockalloc.io.urls import Secret, is_url, local_path, redact

if TYPE_CHECKING:
    from blockalloc.io.pipes import Pipe
    from blockalloc.io.remote.listing import RemoteListing


class BinaryFile(Protocol):
    def read(self, size: int, /) -> bytes | None: ...


PathLike = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Paths = PathLike | BinaryFile | Iterable[PathLike | BinaryFile]
StorageOptions = Mapping[str, Any] | None

_USUAL_SCHEMES = ("s3", "gs", "gcs", "az", "abfs", "hf", "http", "https", "ftp", "sftp", "hdfs")
_PER_PROCESS = ("/dev/", "/proc/self/")  # /dev/stdin is another file in a worker


class Inputs:
    """Files and pipes, in order. Globs and folders expand in sorted order. There may be millions."""

    sequence: Any = None  # what is scanned, if that is not files

    def __init__(self, paths: Paths, structured: bool = False, storage_options: StorageOptions = None) -> None:
        """List the inputs. For a `structured` format, a README in a folder is not data."""
        if not isinstance(storage_options, Mapping | None):
            raise TypeError(f"storage_options must be a dict, not {type(storage_options).__name__}")
        self.storage_options = Secret(storage_options or {})
        self.remote: dict[str, tuple[RemoteListing, str]] = {}  # by path, which has no secrets: its listing and key
        self.window: tuple[int, int] | None = None  # of a shard: its start in its first file, and its end in its last
        self.shards: tuple[tuple[int, int], ...] = ()  # to be taken: each an index and a count, within the one before
        self.first = 0  # of a shard: the place of its first file among them all
        self.lump: str | None = None  # of a shard: the file that is most of the source
        self._pinned: dict[str, InputFile] | None = None
        self._structured = structured
        self._listings: list[tuple[range, list[str]]] = []  # where each stands in `paths`, and what it left out
        self.paths: list[str] = []  # as the user gave them
        self.roots: list[str] = []  # of each folder or glob: the folder that it spells out
        self.inside: dict[str, Inside] = {}  # the paths that go on into an archive, which is then their location
        self.pipes: dict[int, Pipe] = {}
        self.resolved: dict[str, str] = {}  # paths that mean something else in another process
        self.folder = ""  # for relative paths
        single = isinstance(paths, str | bytes | os.PathLike) or hasattr(paths, "read")
        if not (single or isinstance(paths, Iterable)):
            raise TypeError(
                f"paths must be a path, a glob, a folder, an open binary file or a list of those, not {paths!r:.60}"
            )
        given: Any = [paths] if single else paths
        for path in given:
            self._add(path)
        if not self.paths:
            raise ValueError("paths is empty; name at least one file, glob or folder")

    def location(self, path: str) -> str:
        """A name for the file that holds in any folder and any process."""
        return locate(path, self.folder, self.resolved)

    def pin_remote(self) -> dict[str, InputFile]:
        """Each object's size and version as they are now."""
        if self._pinned is not None or not self.remote:
            return self._pinned or {}
        from blockalloc.io.remote.listing import pin_all

        return pin_all(self.remote)

    def pinned(self) -> "Inputs":
        """A copy for one scan, which asks about its remote objects only once."""
        if self._pinned is not None or not self.remote:
            return self
        inputs = copy.copy(self)
        inputs._pinned = self.pin_remote()
        return inputs

    def options_for(self, url: str, given: StorageOptions) -> Secret:
        """For another URL of the job. The source's own are never sent to a store of another kind."""
        scheme = redact(url).partition("://")[0]
        own = self.storage_options if all(name.startswith(scheme) for name in self.remote) else Secret()
        return Secret(given or own)

    def sizes(self) -> list[int]:
        remote = self.pin_remote()
        return [remote[path].size if path in remote else os.stat(self.location(path)).st_size for path in self.paths]

    def misordered_pair(self) -> tuple[str, str] | None:
        pairs = (misordered_pair(self.paths[place.start : place.stop]) for place, _ in self._listings)
        return next(filter(None, pairs), None)

    def unfiltered(self) -> "Inputs | None":
        """A copy that includes all that was left out of folders and globs; None if nothing was."""
        if not any(left_out for _, left_out in self._listings):
            return None
        inputs = copy.copy(self)
        inputs.paths, inputs._listings = list(self.paths), []
        for place, left_out in reversed(self._listings):
            inputs.paths[place.start : place.stop] = sorted(self.paths[place.start : place.stop] + left_out)
        return inputs

    def without(self, file: str) -> "Inputs":
        """Leave out the file with this real path or URL, unless it is the only one."""
        name, paths = os.path.basename(file), enumerate(self.paths)
        found = {
            index
            for index, path in paths
            if path.endswith(name) and (path if path in self.remote else os.path.realpath(self.location(path))) == file
        }
        return self.leaving_out(found) if len(found) < len(self.paths) else self

    def leaving_out(self, indexes: Collection[int]) -> "Inputs":
        if not indexes:
            return self
        inputs, gone = copy.copy(self), sorted(indexes)

        def moved(index: int) -> int:
            return index - bisect_left(gone, index)

        inputs.paths = [path for index, path in enumerate(self.paths) if index not in indexes]
        inputs.pipes = {moved(index): pipe for index, pipe in self.pipes.items()}
        inputs._listings = [(range(moved(place.start), moved(place.stop)), rest) for place, rest in self._listings]
        return inputs

    def was_listed(self, index: int) -> bool:
        """Whether a folder or a glob gave that input."""
        return any(index in place for place, _ in self._listings)

    def _add(self, given: Any) -> None:
        if not isinstance(given, str | bytes | os.PathLike) and hasattr(given, "read"):
            return self._add_pipe(given)
        path = str.__str__(os.fsdecode(given))  # exactly a str
        try:
            self._add_path(path)
        except (FileNotFoundError, NotADirectoryError):
            if not any(self._add_inside(*way) for way in ways_into_archives(path)):
                raise

    def _add_inside(self, archives: str, pattern: str) -> bool:
        """Add what a path or a glob names in some archives, if there are any."""
        first, known = len(self.paths), set(self.remote)
        if os.path.isdir(archives):
            return False
        try:
            self._add_path(archives)
        except FileNotFoundError:
            return False
        for index in range(first, len(self.paths)) if pattern else ():
            archive = self.paths[index]
            path = self.paths[index] = f"{archive}/{pattern}"
            self.inside[path] = Inside(pattern, must_match=len(self.paths) == first + 1)
            self.roots.insert(0, archive + "/" + fixed_folder(pattern + "/"))
            if index in self.pipes:
                self.pipes[index].name = path
            elif archive in self.remote:
                self.remote[path] = self.remote[archive] if archive in known else self.remote.pop(archive)
                self.resolved[path] = path
            else:
                self.resolved[path] = self.location(archive)
        return True

    def _add_path(self, path: str) -> None:
        if is_url(path) and not os.path.lexists(path):
            if not path.startswith("file://"):
                return self._add_url(path)
            path = local_path(path)
        if not os.path.isabs(path):
            self.folder = self.folder or os.getcwd()
        mode = _mode_of(path)
        if path.startswith("~") and (mode is None or os.path.lexists(os.path.expanduser(path))):
            mode = _mode_of(path := os.path.expanduser(path))
        if (mode is None and path == "-") or (mode is not None and _is_pipe(path, mode)):
            return self._add_pipe(path)
        if mode is None or stat.S_ISDIR(mode):
            files, left_out = list_files(path, mode is not None, self._structured)
            self._listings.append((range(len(self.paths), len(self.paths) + len(files)), left_out))
            self.paths += files
            root = path.rstrip("/") + "/" if mode else fixed_folder(path)
            self.roots += [root, root.rstrip("/") + "/"] if root.endswith("//") else [root]  # as glob spells it
        else:
            self.paths.append(path)
            if has_archive_suffix(path):
                self.roots.append(path + "/")
            if path.startswith(_PER_PROCESS) and os.path.isfile(real := os.path.realpath(path)):
                self.resolved[path] = real

    def _add_url(self, url: str) -> None:
        from blockalloc.io.remote.download import Download
        from blockalloc.io.remote.listing import RemoteListing

        listing, first = RemoteListing(url, self.storage_options, self._structured), len(self.paths)
        for key, found in listing.pin().items():
            name, number = found.path, 1
            # Two objects may differ only in what a name leaves out, such as a query or a local archive.
            while (other := self.remote.get(name)) and not (other[1] == key and listing.shares_store_with(other[0])):
                name = f"{found.path}#{(number := number + 1)}"
            # A structured format refuses a page itself.
            if found.remote.is_page and not (self._structured or found.path.lower().endswith((".html", ".htm"))):
                warnings.warn(
                    f"{printable(name)} answers with an HTML page, such as a login or a download warning, and "
                    "that page is what will be read. Pass the data's own URL, with any credentials in "
                    "`storage_options`",
                    FormatWarning,
                    stacklevel=7,
                )
            if found.size < 0:
                self.pipes[len(self.paths)] = Download(found.remote)
            else:
                self.remote[name], self.resolved[name] = (listing, key), name
            self.paths.append(name)
        self._listings.append((range(first, len(self.paths)), []))
        self.roots.append(fixed_folder(redact(url).rstrip("/") + "/"))

    def _add_pipe(self, given: Any) -> None:
        from blockalloc.io.pipes import pipe_for

        repeated = (pipe for pipe in self.pipes.values() if pipe.given is given)  # its second turn is then an error
        pipe = self.pipes[len(self.paths)] = next(repeated, None) or pipe_for(given)
        self.paths.append(pipe.name)


def output_path(path: PathLike) -> str:
    """A path that we are to write, with its ~ expanded."""
    text = os.fsdecode(path)
    may_be_url = isinstance(path, os.PathLike) or text.partition(":")[0] in _USUAL_SCHEMES  # else it is a folder's name
    if may_be_url and not is_url(text) and (url := url_without_its_slash(text)):
        raise ValueError(f"{url} has lost a slash, as a URL does in a Path; pass it as a plain str")
    return os.path.expanduser(local_path(text))


def locate(path: str, folder: str, resolved: dict[str, str]) -> str:
    return resolved.get(path) or (path if path.startswith("/") else f"{folder.rstrip('/')}/{path}")


def _mode_of(path: str) -> int | None:
    """The path's st_mode; None if nothing has that name. A file may really be named a[1].log, or -."""
    try:
        return os.stat(path).st_mode
    except (OSError, ValueError):
        return 0 if os.path.lexists(path) else None


def _is_pipe(path: str, mode: int) -> bool:
    inherited = path.startswith(("/dev/stdin", "/dev/fd/", "/proc/self/fd/"))  # a terminal or a socket will do there
    return stat.S_ISFIFO(mode) or (inherited and (stat.S_ISCHR(mode) or stat.S_ISSOCK(mode)))
