import csv
import gzip
import io
import itertools
import operator
import os
import signal
import threading
import time

import psutil
import pytest

import blockalloc as ba

from chains import Serial, build, random_specs
from clusters import dask_cluster
from packings import read_saved
from support import die, first_time, log_call, numbered, total, wait_until

distributed = pytest.importorskip("distributed")

COUNT = 600_000
DATA = numbered(COUNT)
SUM = sum(range(COUNT))

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with dask_cluster(tmp_path_factory.mktemp("dask"), threads=2) as client:
        yield client


def test_record_by_record(make, client):
    paths = [make(DATA[:800_000] + b"x\n"), make(gzip.compress(b"y\n" + DATA[:80_000], 1), "packed")]
    source, rejects = ba.lines(paths).each(int).filter(lambda n: n % 2), []
    assert list(source.iter(client=client, on_error=rejects.append)) == [*range(1, 100_000, 2), *range(1, 10_000, 2)]
    assert [(bad.line, bad.data, type(bad.error)) for bad in rejects] == [
        (100_001, b"x\n", ValueError),
        (1, b"y\n", ValueError),
    ]
    with pytest.warns(ba.FormatWarning, match="skipped 2"):
        assert source.count(client=client, on_error="skip") == 55_000
    with pytest.raises(ValueError, match="`timeout` cannot be used with `client`"):
        source.count(client=client, timeout=1)


def test_reduce_and_map(make, client):
    source = ba.lines([make(DATA), make(gzip.compress(DATA, 1), "packed"), make(b"0\n", "tiny")])
    stats, progress = ba.ScanStats(), []
    assert (
        source.reduce(total, operator.add, client=client, stats=stats, progress=lambda *p: progress.append(p))
        == 2 * SUM
    )
    assert progress[-1] == (sum(worker.bytes for worker in stats.workers),) * 2
    assert b"".join(source.map(lambda batch: batch.data, client=client)) == 2 * DATA + b"0\n"
    assert sum(source.map(total, ordered=False, client=client, batch_bytes=100_000)) == 2 * SUM


def test_large_closure(make, client):
    table = bytes(2 << 20)
    assert ba.lines(make(DATA)).reduce(lambda batch: total(batch) + table[0], operator.add, client=client) == SUM


def test_csv_and_records(make, client):
    text = "a,b\n" + "1,2\n" * 600_000 + '3,"' + "4,5\n" * 600_000 + '"\n' + '6,"x\ny"\n7,5" disk\n' * 100_000
    limit = csv.field_size_limit(len(text))
    expected = list(csv.reader(io.StringIO(text)))[1:]
    csv.field_size_limit(limit)
    assert [row for rows in ba.csv(make(text.encode())).map(list, client=client) for row in rows] == expected
    assert (
        b"".join(ba.records(make(DATA + b"x"), "S3", offset=1).map(lambda b: b.data, client=client)) == DATA[1:] + b"x"
    )


def test_groups_dialects_warnings_and_pipes(make, client):
    assert b"".join(x[:8] for b in ba.lines(make(DATA), group=3).map(list, client=client) for x in b) == b"".join(
        DATA[at : at + 8] for at in range(0, len(DATA), 24)
    )
    path = make(b"a,b\n" + b'1,2\n# "x\n' * 500_000 + b'3,"4" x\n')
    with pytest.warns(ba.FormatWarning, match="closing quote") as caught:
        assert ba.csv(path, comment="# ").reduce(ba.Batch.count, operator.add, client=client) == 500_001
    assert len(caught) == 1
    with pytest.raises(ValueError, match="`client`"):
        ba.lines(io.BytesIO()).map(list, client=client)


def test_init_runs_once_in_each_thread(make, tmp_path, client):
    def init():
        log_call(tmp_path / "inits", f"{os.getpid()}-{threading.get_ident()} ")

    assert ba.lines(make(DATA)).reduce(total, operator.add, client=client, init=init) == SUM
    threads = (tmp_path / "inits").read_text().split()
    assert len(threads) == len(set(threads))


