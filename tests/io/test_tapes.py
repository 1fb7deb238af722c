import errno
import io
import os
import pickle
import random
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

import blockalloc as ba
from blockalloc.reference import tapes as oracle

PAYLOAD = 8176


@pytest.mark.parametrize("module", [ba, oracle])
def test_example_from_postgres(module):
    tapes = module.TapeSet()
    a, b, c = tapes.create(), tapes.create(), tapes.create()
    for _ in range(10):
        a.write(bytes(PAYLOAD))
        b.write(bytes(PAYLOAD))
    assert (a.blocks, b.blocks) == ([*range(8), 16, 17], [*range(8, 16), 32, 33])
    a.rewind()
    assert tapes.nblocks == 33
    c.write(bytes(10 * PAYLOAD))
    assert c.blocks == list(range(18, 28))


sizes = st.integers(0, 20) | st.builds(lambda n, d: max(0, n * PAYLOAD + d), st.integers(0, 45), st.integers(-1, 1))


@given(st.booleans(), st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3), sizes), max_size=30))
def test_matches_the_oracle(preallocate, script):
    expected_set, noise = oracle.TapeSet(preallocate=preallocate), random.Random(0)
    with ba.TapeSet(preallocate=preallocate) as tapes:
        pairs = [(tapes.create(), expected_set.create()) for _ in range(4)]
        for index, action, size in script:
            tape, expected = pairs[index]
            if tape.readable():
                assert tape.read(size) == expected.read(size)
            elif action:
                data = noise.randbytes(size)
                assert tape.write(data) == size
                expected.write(data)
            else:
                tape.rewind()
                expected.rewind()
            assert (tape.blocks, tapes.nblocks) == (expected.blocks, expected_set.nblocks)
        for tape, expected in pairs:
            if tape.writable():
                tape.rewind()
                expected.rewind()
            assert tape.read() == expected.read(10**8)


def test_adjacent_blocks_move_in_one_call():
    with (
        ba.TapeSet() as tapes,
        mock.patch.object(os, "pwritev", wraps=os.pwritev) as writes,
        mock.patch.object(os, "preadv", wraps=os.preadv) as reads,
    ):
        tape = tapes.create()
        tape.write(data := os.urandom(100 * PAYLOAD))
        tape.rewind()
        assert b"".join(iter(lambda: tape.read(1000), b"")) == data
        assert (writes.call_count, reads.call_count) == (2, 1)
        assert os.fstat(tapes._descriptor()).st_size == 8192 * tapes.nblocks


def test_is_a_binary_file(tmp_path):
    with ba.TapeSet(tmp_path) as tapes, tapes.create() as tape:
        pickle.dump(list(range(9000)), tape)
        tape.writelines(lines := [b"a\n", b"b" * 20_000 + b"\n", b"c"])
        tape.rewind()
        assert (pickle.load(tape), list(tape), tape.read(), tape.blocks) == (list(range(9000)), lines, b"", [])
        assert not os.listdir(tmp_path)


def test_full_disk_loses_nothing():
    with ba.TapeSet() as tapes:
        tape = tapes.create()
        tape.write(b"kept")
        with mock.patch.object(os, "pwritev", side_effect=OSError(errno.ENOSPC, "No space")):  # noqa: SIM117
            with pytest.raises(OSError, match=r"No space.*TMPDIR"):
                tape.rewind()
        tape.rewind()
        assert tape.read() == b"kept"


def test_misuse():
    with ba.TapeSet() as tapes:
        tape, closed = tapes.create(), tapes.create()
        tape.write(b"ab")
        with pytest.raises(io.UnsupportedOperation, match="rewind"):
            tape.read(1)
        tape.rewind()
        tape.read(1)
        for use in (tape.rewind, lambda: tape.write(b"x")):
            with pytest.raises(io.UnsupportedOperation, match="another"):
                use()
        closed.close()
        with pytest.raises(ValueError, match="closed"):
            closed.write(b"x")
    for use in (tape.read, tapes.create):
        with pytest.raises(ValueError, match="closed"):
            use()
