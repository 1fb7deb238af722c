"""The batch that a sink's function gets after steps, or with its bad records left out."""

import io
from collections.abc import Iterator
from typing import Any, BinaryIO, NoReturn

from blockalloc.formats.batch import Batch, Layout, bytes_between, layout_of
from blockalloc.formats.pieces import RecordCursor


class ChainLayout(Layout):
    """What a chain gave for some of a `source` batch. It is its batch's layout, since Batch.count asks that."""

    source: Batch[Any]
    part: int

    def settle(self) -> int:
        """Compute what is left, and return the offset at which it stops."""
        raise NotImplementedError

    def count_without_keeping(self) -> int:
        raise NotImplementedError

    def end_here(self) -> None:
        """Give as little more as can be, and leave the rest for another batch."""

    def lines(self) -> tuple[RecordCursor, memoryview, int]:
        """A cursor, the bytes of the input records, and the offset that the cursor gives for the first of those."""
        raise NotImplementedError

    def good_bytes(self, name: str) -> memoryview:
        pieces = [bytes_between(self.source, *stretch) for stretch in self.good_stretches(name)]
        return pieces[0] if len(pieces) == 1 else memoryview(b"".join(pieces))

    def good_stretches(self, name: str) -> list[tuple[int, int]]:
        """Those of the source between its bad records, for the batch's attribute with that name."""
        raise AttributeError(
            f"a batch has no .{name} after each() or filter(), or any other step or exchange, since its bytes are "
            "no longer its records; iterate over it instead"
        )

    def header(self) -> list[str] | None:
        return self.source.header

    def sep(self) -> str:
        return self.source.sep


class ChainBatch(Batch[Any]):  # type: ignore[misc]
    """The records that a slice gives. Whatever depends on where it stops computes them all first."""

    __slots__ = ("slice",)

    def __init__(self, slice: ChainLayout) -> None:
        self._layout = self.slice = slice
        self.path, self.start, self.state = slice.source.path, slice.start, None

    def __iter__(self) -> Iterator[Any]:
        return self.slice.records(self)

    @property
    def stop(self) -> int:  # type: ignore[override]
        return self.slice.settle()

    @property
    def buffer(self) -> memoryview:  # type: ignore[override]
        return self.slice.good_bytes("buffer")

    @property
    def data(self) -> bytes:
        return bytes(self.slice.good_bytes("data"))

    @property
    def array(self) -> Any:
        return layout_of(self.slice.source).array(self.slice.good_bytes("array"))

    @property
    def arrow(self) -> Any:
        return layout_of(self.slice.source).arrow(self.slice.good_stretches("arrow"))

    def open(self) -> BinaryIO:
        return io.BytesIO(layout_of(self.slice.source).preamble() + self.slice.good_bytes("open()"))

    def __repr__(self) -> str:
        return f"<Batch of {self.path!r}, from offset {self.start}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Batch cannot leave its process; send list(batch)")


def count_records(batch: Batch[Any]) -> int:
    """Batch.count, but it keeps no record."""
    if not isinstance(batch, ChainBatch):
        return batch.count()
    return batch.slice.count_without_keeping()
