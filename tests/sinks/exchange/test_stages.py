"""Bad records, statistics, progress and deaths in a job of several stages."""

import gzip
import itertools
import json
import os
import random
import time

import pytest

import blockalloc as ba

from support import CARRIERS, die, first_time, log_call, numbered, run_python

LINES = [b'{"n": %d}\n' % number if number != 10 else b"{broken\n" for number in range(100)]


def failing(at, result=lambda record: record):
    def function(record):
        if record["n"] == at:
            raise ValueError(at)
        return result(record)

    return function


def descending(record):
    return -record["n"]


@pytest.mark.parametrize("options", CARRIERS)
@pytest.mark.parametrize("has_step", [False, True])
def test_bad_records_are_reported_once_with_their_origins(make, options, has_step):
    paths = [make(b"".join(LINES[:25]), "a.jsonl"), make(gzip.compress(b"".join(LINES[25:])), "b.jsonl.gz")]
    source, bad = ba.jsonl(paths).each(dict) if has_step else ba.jsonl(paths), []
    source = source.unique(failing(20)).each(failing(21), name="first").shuffle().sort(failing(40, descending))
    found = source.each(failing(50), name="last").iter(on_error=bad.append, **options)
    assert [record["n"] for record in found] == [n for n in range(99, -1, -1) if n not in (10, 20, 21, 40, 50)]

    def origin(number):
        first = 25 * (number >= 25)
        return str(paths[number >= 25]), len(b"".join(LINES[first:number]))

    steps = {10: None, 20: "unique", 21: "first", 40: "sort", 50: "last"}
    assert [(record.path, record.offset, record.step) for record in bad] == [(*origin(n), steps[n]) for n in steps]


@pytest.mark.parametrize("options", CARRIERS)
def test_an_error_after_an_exchange_names_the_input(make, options):
    source = ba.jsonl(make(b"".join(LINES[:10]), "a.jsonl")).shuffle().sort(descending).each(failing(3))
    with pytest.raises(ValueError) as raised:
        source.count(**options)
    assert all(part in "".join(raised.value.__notes__) for part in ("a.jsonl", " 27", '"n": 3'))


def test_skipped_records_are_counted_across_stages(make):
    source = ba.jsonl(make(b"".join(LINES))).sort(failing(20, descending)).each(failing(30))
    with pytest.warns(ba.FormatWarning, match="3 ") as caught:
        assert source.count(on_error="skip", max_bad=3, workers=2) == 97
    assert len(caught) == 1
    with pytest.raises(ba.BlockallocError, match="max_bad"):
        source.count(on_error="skip", max_bad=2, workers=2)


def test_bad_records_that_a_sort_has_gathered_are_skipped():
    source = ba.items(range(3000)).each(lambda number: number % 2).sort().each(lambda number: 1 / number)
    with pytest.warns(ba.FormatWarning, match="skipped 1500"):
        assert source.count(on_error="skip", workers=0) == 1500


def test_a_bad_record_whose_line_was_not_kept_is_given_as_json(make):
    line, bad = b'{"n": 3, "ok": true}\n', []
    ba.jsonl(make(line)).filter(bool).shuffle().each(failing(3)).count(on_error=bad.append, workers=0)
    assert [record.data for record in bad] == [line]


@pytest.mark.parametrize("method", ["each", "each_batch"])
def test_every_worker_shares_in_a_few_slow_records(method):
    def slow(given):
        time.sleep(0.01)
        return os.getpid() if method == "each" else [os.getpid()]

    source = ba.items(range(100)).shuffle()
    assert len(set((source.each(slow) if method == "each" else source.each_batch(slow, 1)).iter(workers=2))) == 2


def test_a_key_function_that_hangs_makes_a_bad_record(make):
    source, bad = ba.lines(make(numbered(50))).sort(lambda line: time.sleep(60 * (int(line) == 30)) or -int(line)), []
    found = source.each(int).iter(workers=2, timeout=0.5, on_error=bad.append)
    assert list(found) == [number for number in range(49, -1, -1) if number != 30]
    assert [(record.offset, type(record.error)) for record in bad] == [(240, TimeoutError)]


