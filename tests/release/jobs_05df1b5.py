"""The jobs whose checkpoints are in tests/data/release-05df1b5. Editing a function here changes its fingerprint."""

import operator
import os
import shutil
from collections import Counter

import blockalloc as ba

from support import DATA

STORED = DATA / "release-05df1b5"
SOURCES = {
    "plain": lambda folder: ba.lines(folder / "rows.csv"),
    "gzip": lambda folder: ba.lines(folder / "rows.csv.gz", encoding="utf-8", skip=1),
    "csv": lambda folder: ba.csv([folder / "rows.csv", folder / "rows.csv.gz"]),
    "records": lambda folder: ba.records(folder / "rows.csv", "S1", offset=3),
    "blocks": lambda folder: ba.blocks(folder / "rows.csv", 100),
}


class Pipeline:
    """A bound method's fingerprint covers all that its object holds, blockalloc's own objects included."""

    def __init__(self):
        source = ba.lines(os.devnull)  # a path that is the same everywhere
        self.source, self.stats, self.settings = source, ba.ScanStats(), [ba.Schedule.fixed(3), source]
        self.others = [ba.csv(os.devnull, sep=";"), ba.blocks(os.devnull), ba.npy(os.devnull)]

    def tally(self, batch):
        return ba.merge({"records": 0}, {"records": ba.Batch.count(batch)})


def written(source, folder, **options):
    source.write(folder / "out", operator.attrgetter("data"), **options)
    return (folder / "out").read_bytes()


JOBS = {
    "count": lambda source, folder, **options: source.reduce(ba.Batch.count, operator.add, **options),
    "keyed": lambda source, folder, **options: source.reduce(
        lambda batch: Counter(map(repr, batch)), ba.merge, checkpoint_key="one", **options
    ),
    "merge": lambda source, folder, **options: source.reduce(Counter, ba.merge, **options),
    "write": written,
    "write-keyed": lambda source, folder, **options: written(source, folder, checkpoint_key=1, **options),
    "method": lambda source, folder, **options: source.reduce(Pipeline().tally, ba.merge, **options),
}
CASES = [
    *((job, source) for job in ("count", "keyed", "write", "write-keyed") for source in ("plain", "gzip", "csv")),
    *(("merge", source) for source in ("plain", "gzip")),
    *(("count", source) for source in ("records", "blocks")),
    ("method", "plain"),
]


def copy_inputs(folder):
    for name in ("rows.csv", "rows.csv.gz"):
        os.utime(shutil.copy(STORED / name, folder), ns=(10**18, 10**18))
