"""stats.steps, the progress bar and max_bad."""

import functools
import time

import pytest

import blockalloc as ba

from support import CARRIERS


def is_odd(number):
    return number % 2


def test_rows_names_and_the_table(make):
    source = ba.jsonl(make(b"1\n2\n{\n3\n5\n")).filter(is_odd).flat_map(functools.partial(range, 0))
    source, bad, stats = source.each(lambda n: time.sleep(0.01) or 1 / n, name="in\x1bvert"), [], ba.ScanStats()
    assert source.count(on_error=bad.append, stats=stats, workers=0) == 6
    assert [row[:4] for row in stats.steps] == [("is_odd", 4, 3, 0), ("range", 3, 9, 0), ("in\x1bvert", 9, 6, 3)]
    assert stats.steps[0].seconds < 0.09 <= stats.steps[2].seconds
    assert [record.step for record in bad] == ["in\x1bvert", None, "in\x1bvert", "in\x1bvert"]
    table = [line.split() for line in str(stats).splitlines()]
    assert table[0][:3] == ["step", "records", "in"]
    assert table[3][:4] == ["in\\x1bvert", "9", "6", "3"]


def test_no_records_give_rows_of_zeros(make):
    ba.lines(make(b"")).each(int).count(stats=(stats := ba.ScanStats()))
    assert stats.steps == [("int", 0, 0, 0, 0)]


def test_the_bar_shows_records_out_and_bad(make, capsys):
    ba.jsonl(make(b"1\n2\nx\n3\n")).filter(is_odd).count(on_error=id, progress=True, workers=0)
    assert "2 out, 1 bad" in capsys.readouterr().err


@pytest.mark.parametrize("options", CARRIERS, ids=str)
def test_max_bad(make, options):
    source, bad = ba.jsonl(make(b"1\nx\n" * 5)), []
    assert source.count(on_error=id, max_bad=5, **options) == 5
    with pytest.raises(ba.FormatError, match=r"more than max_bad=4 .* line 2 .*not JSON"):
        source.count(on_error="skip", max_bad=4, **options)
    with pytest.raises(ba.FormatError, match="max_bad=1"):
        list(source.iter(on_error=bad.append, max_bad=1, **options))
    assert [record.line for record in bad] == [2, 4]


def test_max_bad_counts_the_whole_job(make, tmp_path):
    source, options = ba.jsonl(make(b"1\nx\n" * 5)), {"checkpoint": tmp_path / "job", "batch_bytes": 4, "workers": 0}
    for limit in (2, 4):
        with pytest.raises(ba.FormatError, match=f"max_bad={limit}"):
            source.save(tmp_path / "out.jsonl", on_error=id, max_bad=limit, **options)
    assert list(source.save(tmp_path / "out.jsonl", on_error=id, max_bad=5, **options).values()) == [5]
