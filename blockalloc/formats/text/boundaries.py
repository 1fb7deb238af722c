"""A format's exact state at any offset of a file, without reading it from the start.

A stretch of bytes has a transition function, which maps each state before it to one after it, and these compose. Going
backwards from the offset, we compose until every state leads to the same one, or a known record start is reached. Lines
and most quoted CSV settle within a few bytes. CSV with no quotes nearby never does, and nor does a count of lines, so
workers share the transition functions of whole segments. Each works out those that are missing, which lie in the claims
just before its own: nobody waits, and the bytes are about to be read anyway.
"""

from blockalloc.formats.text.splitter import Splitter
from blockalloc.formats.text.transitions import Transition, TransitionCache
from blockalloc.io.buffer import ByteSource

_FIRST_LOOK_BACK = 256


class Summariser:
    """Works out transition functions, and composes them. State 0 is that at the start of a record."""

    identity: Transition

    def transition(self, source: ByteSource, start: int, stop: int) -> Transition:
        raise NotImplementedError

    def compose(self, first: Transition, then: Transition) -> Transition:
        raise NotImplementedError

    def is_settled(self, transition: Transition) -> bool:
        """Whether `transition` leads every state to the same one."""
        raise NotImplementedError

    def outcome(self, transition: Transition) -> int:
        """The state to which `transition` leads state 0."""
        raise NotImplementedError

    def settle(self, transition: Transition) -> Transition:
        """The transition function that leads every state to the outcome of `transition`."""
        raise NotImplementedError


class SplitterSummariser(Summariser):
    """Summarises text by a splitter's automaton. A transition function lists where each of its states leads."""

    def __init__(self, splitter: Splitter) -> None:
        self.identity = tuple(range(splitter.nstates))
        self._splitter = splitter

    def transition(self, source: ByteSource, start: int, stop: int) -> Transition:
        transition, step = self.identity, _FIRST_LOOK_BACK
        while stop > start and not self.is_settled(transition):
            count = min(step, stop - start)
            stop -= count
            transition = self.compose(self._splitter.transition(source.read(stop, count)), transition)
            step = min(step * 16, 256 << 10)
        return transition

    def compose(self, first: Transition, then: Transition) -> Transition:
        return tuple(then[state] for state in first)

    def is_settled(self, transition: Transition) -> bool:
        return len(set(transition)) == 1

    def outcome(self, transition: Transition) -> int:
        return transition[0]

    def settle(self, transition: Transition) -> Transition:
        return transition[:1] * len(self.identity)


class Boundaries:
    def __init__(
        self, source: ByteSource, summariser: Summariser, origin: int, cache: TransitionCache, part: int
    ) -> None:
        self._source = source
        self._summariser = summariser
        self._origin = origin
        self._cache = cache
        self._part = part

    def state_at(self, offset: int, known_record: int = 0) -> int:
        """The state at `offset`. `known_record` is some record's offset, which ends the search if it comes no later."""
        summariser, size = self._summariser, self._cache.segment_bytes
        anchor = known_record if self._origin <= known_record <= offset else self._origin
        edge = offset // size * size
        rest = summariser.transition(self._source, max(edge, anchor), offset)
        if edge <= anchor or summariser.is_settled(rest):
            return summariser.outcome(rest)

        before = summariser.identity
        for segment in reversed(range(anchor // size, edge // size)):
            if segment * size < anchor != self._origin:
                before = summariser.compose(summariser.transition(self._source, anchor, (segment + 1) * size), before)
            else:
                before = summariser.compose(self.segment_transition(segment), before)
            if summariser.is_settled(before):
                break
        settled = summariser.settle(before)
        self._cache.store(self._part, edge // size - 1, settled)  # the next search can stop here
        return summariser.outcome(summariser.compose(settled, rest))

    def segment_transition(self, segment: int) -> Transition:
        transition = self._cache.load(self._part, segment)
        if transition is None:
            start, stop = segment * self._cache.segment_bytes, (segment + 1) * self._cache.segment_bytes
            transition = self._summariser.transition(self._source, max(start, self._origin), stop)
            self._cache.store(self._part, segment, transition)
        return transition
