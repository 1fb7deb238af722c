"""Any steps, in any order, with any source, method and carrier, give what the serial loop does."""

import contextlib
import gzip
import io
import operator
import random
import threading

import psutil
import pytest

import blockalloc as ba

from chains import Serial, build, random_specs
from support import CARRIERS

COUNT = 600


def source_of(kind, make, count=COUNT):
    """Numbers, and what turns a bad record's offset into its index."""
    data = b"".join(b"%7d\n" % number for number in range(count))
    if kind == "items":
        return ba.items(range(count)), 1
    return ba.jsonl(io.BytesIO(data) if kind == "pipe" else make(gzip.compress(data) if kind == "gzip" else data)), 8


def case(seed, make, **choices):
    rng, specs = random.Random(seed), random_specs(seed, **choices)
    source, width = source_of(rng.choice(["plain", "gzip", "pipe", "items"]), make)
    options = CARRIERS[seed % 3] | {"batch_bytes": rng.choice([None, 40, 1000])}
    return build(source, specs), Serial(range(COUNT), specs), width, options


def described(bad, width):
    return [(record.offset // width, record.step, str(record.error)) for record in bad]


def counts(stats):
    return [list(row[:4]) for row in stats.steps]


@pytest.mark.parametrize("seed", range(45))
@pytest.mark.long
def test_skipping(make, tmp_path, seed):
    source, serial, width, options = case(seed, make)
    bad, stats = [], ba.ScanStats()
    options |= {"on_error": bad.append, "stats": stats}
    match seed // 3 % 5:
        case 0 | 1:
            assert list(source.iter(**options)) == serial.records
            assert described(bad, width) == serial.bad
        case 2:
            source.save(out := tmp_path / "out.jsonl.gz", **options)
            assert list(map(int, gzip.decompress(out.read_bytes()).split())) == serial.records
        case 3:
            assert source.count(**options) == len(serial.records)
        case 4:
            twice = lambda batch: [(record, again) for record, again in zip(list(batch), batch, strict=True)]  # noqa: E731
            assert sorted(source.reduce(twice, operator.add, [], **options)) == [(n, n) for n in sorted(serial.records)]
    assert sorted(described(bad, width)) == sorted(serial.bad)
    assert counts(stats) == serial.rows


@pytest.mark.parametrize("seed", range(100, 121))
def test_raising(make, seed):
    source, serial, _, options = case(seed, make, bad_in=(0, 300))
    records = []
    with pytest.raises(ValueError) if serial.bad else contextlib.nullcontext() as raised:
        for record in source.iter(**options):
            records.append(record)
    if not serial.bad:
        assert records == serial.records
    elif any(step.size for step in source._pipeline.steps):  # a list fails as a whole
        assert records == serial.records[: len(records)]
    else:
        assert (records, str(raised.value)) == (serial.before_first_bad, serial.bad[0][2])


@pytest.mark.parametrize("seed", range(200, 212))
def test_head_and_share(make, seed):
    specs = random_specs(seed, bad_in=(0,))
    source, serial = source_of("gzip" if seed % 2 else "plain", make)[0], Serial(range(COUNT), specs)
    assert build(source, specs).head(50) == serial.records[:50]
    assert build(source, specs).head(10**6) == serial.records
    with build(source, [spec._replace(concurrency=None) for spec in specs]).share(sync=False) as shared:
        assert [record for batch in shared for record in batch] == serial.records


@pytest.mark.parametrize("seed", range(300, 315))
def test_resuming_after_each_error(make, tmp_path, seed):
    """The job fails at a record, perhaps in the middle of it, and the next run skips it."""
    specs, out = random_specs(seed, bad_in=(0, 200)), tmp_path / "out.jsonl"
    source, serial = build(source_of(["plain", "gzip"][seed % 2], make)[0], specs), Serial(range(COUNT), specs)
    options = CARRIERS[seed % 3] | {"checkpoint": tmp_path / "job", "checkpoint_key": 1, "batch_bytes": 400}
    with contextlib.suppress(ValueError):
        source.save(out, **options)
    source.save(out, on_error=id, stats=(stats := ba.ScanStats()), **options)
    assert list(map(int, out.read_bytes().split())) == serial.records
    assert counts(stats) == serial.rows


@pytest.mark.parametrize("seed", range(400, 404))
def test_killing_workers(make, seed):
    specs = [spec._replace(concurrency=spec.concurrency and 8) for spec in random_specs(seed, pause=0.004)]
    source, width = source_of(["plain", "gzip", "pipe", "items"][seed % 4], make)
    serial, bad, stats, done = Serial(range(COUNT), specs), [], ba.ScanStats(), threading.Event()

    def kill():
        for pause in (0.25, 0.2, 0.2):
            if not done.wait(pause):
                with contextlib.suppress(psutil.Error, IndexError):
                    random.choice(
                        [c for c in psutil.Process().children() if "child import" in " ".join(c.cmdline())]
                    ).kill()

    (killer := threading.Thread(target=kill)).start()
    try:
        records = list(build(source, specs).iter(workers=2, retries=9, on_error=bad.append, stats=stats))
    finally:
        done.set()
        killer.join()
    assert (records, described(bad, width), counts(stats)) == (serial.records, serial.bad, serial.rows)
