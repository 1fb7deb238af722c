"""Each codec in each of the shapes that its writers give it."""

import bz2
import gzip
import lzma
import os
import random
import subprocess
import sys
import zlib

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


def cut(data, size):
    return [data[at : at + size] for at in range(0, len(data), size)]


def bgzf_member(data):
    body = zlib.compress(data, 1, wbits=-15)
    header = b"\x1f\x8b\x08\x04\0\0\0\0\0\xff\x06\0BC\x02\0" + (len(body) + 25).to_bytes(2, "little")
    return header + body + zlib.crc32(data).to_bytes(4, "little") + len(data).to_bytes(4, "little")


def zstd_frame(data, sized=True):
    options = {zstd.CompressionParameter.checksum_flag: 1, zstd.CompressionParameter.content_size_flag: sized}
    return zstd.compress(data, options=options)


def xz(data, *flags):
    return subprocess.run(["xz", "-0", *flags], input=data, capture_output=True, check=True).stdout


def pzstd(data):
    """Frames that do not state their decoded size, each after a skippable one."""
    frames = (zstd_frame(piece, sized=False) for piece in cut(data, 1_300_001))
    return b"".join(b"P*M\x18\4\0\0\0" + len(frame).to_bytes(4, "little") + frame for frame in frames)


MEMBERS = {
    "gzip members": lambda data: [gzip.compress(piece, 1) for piece in cut(data, 300_001)],
    "BGZF": lambda data: [*map(bgzf_member, cut(data, 65280)), bgzf_member(b"")],
    "zstd frames": lambda data: [zstd_frame(piece) for piece in cut(data, 300_001)],
    "bz2 streams": lambda data: [bz2.compress(piece, 1) for piece in cut(data, 300_001)],
    "xz streams": lambda data: [lzma.compress(piece, preset=0) for piece in cut(data, 300_001)],
}
WITH_SEEK_POINTS = {
    name: lambda data, members=members: b"".join(members(data)) for name, members in MEMBERS.items()
} | {
    "pzstd": pzstd,
    "bz2": lambda data: bz2.compress(data, 1),
    "xz blocks": lambda data: xz(data, "--block-size=300001"),
}
PACKINGS = WITH_SEEK_POINTS | {
    "gzip": lambda data: gzip.compress(data, 1),
    "zstd": zstd_frame,
    "xz": xz,
    "UTF-16": lambda data: data.decode().encode("utf-16"),
}


def noisy_lines(count):
    """Numbered lines of 40 bytes, which compress only to about half."""
    choose = random.Random(1)
    return b"".join(b"%06d %s\n" % (number, choose.randbytes(16).hex().encode()) for number in range(count))


def unpack(codec, data):
    assert data, "an empty file is not valid"
    return {"gzip": gzip, "zstd": zstd, "bz2": bz2, "xz": lzma}[codec].decompress(data)


def read_saved(path):
    codec = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2", ".xz": "xz"}.get(os.path.splitext(path)[1])
    with open(path, "rb") as file:
        return unpack(codec, file.read()) if codec else file.read()
