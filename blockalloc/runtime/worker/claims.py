"""Compiled: where a worker gets its next span, cut to the length it asks for."""

from collections import deque
from collections.abc import Iterable

from blockalloc.allocator.worker import RunTaker
from blockalloc.core.spans import Span
from blockalloc.io.buffer import ReadBuffer
from blockalloc.io.parts import Part
from blockalloc.io.scan import Scan
from blockalloc.runtime.shared.blockmap import BlockMap


class Claims:
    """The spans that were given to a worker. The latest is kept in attributes, which spares a tuple for each batch."""

    part: Part
    index: int  # of the part
    start: int
    stop: int
    claim_stop: int  # where what the worker holds of this part ends

    def __init__(self, scan: Scan, given: Iterable[Span]) -> None:
        self._scan = scan
        self._given = deque(given)

    def advance(self, run_bytes: int) -> bool:
        """Move to the next span; False if there is none."""
        if not self._given:
            return False
        self.index, self.start, self.claim_stop = self._given.popleft()
        self.part = self._scan.parts[self.index]
        self.stop = self.part.block_offset(self.start, self.claim_stop, self.part.run_blocks(run_bytes))
        if self.stop < self.claim_stop:
            self._given.appendleft(Span(self.index, self.stop, self.claim_stop))
        return True

    def tally(self) -> tuple[int, int]:
        """The number of claims and of steals so far."""
        return 0, 0


class BlockClaims(Claims):
    """The spans that were given to a worker, then whatever it can claim or steal of a ParallelScan."""

    def __init__(self, scan: Scan, blocks: BlockMap, given: Iterable[Span] = ()) -> None:
        super().__init__(scan, given)
        self._blocks = blocks
        self._taker = RunTaker(blocks.allocator.worker())
        self._inherited = self._inherited_stop = 0  # blocks that another worker gave up
        self._gap_first_block = self._gap_stop_block = 0

    def advance(self, run_bytes: int) -> bool:
        if self._given:
            self._gap_stop_block = 0
            return Claims.advance(self, run_bytes)
        while True:
            inheriting = self._inherited < self._inherited_stop
            block = self._inherited if inheriting else self._taker.first_block()
            if block < 0:
                return False
            if not self._gap_first_block <= block < self._gap_stop_block:
                gap, self._gap_first_block, self._gap_stop_block = self._blocks.locate(self._scan, block)
                self.index, self._gap_start, self._gap_stop = gap
                self.part = self._scan.parts[self.index]
            count = min(self.part.run_blocks(run_bytes), self._gap_stop_block - block)
            if inheriting:
                count = min(count, self._inherited_stop - block)
                self._inherited += count
            else:
                count = 1 + self._taker.extend(count - 1)
            block -= self._gap_first_block
            self.start = self.part.block_offset(self._gap_start, self._gap_stop, block)
            self.stop = self.part.block_offset(self._gap_start, self._gap_stop, block + count)
            if self.start < self.stop:
                if block == 0:
                    self._given.extend(self._blocks.followers(self.index, self.start))
                held = block + count + self._taker.unread()
                self.claim_stop = self.part.block_offset(self._gap_start, self._gap_stop, held)
                return True

    def tally(self) -> tuple[int, int]:
        return self._taker.tally()

    def inherit(self, span: Span, blocks: range) -> None:
        """Take over what another worker gave up. It comes first, and must be finished before more is inherited."""
        if span.start < span.stop:
            self._given.append(span)
        self._inherited, self._inherited_stop = blocks.start, blocks.stop

    def has_inherited(self) -> bool:
        return bool(self._given) or self._inherited < self._inherited_stop

    def give_up(self) -> tuple[list[Span], list[range]]:
        """Let go of the spans and blocks that this worker holds and has not begun, and return them."""
        runs = [range(self._inherited, self._inherited_stop)]
        while self._taker.unread() and (run := self._taker.worker.next_chunk()):
            runs.append(run)
        return list(self._given), list(filter(None, runs))


class ClaimsAhead(Claims):
    """Takes spans before they are needed, and feeds them to the buffer's ReadStream to be fetched.

    They can no longer be stolen, so nothing is fetched twice; and the stream keeps them few unless the reader waits.
    """

    def __init__(self, scan: Scan, claims: Claims, buffer: ReadBuffer, expected_bytes: int) -> None:
        from blockalloc.io.remote.stream import ReadStream

        super().__init__(scan, ())
        ReadStream.of(buffer).expect(expected_bytes)
        self._claims = claims
        self._buffer = buffer
        self._blocked = False  # the last one is a whole part, which the stream will fetch onwards as it is read

    def advance(self, run_bytes: int) -> bool:
        stream = self._buffer.stream
        self._blocked = self._blocked and len(self._given) > 0
        while not self._blocked and stream.has_room(sum([stop - start for _, start, stop in self._given])):
            if not self._take(max(run_bytes, stream.bytes_after(self._claims.stop))):
                break
        if not Claims.advance(self, run_bytes):
            return False
        stream.keep_only([(self.index, self.start, self.stop), *self._given])
        return True

    def tally(self) -> tuple[int, int]:
        return self._claims.tally()

    def pending(self) -> list[Span]:
        return list(self._given)

    def _take(self, nbytes: int) -> bool:
        """Claim and request about that many bytes, merging neighbours. False if nothing was left."""
        claims, taken, spans = self._claims, list[Span](), list[Span]()
        while nbytes > 0 and not self._blocked and claims.advance(nbytes):
            nbytes -= claims.stop - claims.start
            self._blocked = not claims.part.next_read_bytes(claims.start, claims.stop)
            taken.append(Span(claims.index, claims.start, claims.stop))
        whole = [taken.pop()] if self._blocked else []
        for span in sorted(taken):
            if spans and (spans[-1].part, spans[-1].stop) == span[:2]:
                span = span._replace(start=spans.pop().start)
            spans.append(span)
        for span in spans:
            self._scan.request(self._buffer, span)
        spans += whole
        # In order, or a worker that waits for its turn could be holding back the span that is due.
        self._given = deque(sorted([*self._given, *spans]))
        return len(spans) > 0
