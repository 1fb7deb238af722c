"""What an iterator over a shared source had taken but not handed out when it was dropped, kept for the next one."""

from blockalloc.allocator.region import Region
from blockalloc.core.errors import BlockallocError
from blockalloc.core.spans import Span

_ENTRIES = 1024  # each new iterator empties one, so this bounds only how many are dropped at a time
_PASS = 0
_WORDS_PER_ENTRY = 6  # its state, a span, and a range of blocks
_FREE, _BUSY, _FIRST_PASS = range(3)  # a full entry's state says which pass it is from


class Leftovers:
    """A table of them in shared memory. It pickles; only its creator closes it."""

    def __init__(self) -> None:
        self.region = Region.create("leftovers", 1 + _ENTRIES * _WORDS_PER_ENTRY)

    def current_pass(self) -> int:
        return _FIRST_PASS + self.region.mapping().load(_PASS)

    def next_pass(self) -> None:
        words = self.region.mapping()
        words.store(_PASS, words.load(_PASS) + 1)

    def put(self, pass_number: int, span: Span, blocks: range) -> None:
        words = self.region.mapping()
        if pass_number != self.current_pass():
            return
        for entry in _entries():
            state = words.load(entry)
            if state not in (_BUSY, pass_number) and words.compare_and_swap(entry, state, _BUSY):
                for word, value in enumerate([*span, blocks.start, blocks.stop], 1):
                    words.store(entry + word, value)
                words.store(entry, pass_number)
                return
        raise BlockallocError(f"over {_ENTRIES} iterators were dropped at once, and batches with them; reinitialize()")

    def take(self, pass_number: int) -> tuple[Span, range] | None:
        words = self.region.mapping()
        for entry in _entries():
            if words.compare_and_swap(entry, pass_number, _BUSY):
                part, start, stop, first_block, stop_block = (
                    words.load(entry + word) for word in range(1, _WORDS_PER_ENTRY)
                )
                words.store(entry, _FREE)
                return Span(part, start, stop), range(first_block, stop_block)
        return None


def _entries() -> range:
    return range(1, 1 + _ENTRIES * _WORDS_PER_ENTRY, _WORDS_PER_ENTRY)
