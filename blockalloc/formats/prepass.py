"""Boundaries for workers that share no memory: each segment's transfer is worked out first, and handed round."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping

from blockalloc.formats.boundaries import Boundaries, Summariser
from blockalloc.formats.transfers import Transfer, TransferCache
from blockalloc.inputs.files import InputFile
from blockalloc.inputs.opening import open_input
from blockalloc.inputs.plan import Span

Transfers = Mapping[tuple[int, int], Transfer]  # by part and segment

_SEGMENTS_PER_PREPASS = 256


def prepasses(
    part: int, file: InputFile, summariser: Summariser, origin: int, segment_bytes: int
) -> Iterator[tuple[Span, Callable[[], Transfers]]]:
    count = file.size // segment_bytes
    for first in range(0, count, _SEGMENTS_PER_PREPASS):
        segments = range(first, min(first + _SEGMENTS_PER_PREPASS, count))
        span = Span(part, segments.start * segment_bytes, segments.stop * segment_bytes)
        yield span, functools.partial(_prepass, part, file, summariser, origin, segment_bytes, segments)


def _prepass(
    part: int, file: InputFile, summariser: Summariser, origin: int, segment_bytes: int, segments: range
) -> Transfers:
    """Each transfer is from the start of `segments`, so that a lookup composes one for each prepass at most."""
    transfers, so_far = {}, summariser.identity
    with contextlib.closing(open_input(file)) as opened:
        boundaries = Boundaries(opened, summariser, origin, TransferCache(segment_bytes), part)
        for segment in segments:
            so_far = transfers[part, segment] = summariser.compose(so_far, boundaries.segment_transfer(segment))
    return transfers


def cache_for_spans(spans: list[tuple[Span, Summariser]], prepassed: Transfers, segment_bytes: int) -> TransferCache:
    """What a reader of `spans` needs: the state at the start of each one's segment."""
    cache = TransferCache(segment_bytes)
    for (part, start, _), summariser in spans:
        last = segment = start // segment_bytes - 1
        if (transfer := prepassed.get((part, last))) is None:
            continue
        while not summariser.is_settled(transfer) and (segment := segment - segment % _SEGMENTS_PER_PREPASS - 1) >= 0:
            transfer = summariser.compose(prepassed[part, segment], transfer)
        cache.store(part, last, summariser.settled(summariser.outcome(transfer)))
    return cache
