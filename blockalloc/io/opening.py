"""A pinned input, local or remote, as a byte source."""

from blockalloc.io.buffer import ByteSource, ReadBuffer
from blockalloc.io.local import InputFile, OpenFile


def open_input(file: InputFile, buffer: ReadBuffer | None = None, verify: bool = True) -> ByteSource:
    """Open an input. A remote one reads through the stream of `buffer`; `verify` is as for OpenFile.reopen."""
    if file.remote is None:
        return OpenFile.reopen(file, verify)
    from blockalloc.io.remote.stream import RemoteSource

    return RemoteSource(file, buffer)
