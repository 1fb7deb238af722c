"""The specification of logical tapes. The rules are PostgreSQL's (13 and later)."""

import itertools

PAYLOAD = 8176


class TapeSet:
    def __init__(self, *, preallocate: bool = True) -> None:
        self.nblocks = 0  # the size of the file: a block counts once it is complete
        self._preallocate = preallocate
        self._in_use: set[int] = set()

    def create(self) -> "Tape":
        return Tape(self)

    def _take_lowest_free(self) -> int:
        block = next(block for block in itertools.count() if block not in self._in_use)
        self._in_use.add(block)
        return block


class Tape:
    def __init__(self, tapes: TapeSet) -> None:
        self.blocks: list[int] = []
        self._tapes = tapes
        self._data = b""
        self._position = 0
        self._reserve: list[int] = []
        self._batch_sizes = itertools.chain([8, 16, 32, 64], itertools.repeat(128))

    def write(self, data: bytes) -> None:
        self._data += data
        while len(self._data) > PAYLOAD * len(self.blocks):  # a block is taken only when a byte arrives for it
            self._complete_last_block()
            if not self._reserve:
                size = next(self._batch_sizes) if self._tapes._preallocate else 1
                self._reserve = [self._tapes._take_lowest_free() for _ in range(size)]
            self.blocks.append(self._reserve.pop(0))

    def rewind(self) -> None:
        self._complete_last_block()
        self._tapes._in_use -= set(self._reserve)
        self._reserve = []

    def read(self, size: int) -> bytes:
        data = self._data[self._position : self._position + size]
        for position in range(self._position, self._position + len(data)):
            if position % PAYLOAD == 0:  # a block is free as soon as its first byte is read
                self._tapes._in_use.remove(self.blocks.pop(0))
        self._position += len(data)
        return data

    def _complete_last_block(self) -> None:
        if self.blocks:
            self._tapes.nblocks = max(self._tapes.nblocks, self.blocks[-1] + 1)
