"""Where a scan's workers keep the transfers of whole segments, so that each is worked out once."""

import itertools
from collections.abc import Mapping
from typing import Any

from blockalloc.allocator.region import Region
from blockalloc.inputs.parts import Part

Transfer = tuple[int, ...]  # for each state before a stretch of bytes, the state after it

SEGMENT_BYTES = 1 << 20


class TransferCache:
    """Private to its process. Its keys are a part and a segment of it."""

    def __init__(self, segment_bytes: int, known: dict[tuple[int, int], Transfer] | None = None) -> None:
        self.segment_bytes = segment_bytes
        self.known = known or {}

    def load(self, part: int, segment: int) -> Transfer | None:
        return self.known.get((part, segment))

    def store(self, part: int, segment: int, transfer: Transfer) -> None:
        self.known[part, segment] = transfer

    def close(self) -> None:
        pass


class SharedTransferCache(TransferCache):
    """Shared on one host: a word for each segment, holding a state in each byte. It pickles."""

    def __init__(self, segment_bytes: int, segments: Mapping[int, int]) -> None:
        super().__init__(segment_bytes)
        self._first_words = dict(zip(segments, itertools.accumulate(segments.values(), initial=0), strict=False))
        self._region = Region.create("transfers", sum(segments.values()))

    def load(self, part: int, segment: int) -> Transfer | None:
        word = self._region.mapping().load(self._first_words[part] + segment)
        return tuple(byte - 1 for byte in word.to_bytes(8, "little") if byte) or None

    def store(self, part: int, segment: int, transfer: Transfer) -> None:
        word = int.from_bytes([state + 1 for state in transfer], "little")
        self._region.mapping().store(self._first_words[part] + segment, word)

    def close(self) -> None:
        self._region.close()


class NoTransferCache(TransferCache):
    """For automata that settle within a few bytes."""

    def store(self, part: int, segment: int, transfer: Any) -> None:
        pass


def cache_for(parts: Mapping[int, Part], shared: bool) -> TransferCache:
    segments = {index: part.known_bytes(0, part.end) // SEGMENT_BYTES for index, part in parts.items() if shared}
    segments = {index: count for index, count in segments.items() if count}
    return SharedTransferCache(SEGMENT_BYTES, segments) if segments else NoTransferCache(SEGMENT_BYTES)


def compose(first: Transfer, then: Transfer) -> Transfer:
    return tuple(then[state] for state in first)


def is_settled(transfer: Transfer) -> bool:
    return len(set(transfer)) == 1
