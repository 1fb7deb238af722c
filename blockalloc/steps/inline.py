"""A chain at work in the caller, with no reports: for `head` and `share`."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from blockalloc.formats.batch import Batch, narrow_batch
from blockalloc.io.scan import Scan
from blockalloc.steps.chain import Chain, History, Slice, raise_if_fatal
from blockalloc.steps.chainbatch import ChainBatch
from blockalloc.steps.tally import Outcome

Made = tuple[int, int, ChainBatch | None, Outcome]  # a part, where a span of it starts, and what its records gave


def run_inline(
    scan: Scan, chain: Chain, batches: Iterable[tuple[int, Batch[Any]]], wanted: Callable[[], int] | None = None
) -> Iterator[Made]:
    """What the chain makes of the batches, in order. It computes no more than the records that are still `wanted()`."""
    return (_through_window if chain.reads_ahead else _through_slices)(scan, chain, batches, wanted)


def _through_slices(
    scan: Scan, chain: Chain, batches: Iterable[tuple[int, Batch[Any]]], wanted: Callable[[], int] | None
) -> Iterator[Made]:
    for part, batch in batches:
        history, start = History({}, {}, {}), batch.start
        while start < batch.stop:
            made: list[ChainBatch] = []
            slice = Slice(chain, part, narrow_batch(batch, start, batch.stop), history)
            slice.loop.limit_count(wanted() if wanted else 0)
            outcome = slice.run(made.append)
            yield part, start, made[0] if made else None, outcome
            raise_if_fatal(scan, outcome.fatal)
            start = outcome.stop


def _through_window(
    scan: Scan, chain: Chain, batches: Iterable[tuple[int, Batch[Any]]], wanted: Callable[[], int] | None
) -> Iterator[Made]:
    from blockalloc.steps.window import Window

    unread, history, rest = iter(batches), History({}, {}, {}), None
    with contextlib.closing(Window(chain, scan.unit)) as window:
        while True:
            most = wanted() - window.contents.count_promised() if wanted else 1 << 62
            if most > 0 or not window.is_working:
                rest = rest or next(unread, None)
            if fed := bool(
                rest and (most > 0 or not window.is_working) and window.intake.wants((rest[0], rest[1].start))
            ):
                part, batch = rest  # type: ignore[misc]
                window.intake.feed(slice := Slice(chain, part, batch, history), batch.start, None, max(1, most))
                window.intake.end_span(part, batch.start, stop := slice.loop.stop, None)
                rest = (part, narrow_batch(batch, stop, batch.stop)) if stop < batch.stop else None
            moved = window.advance(flush=not fed)
            is_idle = not (fed or moved or window.is_working or window.is_gated)
            is_over = is_idle and bool(window.contents.fatal or not rest)
            while finished := window.take_finished(lambda cell: True, is_over, in_order=True):
                yield (
                    finished.part,
                    finished.start,
                    ChainBatch(finished) if finished.outputs else None,
                    finished.outcome,
                )
                moved = True
            if is_over and not moved:
                return raise_if_fatal(scan, window.contents.failure()[0] if window.contents.fatal else None)
            if not (fed or moved):
                window.dispatcher.collect(0.02)
