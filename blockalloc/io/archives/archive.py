"""An open zip or tar file, as the members that a source wants of it."""

import contextlib
import errno
import functools
from collections.abc import Iterator

from blockalloc.core.errors import FormatError, shown
from blockalloc.io.archives.member import Member, path_in, temporary_copy
from blockalloc.io.archives.selection import Selection
from blockalloc.io.archives.tar import Reopen, Tar
from blockalloc.io.archives.zip import Zip, ZipMember
from blockalloc.io.archivesigns import Inside, has_archive_suffix, is_archive, is_zip
from blockalloc.io.buffer import ByteSource, ReadBuffer
from blockalloc.io.local import InputFile
from blockalloc.io.opening import first_bytes, open_content, open_input
from blockalloc.io.window import Window

MOST_DEPTH = 4


class Archive:
    """`buffer` is attached to the content of what is `stored`. Whoever opened that closes it."""

    def __init__(
        self, buffer: ReadBuffer, stored: ByteSource, inside: Inside | None, structured: bool, opened_depth: int
    ) -> None:
        """An archive that lies in up to `opened_depth` others is opened too."""
        self.name = stored.name.removesuffix(f"/{inside.pattern}") if inside else stored.name
        self.notices, self._source, self._inside = buffer.notices, buffer.source, inside
        self._selection, self._opened_depth = Selection(inside and inside.pattern, structured), opened_depth
        self._cleanup = contextlib.ExitStack()
        file = getattr(stored, "file", None)
        reopen = functools.partial(_reopened, file, self.name) if file else None
        self._contents = _open(buffer, self.name, reopen, self._cleanup)
        self.can_divide = isinstance(self._contents, Zip) and buffer.source is stored and bool(file and not file.remote)
        self._listed: list[Member] | None = None

    def members(self) -> Iterator[Member]:
        if self._listed is None and isinstance(zip := self._contents, Zip) and not self._has_nested(zip):
            self._listed = list(self._wanted())
        return self._wanted() if self._listed is None else iter(self._listed)

    def stored_sizes(self) -> list[int]:
        """What each member takes up, if any of them can be begun at once; else nothing."""
        members = self.members() if self.can_divide else ()
        return [member.stored_size for member in members if isinstance(member, ZipMember)] if self._listed else []

    def progress(self) -> int:
        """About how many stored bytes have been read."""
        return self._contents.progress()

    def use_threads(self, threads: int) -> None:
        self._source.use_threads(threads)

    def close(self) -> None:
        self._cleanup.close()

    def _has_nested(self, zip: Zip) -> bool:
        return self._opened_depth > 0 and any(has_archive_suffix(member.name) for member in zip.members())

    def _wanted(self) -> Iterator[Member]:
        left_out: list[str] = []
        if self._opened_depth and isinstance(self._contents, Zip) and self._contents.is_document and not self._inside:
            raise FormatError(
                f"{self.name} is a zip archive that holds a document, as .xlsx is; export it as CSV, "
                "or name its members with a glob"
            )
        found = False
        for member in self._walk(self._contents, self.name, 1, left_out):
            found = True
            yield member
        if not found and self._inside and self._inside.must_match:
            others = f", which has {left_out[0]!r} and the like" if left_out else ""
            raise FileNotFoundError(errno.ENOENT, f"No member matches this in its archive{others}", self._source.name)
        if not found and left_out:
            complaint = f"{self.name} has no member that is read, but only {left_out[0]!r} and the like"
            self.notices.setdefault("no member", complaint)

    def _walk(self, contents: Tar | Zip, name: str, depth: int, left_out: list[str]) -> Iterator[Member]:
        selection, top = self._selection, len(self.name) + 1
        for member in contents.members():
            member.path = path = path_in(name, member.name)
            is_wanted = selection.wants(path[top:])
            is_opened = depth <= self._opened_depth and has_archive_suffix(path)
            if is_opened and (is_wanted or selection.may_want_inside(path[top:])):
                yield from self._walk_nested(member, depth + 1, left_out)
            elif is_wanted:
                yield member
            elif not left_out:
                left_out.append(path[top:])

    def _walk_nested(self, member: Member, depth: int, left_out: list[str]) -> Iterator[Member]:
        if depth > MOST_DEPTH:
            raise FormatError(
                f"{member.path} nests archives more than {MOST_DEPTH} deep, which is the limit; unpack it"
            )
        (buffer := ReadBuffer(self.notices)).attach(member.open())
        open_content(buffer, whole=True)
        with contextlib.closing(buffer.source), contextlib.ExitStack() as cleanup:
            yield from self._walk(_open(buffer, member.path, None, cleanup), member.path, depth, left_out)


def _open(buffer: ReadBuffer, name: str, reopen: Reopen | None, cleanup: contextlib.ExitStack) -> Tar | Zip:
    source, head = buffer.source, first_bytes(buffer, whole_block=True)
    if not (is_zip(head) or (name.lower().endswith(".zip") and head[257:262] != b"ustar")):  # it may have a prefix
        if not is_archive(name, head):
            beginning = f"it begins with {shown(head[:16])}" if head else "it is empty"
            raise FormatError(
                f"{name} is not a tar or zip archive: {beginning}. Fetch it again, leave it out with a glob, or "
                "read loose files with files()"
            )
        return cleanup.enter_context(contextlib.closing(Tar(Window(buffer, name), reopen)))
    if source.live or not source.size:
        source = cleanup.enter_context(contextlib.closing(temporary_copy(Window(buffer))))
    return Zip(source, name)


@contextlib.contextmanager
def _reopened(file: InputFile, name: str) -> Iterator[Window]:
    (buffer := ReadBuffer()).attach(open_input(file))
    try:
        open_content(buffer, whole=True)
        yield Window(buffer, name)
    finally:
        buffer.source.close()
