"""Count the rows of a PostgreSQL table from its heap files: python examples/heap_count.py FILE

FILE is the data folder joined with `SELECT pg_relation_filepath('the_table')`. Run VACUUM FREEZE and CHECKPOINT first,
with no older transaction open and no later writes: this counts line pointers and checks no visibility.
"""

import itertools
import operator
import os
import sys

import numpy as np

import blockalloc as ba

PAGE_BYTES = 8192
HEADER_BYTES = 24
LOWER, SPECIAL, SIZE_AND_VERSION = 6, 8, 9  # 16-bit fields of the page header
LAYOUT = PAGE_BYTES | 4
STATE_BITS, NORMAL = 3 << 15, 1 << 15  # of a line pointer, on a little-endian machine


def segments(first: str) -> list[str]:
    later = (f"{first}.{number}" for number in itertools.count(1))
    return [first, *itertools.takewhile(os.path.exists, later)]


def count_rows(batch: ba.Batch[memoryview]) -> int:
    if len(batch.buffer) % PAGE_BYTES:
        raise ValueError(f"{batch.path} ends in the middle of a page, so it is not a whole heap file")
    pages = np.frombuffer(batch.buffer, np.uint32).reshape(-1, PAGE_BYTES // 4)
    headers = pages[:, : HEADER_BYTES // 4].copy().view(np.uint16)
    is_heap = (headers[:, SIZE_AND_VERSION] == LAYOUT) & (headers[:, SPECIAL] == PAGE_BYTES)
    if not is_heap.all() and pages[~is_heap].any():  # a page of zeros is legal, and empty
        raise ValueError(f"{batch.path} is not the heap file of a PostgreSQL table with 8 KiB pages")

    ends = headers[:, LOWER] // 4
    columns = np.arange(HEADER_BYTES // 4, int(ends.max(initial=0)), dtype=np.uint16)
    normal = pages[:, HEADER_BYTES // 4 : HEADER_BYTES // 4 + len(columns)] & STATE_BITS == NORMAL
    return int(np.count_nonzero(normal & (columns < ends[:, None])))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        print(__doc__, file=sys.stderr)
        sys.exit(2)
    try:
        # NumPy works without the GIL, and threads need not import it again.
        print(ba.blocks(segments(sys.argv[1]), PAGE_BYTES).reduce(count_rows, operator.add, threads=True))
    except (ba.BlockallocError, OSError, ValueError) as error:
        sys.exit(f"heap_count: {error}")
