"""Saving to an S3 server, which shares the machine's cores with the scan."""

import sys
import time

import pytest

import blockalloc as ba

import inputs
from harness import WORKERS, race, usage_of
from servers import StoreProxy


@pytest.mark.parametrize("name", ["one.jsonl", "{shard}.jsonl"], ids=["object", "shards"])
def test_saving_4_gb_to_s3(figures, s3, name):
    fs, options = s3

    def save(copies):
        shards = ", shard_bytes=100 << 20" * ("{" in name)
        source = f"ba.lines([{str(inputs.documents(400))!r}] * {copies}, storage_options={options})"
        job = f"import blockalloc as ba; {source}.save('s3://data/out/{name}', workers={WORKERS}{shards})"
        usage = usage_of([sys.executable, "-c", job])
        assert fs.du("data/out") == copies * inputs.documents(400).stat().st_size
        fs.rm("data/out", recursive=True)
        return usage

    tenth, whole = save(1), save(10)
    figures.at_most("MB of memory", whole.peak_bytes / 1e6, 500)
    figures.at_most("MB written to disk", whole.written_bytes / 1e6, 500)
    figures.at_most("memory / that for a tenth", whole.peak_bytes / tenth.peak_bytes, 1.2)


def test_saving_through_a_slow_link(figures, s3):
    size, scan_seconds = (path := inputs.documents(400)).stat().st_size, 20

    def slowly(batch):
        time.sleep(len(batch.buffer) * WORKERS * scan_seconds / size)
        return batch.data

    def save(target, **options):
        ba.lines(path).write(target, slowly, workers=WORKERS, **options)

    with StoreProxy(s3[1], bytes_per_second=size / scan_seconds) as proxy:
        contenders = {"the scan alone": lambda: save(inputs.FOLDER / "slow.jsonl")}
        contenders["blockalloc"] = lambda: save("s3://data/slow.jsonl", storage_options=proxy.options)
        seconds = race(contenders, rounds=1, warm_up=False)
    longer = max(scan_seconds, seconds["the scan alone"])
    figures.at_most("time / the longer of the scan and the link", seconds["blockalloc"] / longer, 1.25)
    figures.seconds(seconds)
