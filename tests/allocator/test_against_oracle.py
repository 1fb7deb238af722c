"""The compiled allocator and the oracle, call by call."""

import pickle
from array import array

import pytest
from hypothesis import given
from hypothesis import strategies as st

import blockalloc as ba
from blockalloc import reference

sizes = st.integers(1, 70) | st.sampled_from([1000, 2**32 - 2])
schedules = st.one_of(
    st.just(ba.Schedule.postgres()),
    st.builds(ba.Schedule.fixed, sizes),
    st.builds(ba.Schedule.ramp, sizes),
    st.builds(ba.Schedule.guided, sizes, sizes),
    st.builds(ba.Schedule.static, sizes),
)
steps = st.tuples(st.integers(0, 4), st.sampled_from(["nextpage", "next", "next_chunk", "fill"]), st.integers(0, 40))


def ask(worker, way, amount):
    if way == "next_chunk":
        return list(worker.next_chunk(amount or None) or ())
    if way == "fill":
        out = array("IQq"[amount % 3], [0] * (amount + 1))
        return list(out[: worker.fill(out)])
    block = worker.nextpage() if way == "nextpage" else next(worker, None)
    return [] if block is None else [block]


@given(
    nblocks=st.integers(0, 300) | st.integers(4000, 12000),
    start=st.none() | st.integers(0, 20) | st.integers(0, 700),
    schedule=schedules,
    steal=st.booleans(),
    script=st.lists(steps, min_size=1, max_size=12),
    passes=st.integers(1, 2),
)
def test_same_answers(nblocks, start, schedule, steal, script, passes):
    tables, scans = [], []
    for module in (ba, reference):
        tables.append(module.SyncScanTable())
        tables[-1].report_location(7, 16 * (start or 0))
        sync = {} if start is None else {"sync": tables[-1], "key": 7}
        scans.append(module.ParallelScan(nblocks, schedule=schedule, steal=steal, **sync))
    for _ in range(passes):
        pairs, over, seen = {}, set(), []
        while not pairs or len(over) < len(pairs):
            for index, way, amount in script:
                if index not in pairs:
                    pairs[index] = [scan.worker() for scan in scans]
                compiled, oracle = pairs[index]
                blocks = ask(compiled, way, amount)
                assert blocks == ask(oracle, way, amount)
                assert compiled.chunk_size == oracle.chunk_size
                assert tables[0].get_location(7, nblocks) == tables[1].get_location(7, nblocks)
                seen += blocks
                if not blocks:
                    over.add(index)
        assert sorted(seen) == list(range(nblocks))
        assert scans[0].startblock == scans[1].startblock
        for scan in scans:
            scan.reinitialize()


@pytest.mark.parametrize("module", [ba, reference])
class TestSchedules:
    @staticmethod
    def sizes(module, nblocks, schedule):
        return [len(run) for run in iter(module.ParallelScan(nblocks, schedule=schedule).worker().next_chunk, None)]

    def test_fixed(self, module):
        assert self.sizes(module, 10, ba.Schedule.fixed(4)) == [4, 4, 2]

    def test_static(self, module):
        assert self.sizes(module, 10, ba.Schedule.static(3)) == [4, 4, 2]

    def test_guided(self, module):
        assert self.sizes(module, 40, ba.Schedule.guided(2, 12)) == [12, 12, 8, 4, 2, 1, 1]

    def test_ramp(self, module):
        sizes = self.sizes(module, 20_000, ba.Schedule.ramp(24))
        assert sizes[:7] == [1, 2, 4, 8, 16, 24, 24]
        assert sizes[5:] == sorted(sizes[5:], reverse=True)
        assert sizes[-1] == 1

    def test_ramp_wider_than_the_relation_still_ends_small(self, module):
        assert self.sizes(module, 1000, ba.Schedule.ramp(2**31))[-1] == 1

    def test_thief_takes_the_back_half_of_the_fullest(self, module):
        scan = module.ParallelScan(20, schedule=ba.Schedule.fixed(10), steal=True)
        first, second, thief = scan.worker(), scan.worker(), scan.worker()
        assert (first.next_chunk(6), second.next_chunk(1)) == (range(6), range(10, 11))
        assert thief.next_chunk() == range(15, 20)
        assert sorted(thief) == [6, 7, 8, 9, 11, 12, 13, 14]
        assert first.nextpage() is second.nextpage() is None

    def test_workers_beyond_the_slots_work_but_keep_their_chunk(self, module):
        scan = module.ParallelScan(10, schedule=ba.Schedule.fixed(10), steal=True)
        workers = [scan.worker() for _ in range(1025)]
        assert workers[1024].nextpage() == 0
        assert workers[0].nextpage() is None
        assert list(workers[1024]) == list(range(1, 10))

    def test_old_workers_stay_over(self, module):
        scan = module.ParallelScan(10, schedule=ba.Schedule.fixed(4))
        half_used, unused = scan.worker(), scan.worker()
        half_used.nextpage()
        scan.reinitialize()
        assert half_used.nextpage() is unused.nextpage() is None
        assert list(scan.worker()) == list(range(10))


def test_largest_relation_wraps_without_overflow():
    nblocks, table = 2**32 - 2, ba.SyncScanTable()
    table.report_location("big", 2**32 - 16)
    scan = ba.ParallelScan(nblocks, schedule=ba.Schedule.fixed(nblocks), steal=True, sync=table, key="big")
    assert list(iter(scan.worker().next_chunk, None)) == [range(2**32 - 16, nblocks), range(2**32 - 16)]


@given(
    nblocks=st.integers(1, 300) | st.integers(4000, 12000),
    shares=st.tuples(*[st.none() | st.floats(0, 1)] * 2),
    schedule=schedules,
    steal=st.booleans(),
    script=st.lists(steps, min_size=1, max_size=8),
)
def test_same_answers_for_a_range(nblocks, shares, schedule, steal, script):
    start, count = (
        None if share is None else int(share * n) for share, n in zip(shares, (nblocks - 1, nblocks), strict=True)
    )
    original, oracle = (
        module.ParallelScan(nblocks, start, count, schedule=schedule, steal=steal) for module in (ba, reference)
    )
    scan = pickle.loads(pickle.dumps(original))
    assert scan.startblock == oracle.startblock == start
    pairs, over, seen = (
        {index: (scan.worker(), oracle.worker()) for index in sorted({step[0] for step in script})},
        set(),
        [],
    )
    while len(over) < len(pairs):
        for index, way, amount in script:
            seen += (blocks := ask(pairs[index][0], way, amount))
            assert (blocks, pairs[index][0].chunk_size) == (
                ask(pairs[index][1], way, amount),
                pairs[index][1].chunk_size,
            )
            over |= set() if blocks else {index}
    assert sorted(seen) == sorted(((start or 0) + n) % nblocks for n in range(nblocks if count is None else count))


def test_a_range_sizes_its_chunks_by_its_count_and_serves_the_handle():
    with ba.ParallelScan(1_000_000, 500_000, 100_000) as scan:
        worker = scan.worker()
        assert (worker.chunk_size, worker.ctypes.nextpage(worker.ctypes.state)) == (64, 500_000)


@pytest.mark.parametrize("arguments", [{"startblock": 10}, {"numblocks": 11}, {"numblocks": 1, "sync": True, "key": 1}])
def test_ranges_that_are_refused(arguments):
    with pytest.raises(ValueError, match=r"between|sync"):
        ba.ParallelScan(10, **arguments)
