import datetime as dt
import operator
import os
import pickle
import time
from collections import Counter
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import blockalloc as ba
from blockalloc.io.spill.runs import RunFile
from blockalloc.sinks.exchange.collector import Collector
from blockalloc.sinks.exchange.writers import EntryPlan

from support import CARRIERS, die, first_time, numbered, open_descriptors, run_python

COUNT = 150_000
DATA = numbered(COUNT)
EXPECTED = Counter(f"key {number * 7 % 100_003}" for number in range(COUNT))


def pairs(batch):
    return ((f"key {int(line) * 7 % 100_003}", 1) for line in batch)


def as_dict(results):
    found = list(results)
    assert len(found) == len(dict(found))
    return dict(found)


@pytest.mark.parametrize("options", CARRIERS, ids=str)
@pytest.mark.parametrize("memory", [None, 1])
def test_counts(make, options, memory):
    assert as_dict(ba.lines(make(DATA)).aggregate(pairs, operator.add, memory=memory, **options)) == EXPECTED


def test_mappings_and_nothing(make):
    assert dict(ba.lines(make(DATA)).aggregate(lambda batch: {None: batch.count()}, operator.add)) == {None: COUNT}
    assert list(ba.lines(make(DATA)).aggregate(lambda batch: (), operator.add)) == []
    assert list(ba.lines(make(b"")).aggregate(pytest.fail, operator.add)) == []


def test_one_value_larger_than_the_budget(make):
    def by_size(batch):
        return [(int(line) if int(line) < 500 else "rest", [int(line)]) for line in batch]

    found = as_dict(ba.lines(make(DATA)).aggregate(by_size, operator.iadd, memory=100_000))
    assert sorted(found.pop("rest")) == list(range(500, COUNT))
    assert found == {number: [number] for number in range(500)}


class Slotted:
    __slots__ = ("payload",)

    def __init__(self, payload):
        self.payload = payload


@pytest.mark.parametrize("wrap", [bytes, Slotted])
def test_large_values_are_spilled_in_small_steps(make, monkeypatch, wrap):
    sizes, append = [], RunFile.append
    monkeypatch.setattr(RunFile, "append", lambda file, *run: sizes.append(run[-1]) or append(file, *run))
    found = ba.lines(make(DATA[:400_000])).aggregate(
        lambda batch: ((line, wrap(bytes(1000))) for line in batch), max, memory=16 << 20, workers=0
    )
    assert sum(1 for _ in found) == 50_000
    assert max(sizes) < 8 << 20


def test_keys_with_one_hash_do_not_split_for_ever(make):
    found = ba.lines(make(DATA[:8000])).aggregate(lambda b: [(int(x) * (2**61 - 1), 1) for x in b], max, memory=1)
    assert len(as_dict(found)) == 1000


NOON = dt.datetime(2020, 1, 2, 12)
EQUAL_KEYS = [
    [1, 1.0, True, 1 + 0j, np.int8(1), np.float32(1), np.longdouble(1), np.True_, Decimal(1), Fraction(1)],
    [0.0, -0.0, False],
    [2**70, float(2**70)],
    ["é😀", np.str_("é😀")],
    [b"a", np.bytes_(b"a")],
    [None],
    [(1, ("a", None)), (1.0, (np.str_("a"), None))],
    [NOON, np.datetime64(NOON, "s"), np.datetime64(NOON, "ns")],
    [NOON.date(), np.datetime64("2020-01-02")],
    [NOON.replace(tzinfo=dt.UTC), NOON.replace(hour=13, tzinfo=dt.timezone(dt.timedelta(hours=1)))],
    [dt.timedelta(seconds=1), np.timedelta64(10**9, "ns")],
    [NOON.time()],
]


def partition(key):
    (collector := Collector(EntryPlan())).add_pairs({key: 0})
    return collector.entries.sort(False, 8)


def test_equal_keys_have_one_hash_in_every_process():
    found = [{partition(key) for key in keys} for keys in EQUAL_KEYS]
    assert all(len(indexes) == 1 for indexes in found)
    code = """
        import pickle
        sys.path[:0] = sys.argv[2:]
        from test_aggregate import partition
        print([{partition(keys[-1])} for keys in pickle.loads(bytes.fromhex(sys.argv[1]))])
    """
    here = os.path.dirname(__file__)
    assert run_python(code, pickle.dumps(EQUAL_KEYS).hex(), here, os.path.dirname(here)) == str(found)


def test_equal_keys_meet(make):
    def fn(batch):
        return [(keys[int(line) // 1000 % len(keys)], 1) for line in batch for keys in EQUAL_KEYS[1:7]]

    found = as_dict(ba.lines(make(DATA)).aggregate(fn, operator.add, workers=3))
    assert found == {keys[0]: COUNT for keys in EQUAL_KEYS[1:7]}


@pytest.mark.parametrize(
    ("result", "words"),
    [({frozenset(): 1}, "frozenset"), ({(1, object): 1}, "type"), ([([], 1)], "list"), (["ab"], "pairs"), (3, "pairs")],
)
def test_bad_results(make, result, words):
    with pytest.raises(TypeError, match=words):
        list(ba.lines(make(b"a")).aggregate(lambda batch: result, max))


def test_killed_workers_in_every_phase(make, tmp_path):
    def fn(batch):
        return die() if batch.start > 500_000 and first_time(tmp_path / "scanning") else pairs(batch)

    def add(first, second):
        merges.append(None)
        return die() if len(merges) % 9000 == 0 and first_time(tmp_path / str(len(merges))) else first + second

    merges = []
    assert as_dict(ba.lines(make(DATA)).aggregate(fn, add, memory=100_000, workers=2)) == EXPECTED
    assert (tmp_path / "9000").exists()


@pytest.mark.long
def test_a_partition_that_two_deaths_leave_in_pieces(make, tmp_path):
    """The first death gives the end of a slow worker's partition to others. The second leaves its beginning alone."""

    def add(earlier, later):
        if first_time(tmp_path / "slow"):
            time.sleep(0.3)
            die()
        if first_time(tmp_path / "quick"):
            die()
        time.sleep(0.0005)
        return earlier + later

    def far_apart(batch):
        """So that no two meet before the partitions are read."""
        return ((int(line) % 3000, 1) for line in batch)

    source = ba.lines(make(numbered(9000)))
    found = source.aggregate(far_apart, add, memory=1, workers=3, batch_bytes=8000, retries=9)
    assert as_dict(found) == dict.fromkeys(range(3000), 3)


def test_spill_file_honours_tmpdir_and_goes_with_the_job(make, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(spills := tmp_path / "spills"))
    spills.mkdir()
    before = open_descriptors()
    results = ba.lines(make(DATA)).aggregate(pairs, operator.add, memory=10**6, workers=0)
    next(results)
    assert os.listdir(spills)
    results.close()
    assert not os.listdir(spills)
    assert open_descriptors() <= before


def test_full_disk(make):
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        try:
            list(ba.lines(sys.argv[1]).aggregate(lambda batch: dict.fromkeys(batch, 1), max))
        except OSError as error:
            print(error)
    """
    assert "while spilling; make room, or set TMPDIR" in run_python(code, make(DATA))
