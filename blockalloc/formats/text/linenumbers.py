"""Which line an offset is on, counted only when somebody asks."""

import time
from array import array

from blockalloc.formats.text.delimited import Delimiter
from blockalloc.io.buffer import ByteSource

_READ_BYTES = 1 << 20
_LEAST_SPACING = 2048
_MAX_MARKS = 1 << 20


class LineIndex:
    """Numbers one file's lines. It leaves marks, so that offsets in any order cost one pass and a little for each."""

    def __init__(self, newline: Delimiter, size: int) -> None:
        """Index a file of `size` bytes; 0 if going back in it is no cheaper than starting again."""
        self._newline = newline
        self._spacing = max(_LEAST_SPACING, 1 << (size // _MAX_MARKS).bit_length()) if size else _READ_BYTES
        self._ends, self._states = array("q", [0]), array("i", [0])  # at each multiple of the spacing

    def line(self, source: ByteSource, offset: int, deadline: float | None) -> int | None:
        ends, states, spacing = self._ends, self._states, self._spacing
        mark = offset // spacing
        while len(ends) <= mark:
            if deadline is not None and time.monotonic() > deadline:
                return None
            start = (len(ends) - 1) * spacing
            data = source.read(start, min(max(_READ_BYTES, spacing), mark * spacing - start))
            if len(data) < spacing:
                return None
            for at in range(0, len(data) - spacing + 1, spacing):
                count, state = self._newline.count_ends(data[at : at + spacing], states[-1])
                ends.append(ends[-1] + count)
                states.append(state)
        rest = source.read(mark * spacing, offset - mark * spacing)
        return 1 + ends[mark] + self._newline.count_ends(rest, states[mark])[0]