def test_exception_then_resume_locally(make, tmp_path, client):
    source, options = ba.lines(make(DATA + b"oops\n")), {"checkpoint": tmp_path / "state", "checkpoint_key": 1}
    with pytest.raises(ValueError, match=f"line {COUNT + 1} .*oops"):
        source.reduce(total, operator.add, client=client, **options)
    stats = ba.ScanStats()
    assert source.reduce(lambda b: total(x for x in b if x != b"oops\n"), operator.add, stats=stats, **options) == SUM
    assert sum(worker.bytes for worker in stats.workers) < len(DATA)


@pytest.mark.parametrize("change", [os.unlink, lambda path: path.write_bytes(DATA[::-1])])
def test_worker_that_sees_another_file(make, client, change):
    results = ba.lines(path := make(DATA)).map(total, client=client)
    change(path)
    with pytest.raises(ba.FileChangedError, match="every worker must see"):
        list(results)


def test_same_file_under_another_inode_number(make, client):
    results = ba.lines(path := make(DATA)).map(total, client=client)
    os.utime(twin := make(DATA, "twin"), ns=(0, path.stat().st_mtime_ns))
    twin.replace(path)
    assert sum(results) == SUM


def test_parquet(tmp_path, client):
    pytest.importorskip("pyarrow")
    rows = [{"n": number} for number in range(5000)]
    ba.items(rows).save(tmp_path / "{shard:02}.parquet", shard_bytes=10_000, client=client)
    assert list(ba.parquet(tmp_path).filter(bool).iter(client=client)) == rows


def test_long_tasks_return_in_parts(make, client):
    path = make(gzip.compress(DATA, 1) * 12)
    assert b"".join(ba.lines(path).map(lambda batch: batch.data, client=client)) == 12 * DATA
    stats, progress = ba.ScanStats(), []
    options = {
        "client": client,
        "stats": stats,
        "progress": lambda done, _: progress.append(done),
        "batch_bytes": 1 << 20,
    }
    assert ba.lines(path).reduce(lambda b: time.sleep(0.03) or b.count(), operator.add, **options) == 12 * COUNT
    assert sum(worker.claims for worker in stats.workers) > 1
    assert sum(worker.bytes for worker in stats.workers) == progress[-1] == path.stat().st_size


def test_leaving_the_loop_stops_running_tasks(make, tmp_path, client):
    def fn(batch):
        return batch.start > 600_000 and (log_call(tmp_path / "calls"), time.sleep(0.05))

    for _ in ba.lines(make(DATA)).map(fn, client=client, batch_bytes=1000):
        wait_until((tmp_path / "calls").exists)
        break
    time.sleep(0.5)
    calls = (tmp_path / "calls").read_text()
    time.sleep(0.5)
    assert (tmp_path / "calls").read_text() == calls


def test_refusals(make, client):
    source = ba.lines(make(DATA))
    for name, value in {"workers": 0, "threads": True, "steal": True, "sync": True, "retries": 1}.items():
        with pytest.raises(ValueError, match=name):
            source.reduce(total, max, client=client, **{name: value})


def test_worker_killed_mid_scan(make, tmp_path, client):
    def fn(batch):
        return die() if batch.start > 10**6 and first_time(tmp_path / "died") else total(batch)

    assert ba.lines(make(DATA)).reduce(fn, operator.add, client=client) == SUM
    assert (tmp_path / "died").exists()


def test_poison_record(make, client):
    with pytest.raises(ba.WorkerLostError, match="input, bytes 0-2"):
        ba.lines(make(b"a\n")).reduce(lambda batch: die(), max, client=client)


def test_batches_that_end_early(client, make):
    numbers = ba.lines(make(numbered(200))).each(int)
    assert numbers.each(lambda n: time.sleep(0.03 * (n < 6))).count(client=client) == 200
    assert sum(map(len, numbers.each(lambda n: b"x" * 100_000).iter(client=client))) == 200 * 100_000
    delivered = []
    with pytest.raises(ZeroDivisionError) as caught:
        delivered.extend(numbers.filter(lambda n: 1 / (n - 5)).iter(client=client))
    assert delivered == [0, 1, 2, 3, 4]
    assert "line 6" in caught.value.__notes__[-1]


