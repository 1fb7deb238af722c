"""Boundaries for workers that share no memory: segments' transition functions are found first, and handed round."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping

from blockalloc.core.spans import Span
from blockalloc.formats.text.boundaries import Boundaries, Summariser
from blockalloc.formats.text.transitions import Transition, TransitionCache
from blockalloc.io.local import InputFile
from blockalloc.io.opening import open_input

Transitions = Mapping[tuple[int, int], Transition]  # by part and segment

_SEGMENTS_PER_PREPASS = 256


def prepasses(
    part: int, file: InputFile, summariser: Summariser, origin: int, segment_bytes: int
) -> Iterator[tuple[Span, Callable[[], Transitions]]]:
    count = file.size // segment_bytes
    for first in range(0, count, _SEGMENTS_PER_PREPASS):
        segments = range(first, min(first + _SEGMENTS_PER_PREPASS, count))
        span = Span(part, segments.start * segment_bytes, segments.stop * segment_bytes)
        yield span, functools.partial(_prepass, part, file, summariser, origin, segment_bytes, segments)


def _prepass(
    part: int, file: InputFile, summariser: Summariser, origin: int, segment_bytes: int, segments: range
) -> Transitions:
    """The transition functions from the start of `segments` to each one's end, so a lookup needs one per prepass."""
    transitions, so_far = {}, summariser.identity
    with contextlib.closing(open_input(file)) as opened:
        boundaries = Boundaries(opened, summariser, origin, TransitionCache(segment_bytes), part)
        for segment in segments:
            so_far = transitions[part, segment] = summariser.compose(so_far, boundaries.segment_transition(segment))
    return transitions


def cache_for_spans(
    spans: list[tuple[Span, Summariser]], prepassed: Transitions, segment_bytes: int
) -> TransitionCache:
    """What a reader of `spans` needs: the state at the start of each one's segment."""
    cache = TransitionCache(segment_bytes)
    for (part, start, _), summariser in spans:
        last = segment = start // segment_bytes - 1
        if (transition := prepassed.get((part, last))) is None:
            continue
        while not summariser.is_settled(transition) and (segment := segment - segment % _SEGMENTS_PER_PREPASS - 1) >= 0:
            transition = summariser.compose(prepassed[part, segment], transition)
        cache.store(part, last, summariser.settle(transition))
    return cache
