"""gzip."""

import zlib

from blockalloc.inputs.codecs.base import Codec, Decompressor


class Gzip(Codec):
    name = "gzip"
    signatures = (b"\x1f\x8b",)
    suffixes = (".gz",)

    def decompressor(self, path: str) -> tuple[Decompressor, type[Exception]]:
        return zlib.decompressobj(zlib.MAX_WBITS | 16), zlib.error


CODEC = Gzip()
