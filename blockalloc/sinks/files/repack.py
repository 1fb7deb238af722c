"""Compressing complete files anew."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from blockalloc.io.codecs import named_codec
from blockalloc.io.codecs.members import decode_members
from blockalloc.io.storage.stretches import cut_evenly
from blockalloc.sinks.files.packer import MEMBER_BYTES, compressor


def as_one_member(codec: str, buffers: Iterable[Any]) -> Iterator[bytes]:
    stream = named_codec(codec).stream_compressor()
    yield from map(stream.compress, cut_evenly(buffers, itertools.repeat(MEMBER_BYTES)))
    yield stream.flush()


def in_long_members(codec: str, buffers: Iterable[Any]) -> Iterator[bytes]:
    decoded = decode_members(
        named_codec(codec), (buffer for buffer in buffers if buffer), "unfinished output", MEMBER_BYTES
    )
    return map(compressor(codec), cut_evenly(decoded, itertools.repeat(MEMBER_BYTES)))
