"""Count a file's lines and words in several processes: python examples/demo.py [FILE]. With no FILE, make up a log."""

import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

import blockalloc as ba

LOG_BYTES = 256 << 20


def write_log(path: Path) -> None:
    choose = random.Random(1)
    levels = choose.choices(["INFO", "WARN", "ERROR"], [90, 8, 2], k=10_000)
    block = "".join(
        f"{level} GET /items/{choose.randrange(10**6)} took {choose.randrange(900)} ms\n" for level in levels
    )
    with path.open("w") as file:
        file.writelines([block] * (LOG_BYTES // len(block)))


def tally(batch: ba.Batch[bytes]) -> Counter[str]:
    data = batch.data
    return Counter(lines=batch.count(), words=len(data.split()), errors=data.count(b"ERROR"))


def scan(path: str | Path) -> None:
    stats = ba.ScanStats()
    totals = ba.lines(path).reduce(tally, ba.merge, stats=stats)
    print(f"{path}: {totals['lines']} lines, {totals['words']} words, {totals['errors']} times ERROR\n\n{stats}")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        try:
            scan(sys.argv[1])
        except (ba.BlockallocError, OSError) as error:
            sys.exit(f"demo: {error}")
    else:
        with tempfile.TemporaryDirectory() as folder:
            write_log(log := Path(folder, "generated.log"))
            scan(log)
