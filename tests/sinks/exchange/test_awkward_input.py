"""Skew, order, long keys, large records and many files are ordinary input."""

import random

import pytest

import blockalloc as ba
from blockalloc.io.spill.runs import RunTarget
from blockalloc.sinks.exchange.room import Room

from support import numbered, run_python

COUNT = 60_000
OPTIONS = {"workers": 2, "memory": 1 << 20}
KEYS = {
    "one key for most": lambda number: number * (number % 10 == 0),
    "sorted": lambda number: number,
    "reversed": lambda number: -number,
    "a long prefix": lambda number: "https://example.org/" * 60 + str(number * 7919 % 5003),
}


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
def test_keys(key):
    source = ba.items(range(COUNT // 4 if isinstance(key(0), str) else COUNT))
    numbers, firsts = list(source.iter(workers=0)), {}
    assert list(source.sort(key).iter(**OPTIONS)) == sorted(numbers, key=key)
    assert list(source.unique(key).iter(**OPTIONS)) == [n for n in numbers if firsts.setdefault(key(n), n) == n]


def test_one_key_is_merged_by_every_worker(make):
    source, stats = ba.lines(make((b"x" * 999 + b"\n") * 30_000)).sort(len), ba.ScanStats()
    parts = source.map(lambda batch: (batch.start, batch.count()), stats=stats, workers=2)
    assert sum(start == 0 for start, _ in parts) > 4  # each range begins at 0


@pytest.mark.long
def test_a_record_of_100_mb(make, tmp_path):
    lines = [b"c\n", b"b" * 100_000_000 + b"\n", b"a\n", b"c\n"]
    ba.lines(make(b"".join(lines))).shuffle().unique().sort().save(tmp_path / "out.txt", **OPTIONS)
    assert (tmp_path / "out.txt").read_bytes() == b"".join(lines[2::-1])


@pytest.mark.long
def test_many_files_and_runs_with_few_descriptors(make, tmp_path):
    for number in range(1100):
        make(b"%d\n" % number * 2, f"in/{number:04}.jsonl")
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        source = ba.jsonl("in").unique().flat_map(lambda n: [(n, i, "x" * 4000) for i in range(4)]).shuffle().sort()
        found = [record[:2] for record in source.iter(workers=2, memory=200_000, batch_bytes=10)]
        print(found == [(n, i) for n in range(1100) for i in range(4)])
    """
    assert run_python(code, cwd=tmp_path) == "True"


def test_a_group_that_does_not_fit_is_an_error():
    source = ba.items(range(COUNT)).group_by(lambda number: "common" if number % 10 else number)
    with pytest.raises(ba.BlockallocError, match=r"key 'common' does not fit.*aggregate\(\).*sort\(\)"):
        source.count(**OPTIONS)
    assert source.count(workers=2, memory=64 << 20) == COUNT // 10 + 1


def test_a_group_is_weighed_as_objects():
    source = ba.items(range(3000)).each(lambda _: list(range(500, 1000))).group_by(len)
    with pytest.raises(ba.BlockallocError, match="key 500 does not fit"):
        source.each(len).count(workers=0, memory=32 << 20, on_error="skip")
    assert source.count(workers=0, memory=128 << 20) == 1


def test_unique_spills_only_digests_of_an_untouched_input(make):
    source = ba.lines(make(b"".join(b"%1000d\n" % (number % 3000) for number in range(4000))))
    assert source.unique().count(workers=2, stats=(stats := ba.ScanStats())) == 3000
    assert 4000 * 16 < stats.spilled < 4000 * 100
    assert source.each(bytes).unique().count(workers=2, stats=(stats := ba.ScanStats())) == 3000
    assert stats.spilled > 4000 * 1000


def test_runs_are_compressed_when_room_is_short(make, monkeypatch):
    plain = Room.target
    monkeypatch.setattr(Room, "target", lambda *given: RunTarget(*plain(*given)._replace(plain_bytes=100_000)))
    lines = [*(line * 50 for line in numbered(9000).split()), *(random.Random(n).randbytes(400) for n in range(900))]
    assert list(ba.items(lines).sort().iter(workers=2, stats=(stats := ba.ScanStats()))) == sorted(lines)
    assert stats.spilled < sum(map(len, lines)) / 2
