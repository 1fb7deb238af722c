"""Source.shard: stretches of the files laid end to end, by their names and sizes alone."""

import copy
import itertools
from bisect import bisect_left, bisect_right

from blockalloc.io.codecs import codec_for_name
from blockalloc.io.listing.inputs import Inputs


def take_shard(inputs: Inputs) -> Inputs:
    inputs, lump = inputs.pinned(), None
    cuts = _Cuts(inputs.sizes(), [codec_for_name(path) is not None for path in inputs.paths])
    start, stop, is_last = 0, cuts.edges[-1], True
    for index, count in inputs.shards:
        lump = cuts.lump(start, stop, count) if lump is None else lump
        (start, stop), is_last = cuts.divide(start, stop, count)[index : index + 2], is_last and index == count - 1
    edges = cuts.edges
    # An empty file goes with the shard that begins where it lies, so that one shard reports what is wrong with it.
    first = min(bisect_left(edges, start), bisect_right(edges, start) - 1, len(edges) - 2)
    last = len(edges) - 2 if is_last else max(first, bisect_left(edges, stop) - 1)
    shard = copy.copy(inputs.leaving_out({*range(first), *range(last + 1, len(inputs.paths))}))
    shard.first, shard.window = first, (start - edges[first], stop - edges[last])
    shard.lump = None if lump is None else inputs.paths[lump]
    return shard


class _Cuts:
    """Where files laid end to end may be cut: anywhere but inside a compressed one."""

    def __init__(self, sizes: list[int], whole: list[bool]) -> None:
        self.edges = list(itertools.accumulate(sizes, initial=0))
        self._sizes = sizes
        self._whole = whole

    def lump(self, start: int, stop: int, count: int) -> int | None:
        """The file that is most of that stretch, and at least two shares of it."""
        at = bisect_right(self.edges, (start + stop) // 2) - 1
        size = self._sizes[at] if start < stop else 0
        return at if 2 * size > stop - start and size * count >= 2 * (stop - start) else None

    def divide(self, start: int, stop: int, count: int) -> list[int]:
        """The edges of `count` stretches, whose lengths differ by no more than the longest file that is kept whole.

        Such a division always exists (Bárány and Grinberg, "Block partitions of sequences"). Those with lengths from
        `least` to `least + slack` can reach a range of cuts after each stretch, and the greatest `least` the end.
        """
        files = range(bisect_right(self.edges, start) - 1, bisect_left(self.edges, stop))
        slack = max((self._sizes[index] for index in files if self._whole[index]), default=0)
        ideal = [start + (stop - start) * index // count for index in range(count + 1)]
        if not slack:
            return ideal

        def earliest(least: int) -> list[int]:
            return list(itertools.accumulate(range(count), lambda cut, _: self._up(cut + least), initial=start))

        least = bisect_right(range((stop - start) // count + 1), stop, key=lambda least: earliest(least)[-1]) - 1
        latest = list(itertools.accumulate(range(count), lambda cut, _: self._down(cut + least + slack), initial=start))
        lowest, cuts = earliest(least), [stop]
        for index in reversed(range(1, count)):
            high = min(latest[index], self._down(cuts[-1] - least))
            low = max(lowest[index], self._up(max(start, cuts[-1] - least - slack)))
            nearest = min(self._down(ideal[index]), self._up(ideal[index]), key=lambda cut: abs(cut - ideal[index]))
            cuts.append(min(max(nearest, low), high))
        return [start, *reversed(cuts)]

    def _down(self, offset: int) -> int:
        index = bisect_right(self.edges, offset) - 1
        return self.edges[index] if index < len(self._whole) and self._whole[index] else offset

    def _up(self, offset: int) -> int:
        return offset if self._down(offset) == offset else self.edges[bisect_right(self.edges, offset)]
