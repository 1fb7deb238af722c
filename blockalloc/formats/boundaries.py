"""The automaton's exact state at any offset of a file, without reading it from the start.

A stretch of bytes maps each state before it to a state after it, and such transfers compose. Going backwards from the
offset, we compose until every state leads to the same one, or a known record start is reached. Lines and most quoted
CSV settle within a few bytes. CSV with no quotes nearby never does, so workers share the transfers of whole segments.
Each works out those that are missing, which lie in the claims just before its own: nobody waits, and the bytes are
about to be read anyway.
"""

from blockalloc.formats.splitter import Splitter
from blockalloc.formats.transfers import Transfer, TransferCache, compose, is_settled
from blockalloc.inputs.buffer import ByteSource

_RECORD_START = 0
_FIRST_LOOK_BACK = 256


class Boundaries:
    def __init__(self, source: ByteSource, splitter: Splitter, origin: int, cache: TransferCache, part: int) -> None:
        self._source = source
        self._splitter = splitter
        self._origin = origin
        self._cache = cache
        self._part = part

    def state_at(self, offset: int, known_record: int = 0) -> int:
        """`known_record` is some record's offset, which ends the search if it is not beyond `offset`."""
        anchor = known_record if self._origin <= known_record <= offset else self._origin
        size = self._cache.segment_bytes
        edge = offset // size * size
        rest = self._transfer(max(edge, anchor), offset)
        if edge <= anchor or is_settled(rest):
            return rest[_RECORD_START]

        before = tuple(range(self._splitter.nstates))
        for segment in reversed(range(anchor // size, edge // size)):
            if segment * size < anchor != self._origin:
                before = compose(self._transfer(anchor, (segment + 1) * size), before)
            else:
                before = compose(self.segment_transfer(segment), before)
            if is_settled(before):
                break
        state = before[_RECORD_START]
        self._cache.store(self._part, edge // size - 1, (state,) * len(before))  # the next search can stop here
        return rest[state]

    def segment_transfer(self, segment: int) -> Transfer:
        transfer = self._cache.load(self._part, segment)
        if transfer is None:
            size = self._cache.segment_bytes
            transfer = self._transfer(max(segment * size, self._origin), (segment + 1) * size)
            self._cache.store(self._part, segment, transfer)
        return transfer

    def _transfer(self, start: int, stop: int) -> Transfer:
        transfer = tuple(range(self._splitter.nstates))
        step = _FIRST_LOOK_BACK
        while stop > start and not is_settled(transfer):
            count = min(step, stop - start)
            stop -= count
            transfer = compose(self._splitter.transfer(self._source.read(stop, count)), transfer)
            step = min(step * 16, 256 << 10)
        return transfer
