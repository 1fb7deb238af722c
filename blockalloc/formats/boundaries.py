"""The automaton's exact state at any offset of a file, without reading it from the start.

A stretch of bytes maps each state before it to a state after it, and such transfers compose. Going backwards from the
offset, we compose until every state leads to the same one, or a known record start is reached. Lines and most quoted
CSV settle within a few bytes. CSV with no quotes nearby never does, so workers share the transfers of whole segments.
Each works out those that are missing, which lie in the claims just before its own: nobody waits, and the bytes are
about to be read anyway.
"""

from typing import NamedTuple

from blockalloc.formats.cutter import Cutter
from blockalloc.formats.inputs import OpenFile
from blockalloc.formats.plan import Words

Transfer = tuple[int, ...]

_RECORD_START = 0
_FIRST_LOOK_BACK = 256


class Memo(NamedTuple):
    """A file's share of the shared words: one for each whole segment, holding its transfer a state to a byte."""

    words: Words | None
    first_word: int
    segment_bytes: int

    def load(self, segment: int) -> Transfer | None:
        word = self.words.load(self.first_word + segment) if self.words else 0
        return tuple(byte - 1 for byte in word.to_bytes(8, "little") if byte) or None

    def store(self, segment: int, transfer: Transfer) -> None:
        if self.words:
            self.words.store(self.first_word + segment, int.from_bytes([state + 1 for state in transfer], "little"))


class Boundaries:
    def __init__(self, opened: OpenFile, cutter: Cutter, data_start: int, memo: Memo) -> None:
        self._opened = opened
        self._cutter = cutter
        self._data_start = data_start
        self._memo = memo

    def state_at(self, offset: int, known_record: int = 0) -> int:
        """`known_record` is some record's offset, which ends the search if it is not beyond `offset`."""
        anchor = known_record if self._data_start <= known_record <= offset else self._data_start
        size = self._memo.segment_bytes
        edge = offset // size * size
        rest = self._transfer(max(edge, anchor), offset)
        if edge <= anchor or _settled(rest):
            return rest[_RECORD_START]

        before = tuple(range(self._cutter.nstates))
        for segment in reversed(range(anchor // size, edge // size)):
            if segment * size < anchor != self._data_start:
                before = _compose(self._transfer(anchor, (segment + 1) * size), before)
            else:
                before = _compose(self.segment_transfer(segment), before)
            if _settled(before):
                break
        state = before[_RECORD_START]
        self._memo.store(edge // size - 1, (state,) * len(before))  # the next search can stop here
        return rest[state]

    def segment_transfer(self, segment: int) -> Transfer:
        transfer = self._memo.load(segment)
        if transfer is None:
            size = self._memo.segment_bytes
            transfer = self._transfer(max(segment * size, self._data_start), (segment + 1) * size)
            self._memo.store(segment, transfer)
        return transfer

    def _transfer(self, start: int, stop: int) -> Transfer:
        transfer = tuple(range(self._cutter.nstates))
        step = _FIRST_LOOK_BACK
        while stop > start and not _settled(transfer):
            count = min(step, stop - start)
            stop -= count
            transfer = _compose(self._cutter.transfer(self._opened.read(stop, count)), transfer)
            step = min(step * 16, 256 << 10)
        return transfer


def _compose(first: Transfer, then: Transfer) -> Transfer:
    return tuple(then[state] for state in first)


def _settled(transfer: Transfer) -> bool:
    return len(set(transfer)) == 1
