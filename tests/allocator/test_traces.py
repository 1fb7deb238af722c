"""Both implementations against what real PostgreSQL servers did."""

import hashlib
import itertools
import json
import sys
from array import array

import pytest

import blockalloc as ba
from blockalloc import reference

from support import DATA

SCANS = [json.loads(line) for line in (DATA / "scan-traces.jsonl").read_text().splitlines()]
TABLES = [json.loads(line) for line in (DATA / "syncscan-traces.jsonl").read_text().splitlines()]
SCAN_CASES = [
    pytest.param(module, trace, id=f"{module.__name__}-{number}")
    for module in (ba, reference)
    for number, trace in enumerate(SCANS)
    if module is ba or trace["nblocks"] <= 1_100_000
]


def little_endian(blocks):
    if sys.byteorder == "big":
        blocks.byteswap()
    return blocks


@pytest.mark.parametrize(("module", "trace"), SCAN_CASES)
def test_scan(module, trace):
    nblocks, table = trace["nblocks"], module.SyncScanTable()
    table.report_location("relation", trace["startblock"])
    scan = module.ParallelScan(nblocks, **({"sync": table, "key": "relation"} if trace["syncscan"] else {}))
    workers = [scan.worker() for _ in range(trace["workers"])]
    assert {worker.chunk_size for worker in workers} == {trace["chunk_size"]}

    received = [array("Q") for _ in workers]
    active = set(range(len(workers)))
    for index, calls in itertools.cycle(trace["schedule"]):
        if index in active:
            blocks = list(itertools.islice(workers[index], calls))
            received[index].extend(blocks)
            if len(blocks) < calls:
                active.remove(index)
        if not active:
            break

    assert [len(blocks) for blocks in received] == trace["counts"]
    assert [hashlib.sha256(little_endian(blocks)).hexdigest() for blocks in received] == trace["sha256"]
    if trace["syncscan"]:
        assert table.get_location("relation", nblocks) == trace["sync_location_after"]


@pytest.mark.parametrize("module", [ba, reference])
@pytest.mark.parametrize("trace", TABLES, ids=lambda trace: trace["name"])
def test_sync_table(module, trace):
    table = module.SyncScanTable()
    for op in trace["ops"]:
        if op["op"] == "get":
            assert table.get_location(op["rel"], op["nblocks"]) == op["value"]
        else:
            table.report_location(op["rel"], op["block"])


@pytest.mark.parametrize(("nblocks", "claims"), [(4096, 2111), (442478, 2237), (13107200, 2419)])
def test_number_of_claims(nblocks, claims):
    assert len(list(iter(ba.ParallelScan(nblocks).worker().next_chunk, None))) == claims


def test_plan_workers():
    expected = {0: 0, 1023: 0, 1024: 1, 3071: 1, 3072: 2, 9216: 3, 82944: 5, 442478: 6, 13107200: 9, 2**32 - 2: 14}
    assert {nblocks: ba.plan_workers(nblocks) for nblocks in expected} == expected
