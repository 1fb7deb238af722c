"""JSON Lines, records of several lines, and CSV as dicts."""

import csv
import functools
import operator
import re

import msgspec
import pytest

import blockalloc as ba

import inputs
import peers
import work
from harness import WORKERS, fastest, race, resident_bytes
from inputs import MIB

TIMESTAMP = rb"\d{4}-\d\d-\d\d "


def against_a_loop(figures, source, fn, combine, loop, target, rounds=3, **peers):
    contenders = {
        "blockalloc": lambda: source.reduce(fn, combine, workers=WORKERS),
        "no workers": lambda: source.reduce(fn, combine, workers=0),
        "loop": loop,
    }
    seconds = race(contenders | peers, rounds)
    figures.at_least("speed / the loop", seconds["loop"] / seconds["blockalloc"], target)
    parser, workers = seconds["loop"] / seconds["no workers"], seconds["no workers"] / seconds["blockalloc"]
    figures.note(f"of which the parser gives {parser:.2f}x and the workers {workers:.2f}x")
    figures.seconds(seconds)
    return seconds


@pytest.mark.parametrize("size", ["short", "1 kB"])
def test_jsonl(figures, pool, size):
    path, target = (inputs.short_lines(), 10) if size == "short" else (inputs.documents(384), 3.5)

    def loop():
        with open(path, encoding="utf-8", buffering=MIB) as lines:  # json is quicker with str than with bytes
            return work.count_levels_with_json(lines)

    pools = {f"Pool {n} MiB": functools.partial(peers.levels_by_pool, pool, path, n * MIB) for n in (1, 4)}
    pools |= {f"msgspec {n}": functools.partial(run, work.count_levels_with_msgspec) for n, run in pools.items()}
    seconds = against_a_loop(figures, ba.jsonl(path), work.count_by_level, ba.merge, loop, target, **pools)
    figures.at_least("speed / a Pool with orjson", seconds[fastest(seconds, "Pool")] / seconds["blockalloc"], 1)
    same_parser = seconds[fastest(seconds, "msgspec")]
    figures.note(f"speed / a Pool with msgspec, which we use: {same_parser / seconds['blockalloc']:.2f}")


def test_count_by_a_field(figures):
    duckdb = pytest.importorskip("duckdb")

    class Event(msgspec.Struct):
        level: str

    def query():
        with duckdb.connect(config={"threads": WORKERS}) as connection:
            sql = "SELECT level, count(*) FROM read_json(?, format = 'newline_delimited') GROUP BY level"
            return dict(connection.execute(sql, [str(path)]).fetchall())

    def count(fn, **shape):
        return lambda: dict(ba.jsonl(path, **shape).reduce(fn, ba.merge, workers=WORKERS))

    path = inputs.short_lines()
    contenders = {
        "type": count(work.count_by_level_attribute, type=Event),
        "columns": count(work.count_by_level, columns=["level"]),
        "neither": count(work.count_by_level),
        "DuckDB": query,
    }
    seconds = race(contenders)
    figures.at_most("time with `type` / DuckDB", seconds["type"] / seconds["DuckDB"], 1.3)
    figures.at_most("time with `columns` / DuckDB", seconds["columns"] / seconds["DuckDB"], 1.7)
    figures.note(f"time with neither / DuckDB: {seconds['neither'] / seconds['DuckDB']:.2f}")
    figures.seconds(seconds)


def test_stack_traces(figures):
    def entries():
        begins, lines = re.compile(TIMESTAMP).match, []
        with open(path, "rb", MIB) as file:
            for line in file:
                if begins(line) and lines:
                    yield b"".join(lines)
                    lines = []
                lines.append(line)
        yield b"".join(lines)

    path = inputs.stack_traces(256)
    against_a_loop(figures, ba.lines(path, start=TIMESTAMP), work.longest, max, lambda: work.longest(entries()), 2.5)


def test_fastq(figures):
    def loop():
        with open(path, "rb", MIB) as file:
            return work.longest(map(b"".join, zip(file, file, file, file, strict=True)))

    path = inputs.fastq(256)
    against_a_loop(figures, ba.lines(path, group=4), work.longest, max, loop, 2.5, rounds=9)


def test_dicts(figures):
    def loop():
        with open(path, newline="", buffering=MIB) as file:
            return work.sum_named_amounts(csv.DictReader(file))

    path = inputs.table(quoted=True)
    against_a_loop(figures, ba.csv(path, dicts=True), work.sum_named_amounts, operator.add, loop, 3, rounds=2)


@pytest.mark.parametrize(
    ("make", "source"),
    [
        (inputs.jsonl, "ba.jsonl({!r})"),
        (inputs.stack_traces, f"ba.lines({{!r}}, start={TIMESTAMP!r})".replace("{4}", "{{4}}")),
        (inputs.fastq, "ba.lines({!r}, group=4)"),
        (functools.partial(inputs.table, True), "ba.csv({!r}, dicts=True, escape='~', comment='#')"),
    ],
    ids=["jsonl", "start", "group", "dialect"],
)
def test_ten_times_the_size(figures, make, source):
    jobs = {n: source.format(str(make(n))) + ".reduce(lambda batch: max(map(len, batch)) > 0, max)" for n in (40, 400)}
    seconds = race({n: functools.partial(eval, job, {"ba": ba}) for n, job in jobs.items()}, rounds=2)
    small, large = (resident_bytes("", job)[1] for job in jobs.values())
    figures.at_most("time", seconds[400] / seconds[40], 12)
    figures.at_most("peak memory", large / small, 1.2)