def test_a_record_that_kills_its_worker_after_an_exchange_is_named(make):
    source, bad = ba.lines(make(numbered(50))).shuffle().each(lambda line: die() if int(line) == 30 else int(line)), []
    assert sorted(source.iter(workers=2, on_error=bad.append)) == [number for number in range(50) if number != 30]
    assert [record.offset for record in bad] == [240]


def test_a_worker_dies_in_each_stage(tmp_path):
    def dying(name):
        return lambda number: die() if number == 20_000 and first_time(tmp_path / name) else number

    source = ba.items(range(30_000)).unique(dying("a")).shuffle().sort(dying("b")).each(dying("c"))
    assert list(source.iter(workers=2, memory=300_000)) == list(range(30_000))
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize("options", CARRIERS)
def test_statistics_follow_each_stage(make, options):
    path, stats = make(numbered(1000) * 2), ba.ScanStats()
    source = ba.lines(path).unique().each(int).filter(lambda n: n % 2, name="odd").shuffle().group_by(lambda n: n % 10)
    assert source.count(stats=stats, **options) == 5
    rows = [
        ("unique", 2000, 1000),
        ("int", 1000, 1000),
        ("odd", 1000, 500),
        ("shuffle", 500, 500),
        ("group_by", 500, 5),
    ]
    assert [row[:3] for row in stats.steps] == rows
    assert sum(worker.bytes for worker in stats.workers) == path.stat().st_size
    assert stats.spilled > 0 and "spilled" in str(stats)


def test_progress_rises_to_the_inputs_size(make):
    path, calls = make(numbered(50_000)), []
    ba.lines(path).unique().shuffle().count(progress=lambda *given: calls.append(given), workers=2)
    assert all(first[0] < second[0] for first, second in itertools.pairwise(calls))
    assert len(calls) > 2 and calls[-1] == (400_000, 400_000)


def test_the_bar_names_each_stage(make):
    code = "sys.stderr = sys.stdout; ba.lines(sys.argv[1]).unique().shuffle().count(progress=True, workers=2)"
    shown = run_python(code, make(numbered(100)))
    assert all(title in shown for title in ("1/3 unique", "unique: finding repeats", "2/3 shuffle", "3/3 output"))


def test_init_is_called_only_where_the_users_functions_run(tmp_path):
    source = ba.items(range(9)).each(json.dumps).shuffle().shuffle()
    assert source.count(workers=0, init=lambda: log_call(tmp_path / "calls")) == 9
    assert (tmp_path / "calls").read_text() == "."


def test_a_shuffle_finds_the_bad_lines_that_parsing_does(make):
    """It builds no values, so its check is another."""
    rng, seeds = random.Random(1), [b'{"a": [1, -2.5e3, true, null], "b\\n": "\\u00e9\\ud83d\\ude00 \xc3\xa9"}', b"[0]"]
    lines = [b"1" * 5000, b"NaN", b"1e999", b'"\\ud800"', b"[" * 900 + b"]" * 900, b'"\t"', b"01", b"1.", b"[1,]"]
    for _ in range(5000):
        line = bytearray(rng.choice(seeds))
        line[(at := rng.randrange(len(line))) : at + rng.randrange(2)] = [rng.choice(b'"\\,:{}[]eE+-.0u \t\x01\x7f')]
        lines.append(bytes(line))
    for some in [line for line in lines if line.decode(errors="replace").encode() == line], lines:
        source, parsed, shuffled = ba.jsonl(make(b"\n".join([b"0", *some, b"0\n"]))), [], []
        records = list(source.iter(workers=0, on_error=parsed.append))
        assert sorted(map(repr, source.shuffle().iter(workers=0, on_error=shuffled.append))) == sorted(
            map(repr, records)
        )
        assert [(bad.offset, str(bad.error)) for bad in shuffled] == [(bad.offset, str(bad.error)) for bad in parsed]


def test_a_step_cannot_be_added_to_a_finished_stage(tmp_path):
    source, options = ba.items(range(10)), {"checkpoint": tmp_path / "job", "checkpoint_key": 1, "workers": 0}
    with pytest.raises(ZeroDivisionError):
        source.sort().each(lambda n: 1 / n).count(**options)
    with pytest.raises(ba.CheckpointRefusedError, match=r"before sort\(\), so a step .* would have no effect"):
        source.filter(bool).sort().each(lambda n: 1 / n).count(**options)
    assert source.sort().filter(bool).each(lambda n: 1 / n).count(**options) == 9
