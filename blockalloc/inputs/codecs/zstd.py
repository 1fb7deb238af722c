"""Zstandard."""

import sys

from blockalloc.errors import FormatError
from blockalloc.inputs.codecs.base import Codec, Decompressor


class Zstd(Codec):
    name = "zstd"
    signatures = (b"\x28\xb5\x2f\xfd", *(b"%c\x2a\x4d\x18" % first for first in range(0x50, 0x60)))  # or skippable
    suffixes = (".zst", ".zstd")

    def decompressor(self, path: str) -> tuple[Decompressor, type[Exception]]:
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            try:
                from backports import zstd
            except ImportError:
                raise FormatError(
                    f"{path} is compressed with zstd; install blockalloc's `zstd` extra to read it"
                ) from None
        return zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: 31}), zstd.ZstdError


CODEC = Zstd()
