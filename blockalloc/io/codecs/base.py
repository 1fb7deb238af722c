"""What a compression format must say about itself."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol

from blockalloc.core.errors import FormatError
from blockalloc.io.buffer import ByteSource

Bytes = bytes | memoryview
Mark = tuple[int, ...]  # a stored offset, then whatever else the codec needs to carry on from inside a member


class Decompressor(Protocol):
    """A decompressor of one member, with the standard library's interface."""

    @property
    def eof(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: Bytes, max_length: int, /) -> bytes: ...


class StreamCompressor(Protocol):
    def compress(self, data: bytes, /) -> bytes: ...
    def flush(self) -> bytes: ...


class Piece(NamedTuple):
    """A stretch of a compressed file that any thread can decode by itself."""

    members: Iterable[Bytes | None]  # whole members, which the codec may have made up around a block
    end: Mark
    size: int | None = None  # decoded, if the format states it
    several: bool = False  # it may be several of the file's members
    is_guess: bool = False


class Codec:
    """A compression format. Every scan of text loads them all, so each imports its library only when it is used."""

    name: str
    signatures: tuple[bytes, ...]  # a file begins with one of these
    suffixes: tuple[str, ...]
    smallest_member = 10  # that holds any data; fewer zeros than this cannot be the remains of one
    padding_unit = 0  # if the format allows zeros between members: their number is a multiple of this

    def decompressor(self) -> tuple[Decompressor, type[Exception]]:
        """A decompressor for one member, and the error that it raises for bad data."""
        raise NotImplementedError

    def compressor(self) -> Callable[[Bytes], bytes]:
        """A function, for one thread, that turns data into one member at the level of the format's own program."""
        raise NotImplementedError

    def stream_compressor(self) -> StreamCompressor:
        """A compressor of one member of any length, for readers that stop after the first."""
        raise NotImplementedError

    # The rest is optional.

    def split(self, stored: ByteSource, start: Mark) -> Iterator[Piece | None]:
        """Pieces from `start` on, found without decoding; None while a pipe is silent.

        It may give up at the start of any member, which is then decoded by one thread.
        """
        return iter(())

    def guess(self, stored: ByteSource, start: int) -> Iterator[Piece]:
        """Runs of short members from `start` on, whose ends were found by how a member looks, and may be wrong."""
        return iter(())

    def decode_guess(self, piece: Piece) -> bytes | None:
        """Its output; None unless it is whole, sound members with nothing between them, and of a modest size."""
        return None

    def decode_at_once(self, piece: Piece, path: str) -> bytes | None:
        """The piece's output, if there is a faster way than member by member."""
        return None

    def lacks_end_mark(self, head: bytes, tail: bytes) -> bool:
        """Whether a file that ends with `tail`, in members that began with `head`, should have gone on."""
        return False

    def corrupt(self, path: str, cause: object) -> FormatError:
        return FormatError(f"{path} is corrupt {self.name} data ({cause}); fetch it again")

    def truncated(self, path: str) -> FormatError:
        return FormatError(f"{path} is truncated: its last {self.name} member is incomplete; fetch it again")
