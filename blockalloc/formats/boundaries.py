"""A format's exact state at any offset of a file, without reading it from the start.

A stretch of bytes maps each state before it to a state after it, and such transfers compose. Going backwards from the
offset, we compose until every state leads to the same one, or a known record start is reached. Lines and most quoted
CSV settle within a few bytes. CSV with no quotes nearby never does, and nor does a count of lines, so workers share the
transfers of whole segments. Each works out those that are missing, which lie in the claims just before its own: nobody
waits, and the bytes are about to be read anyway.
"""

from blockalloc.formats.splitter import Splitter
from blockalloc.formats.transfers import Transfer, TransferCache
from blockalloc.inputs.buffer import ByteSource

_FIRST_LOOK_BACK = 256


class Summariser:
    """Works out transfers, and composes them. State 0 is that at the start of a record."""

    identity: Transfer

    def transfer(self, source: ByteSource, start: int, stop: int) -> Transfer:
        raise NotImplementedError

    def compose(self, first: Transfer, then: Transfer) -> Transfer:
        raise NotImplementedError

    def is_settled(self, transfer: Transfer) -> bool:
        """Whether it leads every state to the same one."""
        raise NotImplementedError

    def outcome(self, transfer: Transfer) -> int:
        """Where it leads state 0."""
        raise NotImplementedError

    def settled(self, state: int) -> Transfer:
        """The transfer that leads every state there."""
        raise NotImplementedError


class SplitterSummariser(Summariser):
    """A transfer lists the outcome of each of a splitter's states."""

    def __init__(self, splitter: Splitter) -> None:
        self.identity = tuple(range(splitter.nstates))
        self._splitter = splitter

    def transfer(self, source: ByteSource, start: int, stop: int) -> Transfer:
        transfer, step = self.identity, _FIRST_LOOK_BACK
        while stop > start and not self.is_settled(transfer):
            count = min(step, stop - start)
            stop -= count
            transfer = self.compose(self._splitter.transfer(source.read(stop, count)), transfer)
            step = min(step * 16, 256 << 10)
        return transfer

    def compose(self, first: Transfer, then: Transfer) -> Transfer:
        return tuple(then[state] for state in first)

    def is_settled(self, transfer: Transfer) -> bool:
        return len(set(transfer)) == 1

    def outcome(self, transfer: Transfer) -> int:
        return transfer[0]

    def settled(self, state: int) -> Transfer:
        return (state,) * len(self.identity)


class Boundaries:
    def __init__(
        self, source: ByteSource, summariser: Summariser, origin: int, cache: TransferCache, part: int
    ) -> None:
        self._source = source
        self._summariser = summariser
        self._origin = origin
        self._cache = cache
        self._part = part

    def state_at(self, offset: int, known_record: int = 0) -> int:
        """`known_record` is some record's offset, which ends the search if it is not beyond `offset`."""
        summariser, size = self._summariser, self._cache.segment_bytes
        anchor = known_record if self._origin <= known_record <= offset else self._origin
        edge = offset // size * size
        rest = summariser.transfer(self._source, max(edge, anchor), offset)
        if edge <= anchor or summariser.is_settled(rest):
            return summariser.outcome(rest)

        before = summariser.identity
        for segment in reversed(range(anchor // size, edge // size)):
            if segment * size < anchor != self._origin:
                before = summariser.compose(summariser.transfer(self._source, anchor, (segment + 1) * size), before)
            else:
                before = summariser.compose(self.segment_transfer(segment), before)
            if summariser.is_settled(before):
                break
        settled = summariser.settled(summariser.outcome(before))
        self._cache.store(self._part, edge // size - 1, settled)  # the next search can stop here
        return summariser.outcome(summariser.compose(settled, rest))

    def segment_transfer(self, segment: int) -> Transfer:
        transfer = self._cache.load(self._part, segment)
        if transfer is None:
            size = self._cache.segment_bytes
            transfer = self._summariser.transfer(self._source, max(segment * size, self._origin), (segment + 1) * size)
            self._cache.store(self._part, segment, transfer)
        return transfer
