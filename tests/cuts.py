"""Scanning a small input in every way that it can be cut."""

import contextlib
import itertools
import operator
from unittest import mock

from hypothesis import strategies as st

import blockalloc as ba
from blockalloc.formats import filescan
from blockalloc.formats.text import transitions
from blockalloc.io import pipes
from blockalloc.runtime.shared import blockmap


@contextlib.contextmanager
def tiny_blocks(block_bytes, start=0):
    """Blocks of a few bytes, so that small inputs reach several workers; synchronised scans start at `start`."""
    table = ba.SyncScanTable()
    capped_scan = blockmap.capped_scan

    def starting_there(nblocks, schedule, cap, nslots, sync, key):
        if sync is not None:
            table.report_location(key, 0)
            table._region.mapping().store(2, start % max(nblocks, 1))  # any block, not only a multiple of 16
            sync = table
        return capped_scan(nblocks, schedule, cap, nslots, sync, key)

    with (
        mock.patch.object(filescan, "choose_block_bytes", lambda *_: block_bytes),
        mock.patch.object(transitions, "SEGMENT_BYTES", 3 * block_bytes + 1),
        mock.patch.object(blockmap, "capped_scan", starting_there),
    ):
        yield


def placed_records(batch):
    records = [bytes(record) if isinstance(record, memoryview) else record for record in batch]
    assert batch.count() == len(records) > 0
    assert batch.stop - batch.start == len(batch.data)
    return [(batch.path, batch.start, batch.stop, records)]


def scan(source, *, block_bytes=1, start=None, **options):
    """The records, in input order. With `start`, the scan is unordered and begins at that block."""
    with tiny_blocks(block_bytes, start or 0):
        if start is None:
            batches = [placed for (placed,) in source.map(placed_records, **options)]
        else:
            batches = sorted(source.reduce(placed_records, operator.add, [], sync=True, **options))
    limit = options.get("batch_bytes")
    assert limit is None or all(stop - first <= limit or len(records) == 1 for _, first, stop, records in batches)
    return [record for *_, records in batches for record in records]


def every_cut(source, length):
    """Yield the records once for each batch size, going round the worker counts, block sizes and start blocks."""
    for size in range(1, length + 2):
        yield scan(source, batch_bytes=size, workers=0)
        yield scan(source, batch_bytes=size, workers=size % 4, block_bytes=1 + size % 3, start=size)
        yield scan(source, batch_bytes=size, workers=1 + size % 3, threads=True, schedule=ba.Schedule.fixed(1))


ways_to_cut = st.fixed_dictionaries(
    {
        "block_bytes": st.integers(1, 9),
        "start": st.none() | st.integers(0, 100),
        "batch_bytes": st.none() | st.integers(1, 60),
        "workers": st.integers(0, 3),
        "threads": st.sampled_from([True, True, True, False]),
        "schedule": st.none() | st.builds(ba.Schedule.fixed, st.integers(1, 5)),
    }
)


class Pausing:
    """A producer that is seen to pause after each piece."""

    def __init__(self, monkeypatch, pieces):
        self.pieces, self.paused = list(filter(None, pieces)), False
        monkeypatch.setattr(pipes.select, "poll", lambda: self)
        monkeypatch.setattr(pipes.PipeSource, "_read", lambda _: self.pieces.pop(0) if self.pieces else b"")

    def register(self, *_):
        pass

    def poll(self, milliseconds):
        if milliseconds > pipes._PAUSE_MS:
            return True
        self.paused = not self.paused
        return not self.paused


def pieces_of(data, places):
    return [data[start:stop] for start, stop in itertools.pairwise([0, *sorted(places), None])]
