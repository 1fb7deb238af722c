"""A regular file in an archive."""

import io
import tempfile
from collections.abc import Iterator

from blockalloc.io.buffer import ByteSource
from blockalloc.io.codecs.members import read_stored
from blockalloc.io.local import OpenFile


class Member:
    """It can be read until the archive is asked for the next. Its `name` is only text, and is never opened."""

    __slots__ = ("name", "path", "size")

    name: str  # as it is stored
    size: int
    path: str  # the archive's, and then the name

    def open(self) -> ByteSource:
        """A source that is best read from its start, and so does not tell its size. It needs no closing."""
        raise NotImplementedError

    def read(self) -> bytes:
        data = io.BytesIO()
        data.writelines(pieces_of(self.open()))
        return data.getvalue()


def path_in(archive: str, name: str) -> str:
    while name.startswith(("./", "/")):
        name = name.removeprefix(".")[1:]
    return f"{archive}/{name}"


def pieces_of(source: ByteSource) -> Iterator[memoryview]:
    """All the bytes of one that is not live."""
    offset = 0
    for piece in filter(None, read_stored(source, 0)):
        yield piece
        source.forget(offset := offset + len(piece))


def temporary_copy(source: ByteSource) -> OpenFile:
    """In a file with no name, for a format that is read from its end."""
    with tempfile.TemporaryFile(prefix="blockalloc-") as file:
        try:
            file.writelines(pieces_of(source))
            file.flush()
        except OSError as error:
            error.add_note(f"while copying {source.name} to the temporary folder; set TMPDIR, or unpack it first")
            raise
        return OpenFile.pin(source.name, f"/dev/fd/{file.fileno()}")
