"""sort, shuffle, unique, group_by and aggregate, as whole processes, with their peak private memory."""

import ast
import functools

import numpy as np
import pytest

import blockalloc as ba

import exchange_peers as peers
import inputs
import release
from harness import WORKERS, race
from programs import ROUNDS, SCRATCH, run_all

MEMORY = 256 << 20
OPTIONS = f"workers={WORKERS}, memory={MEMORY}, spill='work'"


def ours(path, chain, name="o.jsonl", options=OPTIONS):
    return f"import blockalloc as ba; ba.jsonl({str(path)!r}){chain}.save('out/{name}', {options})"


def column(paths, field):
    values = ba.jsonl(paths, columns=[field]).map(lambda batch: np.array([row[field] for row in batch], float))
    return np.concatenate(list(values))


def checker(field, expected, in_order=True):
    def check(name):
        if name != "plain scan":
            found = column(SCRATCH / "out", field)
            assert np.array_equal(found, expected) if in_order else np.array_equal(np.sort(found), np.sort(expected))

    return check


def report_memory(figures, results):
    above = results.peaks["blockalloc"] - results.peaks["plain scan"]
    figures.at_most("memory above a plain scan's / `memory`", above / MEMORY, 1.25)


def test_unique_documents(figures):
    shards, firsts = inputs.corpus_shards(), {}
    pattern, name = inputs.FOLDER / "corpus-shard-*.jsonl.zst", "o.jsonl.zst"
    for number, digest in enumerate(ba.jsonl(shards).each(lambda doc: hash(doc["text"]))):
        firsts.setdefault(digest, number)
    docs = f"read_ndjson('{pattern}')"
    semi_join = f"FROM {docs} WHERE id IN (SELECT min(id) FROM {docs} GROUP BY md5_number(text))"
    programs = {
        "blockalloc": ours(pattern, ".unique(lambda doc: doc['text'])", name),
        "plain scan": ours(pattern, ".filter(bool)", name),
        "DuckDB, by digest": peers.duckdb(semi_join, name, keeps_order=False),
        "DuckDB, DISTINCT ON": peers.duckdb(f"SELECT DISTINCT ON (text) * FROM {docs} ORDER BY id", name),
        "Polars": peers.polars(
            str(pattern), "unique('text', keep='first')", name, "compression='zstd', compression_level=3"
        ),
        "datatrove": peers.datatrove_unique(pattern, len(shards)),
    }

    def check(name):
        if name == "datatrove":  # it keeps any one of the copies
            assert ba.lines(SCRATCH / "out").count() == len(firsts)
        else:
            checker("id", list(firsts.values()), name == "blockalloc")(name)

    results = run_all(figures, programs, check)
    figures.at_most("time / DuckDB's", results.against("DuckDB"), 1)
    figures.at_most("time / Polars'", results.against("Polars"), 1)
    figures.at_least("speed / datatrove's", 1 / results.against("datatrove"), 4)
    report_memory(figures, results)


@pytest.mark.parametrize(("operation", "limited", "unlimited"), [("shuffle", 0.6, 1.25), ("sort", 0.8, 1.6)])
def test_reorder_documents(figures, operation, limited, unlimited):
    path, sorts = inputs.corpus(), operation == "sort"
    query = f"FROM read_ndjson('{path}') ORDER BY {'score' if sorts else 'random()'}"
    chain = ".sort(lambda doc: doc['score'])" if sorts else ".shuffle()"
    programs = {
        "blockalloc": ours(path, chain),
        "with a checkpoint": ours(path, chain, options=OPTIONS + ", checkpoint='job'"),
        "plain scan": ours(path, ".filter(bool)"),
        "DuckDB in 800 MB": peers.duckdb(query, limit="800MB", keeps_order=False),
        "unlimited DuckDB": peers.duckdb(query),
    }
    programs |= {"Polars": peers.polars(str(path), "sort('score')")} if sorts else {}
    programs |= {} if sorts else {"datasets": peers.datasets_shuffle(path)}
    field = "score" if sorts else "id"
    results = run_all(figures, programs, checker(field, np.sort(column(path, field)), sorts))
    figures.at_most("time / DuckDB's in 800 MB", results.against("DuckDB in"), limited)
    figures.at_most("time / unlimited DuckDB's", results.against("unlimited"), unlimited)
    if not sorts:
        figures.at_least("speed / datasets'", 1 / results.against("datasets"), 8)
    figures.at_most("time with a checkpoint / without", 1 / results.against("with a"), 1.1)
    report_memory(figures, results)


