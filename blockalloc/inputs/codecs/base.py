"""What a compression format must say about itself."""

from typing import Protocol


class Decompressor(Protocol):
    """The standard library's interface, for one member."""

    @property
    def eof(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


class Codec:
    """Every scan of text loads every codec's module, so each imports its library only when it is used."""

    name: str
    signatures: tuple[bytes, ...]  # a file begins with one of these
    suffixes: tuple[str, ...]

    def decompressor(self, path: str) -> tuple[Decompressor, type[Exception]]:
        """A decompressor for one member of the file at `path`, and the error that it raises for bad data."""
        raise NotImplementedError
