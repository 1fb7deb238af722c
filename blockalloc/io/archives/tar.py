"""The regular files of a tar archive, in one pass. One that stops short or is damaged is an error."""

import contextlib
import io
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

from blockalloc.core.errors import FormatError
from blockalloc.io.archives.member import Member, path_in, pieces_of
from blockalloc.io.archives.tarheader import read_header
from blockalloc.io.archivesigns import TAR_BLOCK
from blockalloc.io.buffer import ByteSource
from blockalloc.io.pages import Pages
from blockalloc.io.window import SourceFile, Window

Reopen = Callable[[], contextlib.AbstractContextManager[Window]]

RECORD_BYTES = 20 * TAR_BLOCK  # what programs pad an archive to

_REGULAR, _WITHOUT_DATA = frozenset("0\x007"), frozenset("123456")
_END_BYTES = 2 * TAR_BLOCK
_MOST_PADDING_BYTES = 2 << 20
_RECENT_MEMBERS = 1 << 16


class _Stored(Member):
    __slots__ = ("start", "window")

    def __init__(self, window: Window, name: str, start: int, size: int) -> None:
        self.window, self.name, self.start, self.size = window, name, start, size

    def open(self) -> ByteSource:
        return _Stretch(self)

    def read(self) -> bytes:
        if len(data := self.window.copy(self.start, self.size)) < self.size:
            raise _truncated(self.window, f"in the middle of {self.name!r}")
        return data


class _Stretch(ByteSource):
    def __init__(self, member: _Stored) -> None:
        self.name, self._member = getattr(member, "path", member.name), member

    def fill(self, pages: Pages, offset: int, count: int) -> bool:
        member, length = self._member, pages.length
        if (count := min(count, member.size - offset)) > 0:
            member.window.fill(pages, member.start + offset, count)
            if pages.length < length + count:
                raise _truncated(member.window, f"in the middle of {member.name!r}")
        return offset + count >= member.size

    def forget(self, offset: int) -> None:
        if not self._member.window.is_pipe:
            self._member.window.forget(self._member.start + offset)


class _InFile(Member):
    """One whose bytes a seekable file has, from `start` on."""

    __slots__ = ("file", "start")

    def __init__(self, file: Callable[[], IO[bytes]], name: str, start: int, size: int) -> None:
        self.file, self.name, self.start, self.size = file, name, start, size

    def open(self) -> ByteSource:
        return _FileStretch(self)


class _FileStretch(ByteSource):
    def __init__(self, member: _InFile) -> None:
        self.name, self._member, self._file = getattr(member, "path", member.name), member, member.file()

    def fill(self, pages: Pages, offset: int, count: int) -> bool:
        import tarfile

        count = max(0, min(count, self._member.size - offset))
        try:
            self._file.seek(self._member.start + offset)
            pages.append(self._file.read(count))
        except tarfile.TarError as error:
            raise FormatError(f"{self.name} is truncated or damaged ({error}); fetch the archive again") from None
        return offset + count >= self._member.size


class _Link(NamedTuple):
    name: str
    target: str


class _Linked(Member):
    """A hard link. The member that has its bytes is looked for only if they are wanted."""

    __slots__ = ("_find",)

    def __init__(self, name: str, find: Callable[[], Member]) -> None:
        self.name, self._find = name, find

    @property
    def size(self) -> int:  # type: ignore[override]
        return self._find().size

    def open(self) -> ByteSource:
        (source := self._find().open()).name = self.path
        return source


class Tar:
    def __init__(self, window: Window, reopen: Reopen | None) -> None:
        """`reopen` gives another window on the same archive."""
        self._window, self._reopen = window, reopen
        self._cleanup = contextlib.ExitStack()
        self._targets: dict[str, list[tuple[int, Member]]] | None = None  # by name: their numbers, and copies

    def members(self) -> Iterator[Member]:
        recent = OrderedDict[str, Member]()
        for number, entry in enumerate(_entries(self._window)):
            if isinstance(entry, _Link):
                yield _Linked(entry.name, self._finder(entry, number, recent.get(path_in("", entry.target))))
                continue
            if self._reopen is None:
                recent[path_in("", entry.name)] = entry
                if len(recent) > _RECENT_MEMBERS:
                    recent.popitem(last=False)
            yield entry

    def progress(self) -> int:
        return self._window.progress()

    def close(self) -> None:
        self._cleanup.close()

    def _finder(self, link: _Link, number: int, recent: Member | None) -> Callable[[], Member]:
        def find() -> Member:
            if self._reopen is not None:
                self._targets = self._copy_targets(self._reopen) if self._targets is None else self._targets
                for earlier, member in reversed(self._targets.get(path_in("", link.target), [])):
                    if earlier < number:
                        return member
            elif recent is not None and self._window.can_reach(getattr(recent, "start", 0)):
                return recent
            cause = "is not in it" if self._reopen else "lies too far back in a stream, or is not in it"
            raise FormatError(
                f"{self._window.name} has {link.name!r} as a hard link to {link.target!r}, which {cause}. Read it "
                "as a file of its own, or make it with `tar --hard-dereference`"
            )

        return find

    def _copy_targets(self, reopen: Reopen) -> dict[str, list[tuple[int, Member]]]:
        """In two more passes, since going back for each link could mean decoding the archive once for each."""
        import tempfile

        with reopen() as window:
            targets: dict[str, list[tuple[int, Member]]] = {
                path_in("", entry.target): [] for entry in _entries(window) if isinstance(entry, _Link)
            }
        file = self._cleanup.enter_context(tempfile.TemporaryFile(prefix="blockalloc-"))  # noqa: SIM115
        with reopen() as window:
            for number, entry in enumerate(_entries(window)):
                if isinstance(entry, Member) and (copies := targets.get(path_in("", entry.name))) is not None:
                    copies.append((number, _InFile(lambda: file, entry.name, file.tell(), entry.size)))
                    file.writelines(pieces_of(entry.open()))
        return targets


