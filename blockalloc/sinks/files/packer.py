"""A worker's half: from a batch's pieces to a report of their sizes."""

from collections.abc import Callable
from typing import Any, NamedTuple

from blockalloc.formats.pieces import Piece, Whole
from blockalloc.formats.writer import BYTE_ORDER_MARK
from blockalloc.io.codecs import named_codec
from blockalloc.io.codecs.members import decode_members
from blockalloc.io.staging.spool import Registry, Spool, Spooled
from blockalloc.runtime.sinkwriter import SinkWriter

MEMBER_BYTES = 4 << 20  # at most, before compression
_SPOOLED_BYTES = 32 << 10  # less than this travels in its report


class Packed(NamedTuple):
    """One batch's output, with an item in each list for each piece."""

    keys: list[str]
    headings: list[Any]
    records: list[int]
    sizes: list[int]  # before compression
    lengths: list[int]
    marked: list[bool]  # whether it begins with U+FEFF
    data: Any  # their bytes, or where those are


def compressor(codec: str | None) -> Callable[[Any], Any]:
    if codec is None:
        return lambda data: data
    member = named_codec(codec).compressor()

    def compress(data: Any) -> bytes:
        if len(data) <= MEMBER_BYTES:
            return member(data)
        view = memoryview(data)
        return b"".join(member(view[at : at + MEMBER_BYTES]) for at in range(0, len(view), MEMBER_BYTES))

    return compress


def decompressed(codec: str | None, stored: list[Any]) -> bytes:
    return b"".join(decode_members(named_codec(codec), stored, "unfinished output", 1 << 24) if codec else stored)


class Packer(SinkWriter):
    """Compresses pieces and spools them; but only on reporting, so that `timeout` goes by the user's function."""

    def __init__(self, codec: str | None, registry: Registry | None, batch_allowance: int) -> None:
        """Batches are kept to `batch_allowance` bytes of output."""
        super().__init__()
        self._compress = compressor(codec)
        self._registry = registry
        self._spool: Spool | None = None
        self._batch_allowance = batch_allowance
        self._pieces: list[Piece | Whole] = []

    def add(self, result: list[Piece | Whole]) -> None:
        self._pieces = result
        self.load = sum(piece.size for piece in result) / self._batch_allowance

    def take(self) -> tuple[Any, ...]:
        pieces, self._pieces, self.held_bytes = self._pieces, [], 0
        if not pieces:
            return ()
        stored = [self._compress(piece.data) for piece in pieces]
        lengths = list(map(len, stored))
        keys, headings = [piece.key for piece in pieces], [piece.heading for piece in pieces]
        records, sizes = [piece.records for piece in pieces], [piece.size for piece in pieces]
        marked = [piece.data[:3] == BYTE_ORDER_MARK for piece in pieces]
        return (Packed(keys, headings, records, sizes, lengths, marked, self._store(keys, stored, sum(lengths))),)

    def _store(self, keys: list[str], pieces: list[Any], nbytes: int) -> Any:
        spooled = self._put(pieces) if nbytes >= _SPOOLED_BYTES else None
        self.held_bytes = nbytes if spooled else 0
        return spooled or b"".join(pieces)

    def _put(self, stored: list[Any]) -> Spooled | None:
        if self._spool is None and self._registry:
            try:
                self._spool = Spool(self._registry)
            except (OSError, RuntimeError):  # a limit on files, memory or threads; the caller can write instead
                self._registry = None
        return self._spool.put(stored) if self._spool else None
