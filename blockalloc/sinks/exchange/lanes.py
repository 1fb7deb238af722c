"""How runs are read together. A lane is runs whose keys follow on from each other, so that it needs one cursor."""

import heapq
import itertools
import operator
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from blockalloc.io.spill.runs import Run, read_run
from blockalloc.io.storage.folder import Folder
from blockalloc.sinks.exchange.merger import Merger

Lane = list[Run]

_OPENED_AT_ONCE = 16
_FIRST, _LAST = operator.attrgetter("first"), operator.attrgetter("last")


class Rule(NamedTuple):
    """What a merge does besides."""

    group_bytes: int = 0  # entries whose keys begin with the same so many bytes are a group, which no cut may divide
    drops_firsts: bool = False  # of each group
    cancels: bool = False  # markers, and the entries that have their keys
    checks_types: bool = False  # that Python could compare the keys
    reverse: bool = False


class RangeSize(NamedTuple):
    least: int = 4 << 20  # ordered output from one range must be able to wait for the one before it
    per_lane: int = 256 << 10  # beginning to read a lane costs an index and a block


class KeyRange(NamedTuple):
    lanes: int  # which of a scan's sets of lanes it is merged from
    lower: bytes
    upper: bytes | None
    size: int  # about


def lanes_of(runs: Iterable[Run]) -> list[Lane]:
    """As few as can be. Input that is sorted already has about one for each worker."""
    lanes: list[Lane] = []
    ends: list[tuple[bytes, int]] = []
    for run in sorted(runs, key=_FIRST):
        if ends and ends[0][0] < run.first:
            lanes[number := heapq.heappop(ends)[1]].append(run)
        else:
            number = len(lanes)
            lanes.append([run])
        heapq.heappush(ends, (run.last, number))
    return lanes


def size_of(lane: Lane) -> int:
    return sum(run.size for run in lane)


def plan_merges(lanes: list[Lane], budget: int) -> list[list[int]]:
    """The sets of lanes that should each become one, the smallest first, if a worker cannot read all at once.

    The heaviest lane of a merge is not counted, since one huge record has to be held however it is done.
    """
    weights = [max(run.weight for run in lane) for lane in lanes]
    excess, merges = sum(weights) - max(weights, default=0) - budget, list[list[int]]()
    waiting = sorted(range(len(lanes)), key=lambda number: size_of(lanes[number]), reverse=True)
    while excess > 0 and len(waiting) > 1:
        merges.append(chosen := [waiting.pop()])
        heaviest, saved = weights[chosen[0]], 0
        while waiting and saved < excess:
            lighter, heavier = sorted([heaviest, weights[waiting[-1]]])
            if saved and saved + lighter > budget:
                break
            chosen.append(waiting.pop())
            heaviest, saved = heavier, saved + lighter
        excess -= saved
    return merges


def cut_ranges(number: int, lanes: list[Lane], group_bytes: int, sizes: RangeSize) -> list[KeyRange]:
    """Ranges of about equal size, by the rank of every run's samples. A resumed stage must get the same."""
    wanted, ranges = max(sizes.least, sizes.per_lane * len(lanes)), list[KeyRange]()
    lower, size = b"", 0
    for key, weight in sorted(sample for lane in lanes for run in lane for sample in run.samples):
        if size >= wanted and (bound := key[: group_bytes or None]) > lower:
            ranges.append(KeyRange(number, lower, bound, size))
            lower, size = bound, 0
        size += weight
    rest = sum(map(size_of, lanes)) - sum(earlier.size for earlier in ranges)
    return [*ranges, KeyRange(number, lower, None, max(1, rest, size * bool(ranges)))] if lanes else []


def without_samples(lanes: list[Lane]) -> list[Lane]:
    """All that a worker needs."""
    return [[run._replace(samples=()) for run in lane] for lane in lanes]


def within(lanes: list[Lane], lower: bytes, upper: bytes | None) -> list[Lane]:
    """Only the runs that may have such keys."""
    stops = (len(lane) if upper is None else bisect_right(lane, upper, key=_FIRST) for lane in lanes)
    return [lane[bisect_left(lane, lower, key=_LAST) : stop] for lane, stop in zip(lanes, stops, strict=True)]


def open_merger(folders: Sequence[Folder], lanes: list[Lane], lower: bytes, upper: bytes | None, rule: Rule) -> Merger:
    def blocks(lane: Lane) -> Iterator[bytes]:
        for index in range(bisect_left(lane, lower, key=_LAST), len(lane)):
            yield from read_run(folders, lane[index], lower, upper)

    cursors = list(map(blocks, lanes))
    if len(lanes) > 1 and any(folder.is_remote for folder in folders):
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(_OPENED_AT_ONCE, "blockalloc-lanes") as threads:
            cursors = list(threads.map(_begun, cursors))
    return Merger(cursors, lower, upper, rule)


def _begun(blocks: Iterator[bytes]) -> Iterator[bytes]:
    return itertools.chain(list(itertools.islice(blocks, 1)), blocks)