def test_saving_counts_a_task_that_ran_twice_once(make, tmp_path, client):
    def fn(line):
        return die() if int(line) == 400_000 and first_time(tmp_path / "died") else {"n": int(line)}

    source = ba.lines(make(DATA + b"bad\n"))
    counts = source.each(fn).save(tmp_path / "o/{key}.csv.zst", by=lambda row: row["n"] % 2, on_error=id, client=client)
    assert [read_saved(path).split() for path in counts] == [
        [b"n", *(b"%d" % n for n in range(key, COUNT, 2))] for key in range(2)
    ]
    source.write(tmp_path / "out", lambda batch: batch.buffer, client=client)
    assert (tmp_path / "out").read_bytes() == DATA + b"bad\n"


def test_csv_without_quotes_is_read_twice(make, client):
    def bytes_read():
        return sum(client.run(lambda: psutil.Process().io_counters().read_chars).values())

    source = ba.csv(path := make(b"a,b,c\n" + b"1234,6789,12345\n" * (2 << 20)))
    client.wait_for_workers(2)
    ba.csv(make(b"a,b\n" * 600_000, "warm-up")).reduce(ba.Batch.count, operator.add, client=client)
    before = bytes_read()
    assert source.reduce(ba.Batch.count, operator.add, client=client) == 2 << 20
    assert bytes_read() - before < 2.1 * path.stat().st_size


@pytest.mark.parametrize("seed", range(6))
def test_random_chains(client, seed):
    specs, bad, stats = random_specs(seed), [], ba.ScanStats()
    serial, source = Serial(range(600), specs), build(ba.items(range(600)), specs)
    assert list(source.iter(client=client, on_error=bad.append, stats=stats)) == serial.records
    assert [(record.offset, record.step, str(record.error)) for record in bad] == serial.bad
    assert [list(row[:4]) for row in stats.steps] == serial.rows


def test_concurrency_is_bounded_across_the_cluster(client, tmp_path):
    def fn(number):
        log_call(tmp_path / "log", "+"), time.sleep(0.02), log_call(tmp_path / "log", "-")

    assert ba.items(range(60)).each(fn, concurrency=3).count(client=client) == 60
    assert 2 <= max(itertools.accumulate(1 if sign == "+" else -1 for sign in (tmp_path / "log").read_text())) <= 3


def test_a_record_that_gives_more_than_a_task_returns(client):
    source = ba.items([400, 2]).flat_map(lambda count: ((index, bytes(100_000)) for index in range(count)))
    assert [index for index, _ in source.iter(client=client)] == [*range(400), 0, 1]


def test_a_shard(make, client):
    source = ba.csv(make(b"a,b\n" + b'1,"2\n3"\n' * 400_000))
    assert sum(source.shard(index, 2).count(client=client) for index in range(2)) == 400_000


def test_a_worker_that_stops_answering_is_not_waited_for(make, client):
    pids = list(client.run(os.getpid).values())

    def progress(done, total):
        if done == total - 1:
            os.kill(pids[0], signal.SIGSTOP)

    try:
        assert ba.lines(make(b"1\n")).reduce(total, operator.add, client=client, progress=progress) == 1
        assert psutil.Process(pids[0]).status() == psutil.STATUS_STOPPED
    finally:
        os.kill(pids[0], signal.SIGCONT)


def test_a_cluster_that_starts_empty_grows_and_is_used(make, tmp_path):
    def fn(batch):
        time.sleep(len(batch.buffer) / 2e5)
        return {distributed.get_worker().address}

    with dask_cluster(tmp_path, workers=0, processes=False, protocol="tcp://") as client:
        client.cluster.adapt(maximum=8, interval="100ms", target_duration="1s")
        assert len(ba.lines(make(DATA)).reduce(fn, operator.or_, client=client)) == 8


def test_tasks_are_long_enough_to_fill_their_lists(client):
    lengths = list(ba.items(range(3000)).each_batch(lambda records: [len(records)] * len(records)).iter(client=client))
    assert sorted(lengths)[len(lengths) // 3] == 256