def _entries(window: Window) -> Iterator[Member | _Link]:
    at, forget = 0, window.forget_old if window.is_pipe else window.forget  # a hard link may need what has passed
    while True:
        forget(at)
        try:
            header = read_header(view := window.view(at, TAR_BLOCK))
            while isinstance(header, int):
                if len(longer := window.view(at, header)) <= len(view):
                    raise _truncated(window, "in the middle of a header" if view else "without its end mark")
                header = read_header(view := longer)
        except ValueError as error:
            raise error if isinstance(error, FormatError) else _damaged(window, at, str(error)) from None
        if header is None:
            if not (at := _past_the_end(window, at)):
                return
            continue
        kind, name, link, header_bytes, size = header
        if kind in _REGULAR and not name.endswith("/"):
            yield _Stored(window, name, at + header_bytes, size)
        elif kind == "1":
            yield _Link(name, link)
        elif kind == "S":
            member, at = _sparse(window, at)
            yield member
            continue
        elif kind == "M":
            raise FormatError(f"{window.name} is a later volume of a tar archive; unpack them all with `tar -M`")
        at += header_bytes + (0 if kind in _WITHOUT_DATA else size + -size % TAR_BLOCK)


def _sparse(window: Window, at: int) -> tuple[Member, int]:
    """A sparse file, and where the next header is. It has four layouts, all of which tarfile knows."""
    import tarfile

    try:
        archive = tarfile.TarFile(fileobj=io.BufferedReader(SourceFile(window, at)))
        info = archive.next()
    except (tarfile.TarError, ValueError, IndexError) as error:
        raise error if isinstance(error, FormatError) else _damaged(window, at, str(error)) from None
    if info is None or info.size < 0 or archive.offset <= at or (file := archive.extractfile(info)) is None:
        raise _damaged(window, at, "a sparse file's header is malformed")
    return _InFile(lambda: file, info.name, 0, info.size), archive.offset


def _past_the_end(window: Window, start: int) -> int:
    """Judge what follows a block of zeros. Returns where another archive begins, as after `cat`, or else 0."""
    at = start
    while (view := window.view(at, 1)) and not (rest := bytes(view).lstrip(b"\0")):
        if (at := at + len(view)) - start > _MOST_PADDING_BYTES:
            raise _damaged(window, start, "only zeros follow, as when a download was cut off")
    if not view:
        if at - start > RECORD_BYTES + _END_BYTES and at & 0xFFFF:
            doubt = f"{window.name} ends with {at - start} zeros, taken for padding; check that it was copied whole"
            window.notices.setdefault("zeros", doubt)
        return 0
    at += len(view) - len(rest)
    if _END_BYTES <= at - start < _END_BYTES + RECORD_BYTES:
        if at % RECORD_BYTES == 0 and not _is_junk(window, at):
            return at
        if not window.view(start + _END_BYTES + -(start + _END_BYTES) % RECORD_BYTES, 1) and _is_junk(window, at):
            return 0  # some old programs pad with whatever is in their buffer
    raise _damaged(
        window, start, "it has zeros where a header should be, and then goes on, as archives joined by `cat` do"
    )


def _is_junk(window: Window, at: int) -> bool:
    try:
        return read_header(window.view(at, TAR_BLOCK)) is None
    except ValueError:
        return True


def _truncated(window: Window, where: str) -> FormatError:
    return FormatError(f"{window.name} is a truncated tar archive: it stops {where}; fetch it again")


def _damaged(window: Window, at: int, cause: str) -> FormatError:
    return FormatError(f"{window.name} is a damaged tar archive: at byte {at}, {cause}; fetch it again")
