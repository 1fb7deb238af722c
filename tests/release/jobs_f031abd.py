"""The jobs whose checkpoints are in tests/data/release-f031abd. Editing a function here changes its fingerprint."""

import operator
import os
import shutil
from collections import Counter

import blockalloc as ba

from support import DATA

STORED = DATA / "release-f031abd"
INPUTS = ("events.jsonl", "events.jsonl.gz", "dirty.jsonl", "rows.csv")
user, number = operator.itemgetter("user"), operator.itemgetter("n")


def scale(factor):
    return lambda event: event["n"] * factor


def weigh(event):
    return SCALES[event["n"] % 2](event) + next(iter(ORDERED.values()))


SCALES = {1: scale(2), 0: scale(3)}
ORDERED = {"b": 1, "a": 2}


class Holder:
    """A bound method's fingerprint covers all that its object holds, blockalloc's own objects included."""

    def __init__(self):
        events = ba.jsonl(os.devnull)  # a path that is the same everywhere
        self.chain = events.filter(user).each(number).shard(0, 2)
        self.table = ba.csv(os.devnull, quote=None, comment="#", dicts=True, errors="replace")
        self.text = [ba.lines(os.devnull, start="a"), ba.lines(os.devnull, group=2), ba.records(os.devnull, "u1")]
        self.others = ba.ScanStats(), ba.BadRecord, ba.FormatWarning, ba.jsonl, ba.Source.count

    def number(self, event):
        return event["n"]


def events(folder):
    return ba.jsonl([folder / "events.jsonl", folder / "events.jsonl.gz"])


def raw(folder):
    return ba.lines(folder / "events.jsonl")


def rejecting(folder, **options):
    return ba.jsonl(folder / "dirty.jsonl").filter(number).count(on_error="skip", **options)


JOBS = {
    "reduce": lambda folder, **options: events(folder).each(user).reduce(Counter, ba.merge, **options),
    "reduce-tables": lambda folder, **options: events(folder).each(weigh).reduce(sum, operator.add, **options),
    "reduce-holder": lambda folder, **options: events(folder).each(Holder().number).reduce(max, max, **options),
    "count": lambda folder, **options: events(folder).filter(number).count(**options),
    "count-keyed": lambda folder, **options: events(folder).count(checkpoint_key=b"k", **options),
    "count-shard": lambda folder, **options: raw(folder).shard(1, 2).count(**options),
    "count-skipping": rejecting,
    "write": lambda folder, **options: raw(folder).write(folder / "out", operator.attrgetter("data"), **options),
    "write-shards": lambda folder, **options: raw(folder).write(
        folder / "out-{shard}.gz", operator.attrgetter("data"), compression="gzip", shard_bytes=1000, **options
    ),
    "save": lambda folder, **options: events(folder).save(folder / "out.jsonl", **options),
    "save-json": lambda folder, **options: raw(folder).save(folder / "out.json.gz", **options),
    "save-shard": lambda folder, **options: raw(folder).shard(0, 2).save(folder / "out-{shard}.txt", **options),
    "save-keyed": lambda folder, **options: events(folder).save(
        folder / "out-{key}-{shard:02}.jsonl.zst", by=user, shard_bytes=600, **options
    ),
    "save-csv": lambda folder, **options: ba.csv(folder / "rows.csv", dicts=True).save(
        folder / "out-{input}.tsv.xz", excel=True, **options
    ),
}
BYTECODE = ("reduce-tables", "reduce-holder")  # their fingerprints hold Python 3.11's


def copy_inputs(folder):
    for name in INPUTS:
        os.utime(shutil.copy(STORED / name, folder), ns=(10**18, 10**18))