@pytest.mark.parametrize(("operation", "target"), [("shuffle", 1.5), ("sort", 2)])
def test_reorder_events(figures, operation, target):
    path, sorts = inputs.visits(), operation == "sort"
    chain = ".sort(lambda event: event['ts'])" if sorts else ".shuffle()"
    programs = {
        "blockalloc": ours(path, chain),
        "with a checkpoint": ours(path, chain, options=OPTIONS + ", checkpoint='job'"),
        "plain scan": ours(path, ".filter(bool)"),
        "DuckDB": peers.duckdb(f"FROM read_ndjson('{path}') ORDER BY {'ts' if sorts else 'random()'}"),
    }
    if sorts:
        programs |= {"GNU sort": peers.gnu_sort(path, MEMORY), "Polars": peers.polars(str(path), "sort('ts')")}
    results = run_all(figures, programs, checker("ts", np.sort(column(path, "ts")), sorts))
    figures.at_most("time / DuckDB's", results.against("DuckDB"), target)
    if sorts:
        figures.at_most("time / GNU sort's", results.against("GNU"), 1)
    figures.at_most("time with a checkpoint / without", 1 / results.against("with a"), 1.1)
    report_memory(figures, results)


def test_each_users_events(figures):
    """Each list is reduced to its length: by the workers after group_by, and by the caller after aggregate."""
    path = inputs.visits()
    source = f"import blockalloc as ba, operator; events = ba.jsonl({str(path)!r}); "
    groups = f"events.group_by(lambda event: event['user']).each(lambda group: len(group[1])).iter({OPTIONS})"
    pairs = "lambda batch: ((event['user'], [event]) for event in batch)"
    lists = f"events.aggregate({pairs}, operator.iadd, memory={MEMORY}, workers={WORKERS})"
    aggregated = f"{source}assert sum(len(some) for _, some in {lists}) == 5_000_000"
    programs = {
        "blockalloc": f"{source}assert sum({groups}) == 5_000_000",
        "plain scan": ours(path, ".filter(bool)"),
        "release's aggregate": aggregated,
    }
    results = run_all(figures, programs, environments={"release's aggregate": release.environments()["release"]})
    figures.at_least("speed of group_by / the release's aggregate", 1 / results.against("release"), 3)
    report_memory(figures, results)


@pytest.mark.parametrize(
    ("value", "combine"), [("1", "operator.add"), ("[event]", "operator.iadd")], ids=["sum", "list"]
)
def test_aggregate_against_the_release(figures, value, combine):
    """Before its first result, the caller's CPU is what spilling costs it. After that it is unpickling the results."""
    pairs = f"lambda batch: ((event['user'], {value}) for event in batch)"
    totals = f"ba.jsonl({str(inputs.visits())!r}).aggregate({pairs}, {combine}, memory={MEMORY}, workers={WORKERS})"
    spent = {"release": [], "checkout": []}

    def timed(name, run):
        count, *seconds = ast.literal_eval(run())
        spent[name].append(seconds)
        return count

    with release.both_running() as both:
        runs = both(f"work.count_with_cpu({totals})")
        seconds = race({name: functools.partial(timed, name, runs[name]) for name in runs}, ROUNDS, warm_up=False)
    figures.at_most("time / the release's", seconds["checkout"] / seconds["release"], 1)
    figures.seconds(seconds)
    for index, what in enumerate(["until the first result", "in all"]):
        least = {name: min(each[index] for each in rounds) for name, rounds in spent.items()}
        figures.at_most(f"the caller's CPU {what} / the release's", least["checkout"] / least["release"], 0.25)
        figures.seconds(least)


@pytest.mark.parametrize(
    "chain", [".sort(lambda event: event['ts'])", ".shuffle()", ".unique(lambda event: event['ts'])"]
)
def test_ten_times_the_input(figures, chain):
    programs = {"blockalloc": ours(inputs.visits(50_000_000), chain), "a tenth": ours(inputs.visits(), chain)}
    results = run_all(figures, programs, rounds=1)
    figures.at_most("time", results.against("a tenth"), 12)
    figures.at_most("memory", results.peaks["blockalloc"] / results.peaks["a tenth"], 1.2)


def test_a_thousand_records(figures):
    chains = {"plain scan": ".filter(bool)", "shuffle": ".shuffle()"}
    chains |= {method: f".{method}(lambda event: event['ts'])" for method in ("sort", "unique", "group_by")}
    programs = {name: ours(inputs.visits(1000), chain) for name, chain in chains.items()}
    seconds = run_all(figures, programs, rounds=9).seconds
    figures.at_most("seconds more than a plain scan", max(seconds.values()) - seconds["plain scan"], 0.1)
