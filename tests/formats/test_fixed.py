import gzip
import io
import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import blockalloc as ba

from cuts import scan, tiny_blocks, ways_to_cut

POINT = np.dtype([("id", ">u2"), ("xy", "<f4", 2), ("tag", "S3")])


def saved(array, **options):
    out = io.BytesIO()
    np.lib.format.write_array(out, array, **options)
    return out.getvalue()


@given(data=st.binary(max_size=80), size=st.integers(1, 20), cut=ways_to_cut)
def test_blocks(tmp_path_factory, data, size, cut):
    path = tmp_path_factory.mktemp("blocks") / "input"
    path.write_bytes(data)
    assert scan(ba.blocks(path, size), **cut) == [data[at : at + size] for at in range(0, len(data), size)]


@given(count=st.integers(0, 30), offset=st.integers(0, 20), cut=ways_to_cut)
def test_records(tmp_path_factory, count, offset, cut):
    path = tmp_path_factory.mktemp("records") / "input"
    path.write_bytes(bytes(offset) + np.arange(count, dtype=">u4").tobytes())
    assert scan(ba.records(path, ">u4", offset=offset), **cut) == list(range(count))


@pytest.mark.filterwarnings("ignore:Stored array in format")
@pytest.mark.parametrize("batch_bytes", [1, 50, None])
@pytest.mark.parametrize(
    "array",
    [
        np.array([(n, (n, -n), b"abc") for n in range(40)], POINT),
        np.arange(60.0).reshape(5, 4, 3),
        np.arange(9).astype("M8[s]"),
        np.zeros(3, [("größe表", "u1")]),
        np.asfortranarray(np.arange(7).reshape(7, 1)),
    ],
    ids=range(5),
)
def test_npy(make, array, batch_bytes):
    with tiny_blocks(1):
        pieces = list(ba.npy(make(saved(array))).map(lambda batch: batch.array, batch_bytes=batch_bytes))
    joined = np.concatenate(pieces, dtype=array.dtype)
    assert joined.shape == array.shape
    assert joined.tobytes() == array.tobytes()


def test_array_is_a_read_only_view(make):
    def check(batch):
        return np.shares_memory(batch.array, np.frombuffer(batch.buffer, "u1")) and not batch.array.flags.writeable

    assert ba.records(make(bytes(13 * 10)), POINT).reduce(check, operator.and_)


def test_fields_out_of_order(make):
    dtype = np.zeros(1, "u1,u1")[["f1", "f0"]].dtype
    assert ba.records(make(b"\1\2"), dtype).reduce(lambda batch: batch.array.tolist(), max) == [(2, 1)]


def test_no_rows_gives_an_empty_array_of_the_right_shape(make):
    assert ba.npy(make(saved(np.zeros((0, 3))))).reduce(lambda batch: batch.array.shape, max) == (0, 3)


@pytest.mark.parametrize(
    ("data", "source", "words"),
    [
        (bytes(9), lambda path: ba.records(path, "<u4"), "9 bytes.*4 bytes"),
        (bytes(4), lambda path: ba.records(path, "<u4", offset=8), "offset 8"),
        (bytes(8), lambda path: ba.records(path, object), "objects"),
        (gzip.compress(bytes(8)), lambda path: ba.records(path, "u1"), "gzip"),
        (saved(np.zeros(4)), lambda path: ba.records(path, "f8"), r"npy\(\)"),
        (saved(np.zeros(4))[:-1], ba.npy, "159 bytes.*160"),
        (saved(np.zeros(4))[:30], ba.npy, "damaged"),
        (saved(np.array([None])), ba.npy, "objects"),
        (saved(np.zeros((2, 3), order="F")), ba.npy, "Fortran"),
        (b"PK\x03\x04", ba.npy, "npz"),
    ],
    ids=range(10),
)
def test_refused_before_any_work(make, data, source, words):
    with pytest.raises(ba.FormatError, match=words):
        source(make(data, "input.gz")).map(pytest.fail)


@pytest.mark.parametrize("name", ["size (5L)", "it's (5L, 2L)", "'\\\"(5L)"])
@pytest.mark.parametrize("shape", [b"(2,), } ", b"(2L,), }"])
def test_a_field_name_is_not_a_python_2_number(make, name, shape):
    data = saved(np.zeros(2, [(name, "u1")])).replace(b"(2,), } ", shape)
    assert shape in data
    assert next(ba.npy(make(data)).map(lambda batch: batch.array.dtype.names, workers=0)) == (name,)
