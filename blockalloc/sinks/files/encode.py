"""The function that `save` has the workers call: from a batch to pieces of output."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from blockalloc.formats.batch import layout_of
from blockalloc.formats.pieces import Copier, Whole, partition
from blockalloc.formats.writer import Writer, terminator_of
from blockalloc.io.staging.keys import KeyNames
from blockalloc.steps.chain import Chain, Slice
from blockalloc.steps.chainbatch import ChainBatch


def encode(
    writer: Writer, fn: Callable[[Any], Any] | None, by: Any, names: KeyNames, limit: int, batch: Any
) -> list[Any]:
    """The pieces of the batch's records, or of those that `fn` makes of it. Each has about `limit` bytes at most."""
    records = batch if fn is None else fn(batch)
    if records is None:
        return []
    if type(records).__name__ in ("Table", "RecordBatch") and type(records).__module__ == "pyarrow.lib":
        records = records if writer.is_columnar else records.to_pylist()
    elif (
        writer.is_columnar and writer.options.source.is_columnar and records is batch and type(batch) is not ChainBatch
    ):
        records = batch.arrow
    elif isinstance(records, str | bytes | Mapping) or not isinstance(records, Iterable) or hasattr(records, "columns"):
        raise TypeError(
            f"save() needs fn to return a batch's records, as a list or a generator, not {type(records).__name__}. For "
            "one record at a time use each(); of a data frame, return its rows as dicts"
        )
    read = batch.slice.source if isinstance(batch, ChainBatch) else batch
    if not writer.copies or (finder := layout_of(read).line_finder()) is None:
        return writer.pieces(records, read, by, names, limit)
    terminator, heading = terminator_of(read), writer.heading_of_copies(read)
    if batch is read:
        if by is None and len(batch.buffer) <= limit and batch.buffer[-len(terminator) :] == terminator:
            return [Whole(batch.buffer, batch.count(), heading)]
        batch = ChainBatch(Slice(Chain(), 0, batch))
    cursor, buffer, start = batch.slice.lines()
    copier = Copier(cursor, buffer, start, finder, terminator, heading, writer.encoder(read))
    return partition(batch, copier, by, names, limit)
