"""Tar and zip as they are really written, and as they are damaged: all the members, or an error."""

import contextlib
import io
import os
import struct
import tarfile
import zipfile
import zlib

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import blockalloc as ba

from archives import BY_PYTHON, pack, tarred, zipped

MEMBERS = {"a": b"1" * 600, "d/" + "b" * 120: b"", "c": b"3" * 512}
NAMES = st.lists(st.text("abé 中", min_size=1, max_size=70), min_size=1, max_size=4).map("/".join)


def read(source):
    return [
        (file.path.rpartition(".tar/" if ".tar/" in file.path else ".zip/")[2], file.data) for file in source.head(99)
    ]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


def read_bytes(folder, name, data):
    (folder / name).write_bytes(data)
    return ba.files(folder / name).head(99)


@given(st.lists(st.tuples(NAMES, st.binary(max_size=1100))), st.sampled_from([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT]))
def test_any_tar(folder, members, format):
    found = read_bytes(folder, "a.tar", tarred(members, format=format))
    assert found == [ba.File(f"{folder}/a.tar/{name}", data) for name, data in members]


@pytest.mark.parametrize("name", ["a.tar", "a.zip", "a.tar.gz"])
def test_truncation_is_never_fewer_members(folder, name):
    whole = BY_PYTHON[name](MEMBERS)
    for length in {*range(0, len(whole), 128 if name == "a.tar" else 5), len(whole) - 1}:
        with contextlib.suppress(ba.FormatError):
            assert len(read_bytes(folder, name, whole[:length])) == 3
            assert name == "a.tar" and length >= 9 * 512, length


@pytest.mark.parametrize("name", ["a.tar", "a.zip", "lzma.zip", "bzip2.zip"])
@given(st.data())
def test_damage_is_never_fewer_members(folder, name, data):
    damaged = bytearray(BY_PYTHON[name](MEMBERS))
    at = data.draw(st.integers(0, min(len(damaged), 5000) - 1))
    damaged[at : at + 4] = data.draw(st.binary(min_size=4, max_size=4))[: len(damaged) - at]
    with contextlib.suppress(zipfile.BadZipFile, ValueError, NotImplementedError):  # no checksum covers these
        infos = zipfile.ZipFile(io.BytesIO(damaged)).infolist() if name != "a.tar" else []
        assume(all(info.filename in MEMBERS and not info.external_attr >> 28 for info in infos))
    with contextlib.suppress(ba.FormatError):
        found = [file.data for file in read_bytes(folder, name, damaged)]
        assert list(map(len, found)) == [600, 0, 512] if name == "a.tar" else found == list(MEMBERS.values())


@given(st.sampled_from(b"0127xgLKSM"), st.binary(max_size=12), st.binary(max_size=80))
def test_any_header_with_a_right_checksum(folder, kind, size, body):
    header = bytearray(tarfile.TarInfo("a").tobuf())
    header[124:136], header[148:157] = (size or b"%o" % len(body)).ljust(12, b"\0"), b" " * 8 + bytes([kind])
    header[148:155] = b"%06o\0" % sum(header)
    with contextlib.suppress(ba.FormatError):
        assert len(read_bytes(folder, "a.tar", header + body.ljust(512, b"\0") + tarred({"b": b"1"}))) <= 2


def test_zeros_in_a_tar(make):
    whole = tarred(MEMBERS)
    assert read(ba.files(make(whole + whole, "a.tar"))) == [*MEMBERS.items()] * 2
    for damaged in (whole[:1536] + bytes(1536) + whole[3072:], whole[:1536] + bytes(3 << 20)):
        with pytest.raises(ba.FormatError, match="damaged tar archive: at byte 1536"):
            read(ba.files(make(damaged, "a.tar")))


@pytest.mark.parametrize(
    "command", ["tar -Scf", "tar --format=posix -Sczf", "tar --sparse-version=0.1 --posix -Scf", "bsdtar -cf"]
)
def test_links_and_sparse_files(make, tmp_path, command):
    tree = make(b"a\n", "tree/a").parent
    with open(tree / "sparse", "wb") as file:
        for offset in range(1, 30):
            file.seek(offset << 16)
            file.write(b"%d\n" % offset)
    os.link(tree / "a", tree / "hard"), os.link(tree / "sparse", tree / "twin"), os.symlink("a", tree / "soft")
    os.mkfifo(tree / "fifo"), os.mkdir(tree / "folder")
    path = pack(command, tmp_path / "a.tar", tree, ["a", "soft", "sparse", "fifo", "folder", "hard", "twin"])
    expected = [(name, (tree / name).read_bytes()) for name in ["a", "sparse", "hard", "twin"]]
    assert read(ba.files(path)) == expected
    assert [file.data for file in ba.files(io.BytesIO(path.read_bytes())).head()] == [data for _, data in expected]
    assert ba.lines(f"{path}/hard").head() == [b"a\n"]


def test_a_name_is_only_text(make, tmp_path):
    members = [("../up", b"1"), ("/etc/x", b"2"), ("same", b"3"), ("same", b"4"), ("\x1b[2J", b"5")]
    with pytest.warns(UserWarning, match="Duplicate"):
        paths = make(zipped(members), "in/a.zip"), make(tarred(members), "in/a.tar")
    for path in paths:
        assert read(ba.files(path)) == [(name.lstrip("/"), data) for name, data in members]
    assert os.listdir(tmp_path) == ["in"]


@pytest.mark.parametrize(("stored", "name"), [("é1".encode(), "é1"), ("éé1".encode("cp437"), "éé1"), (b"a\\b", "a/b")])
def test_zip_names_that_are_not_marked_as_utf8(make, stored, name):
    info = zipfile.ZipInfo("xyz")
    info.create_system = 0
    assert read(ba.files(make(zipped([(info, b"1")]).replace(b"xyz", stored), "a.zip"))) == [(name, b"1")]


def with_field(data, offset, code, value):
    """A zip whose first entry in the directory has another value there."""
    struct.pack_into(code, patched := bytearray(data), data.index(b"PK\1\2") + offset, value)
    return patched


@pytest.mark.parametrize(
    ("offset", "code", "value", "message"),
    [
        (8, "<H", 1, "password"),
        (10, "<H", 98, "method 98"),
        (16, "<I", 1, "CRC"),
        (24, "<I", 10, "longer than the 10 bytes"),
        (24, "<I", 2**31, "record limit"),
    ],
)
def test_zip_refusals(make, offset, code, value, message):
    with pytest.raises(ba.FormatError, match=rf"a\.zip/big .*{message}"):
        ba.files(make(with_field(zipped({"big": bytes(3 << 20)}), offset, code, value), "a.zip")).count()


def test_deflate64(make):
    deflater, data = pytest.importorskip("inflate64").Deflater(), b"".join(b"%d\n" % (n % 9999) for n in range(200_000))
    packed = zipped({"a": deflater.deflate(data) + deflater.flush()}, zipfile.ZIP_STORED)
    for field in (10, "<H", 9), (16, "<I", zlib.crc32(data)), (24, "<I", len(data)):
        packed = with_field(packed, *field)
    assert read(ba.files(make(packed, "a.zip"))) == [("a", data)]
