"""Compression that has no signature, and is named by what holds it: a zip's directory, or HTTP's headers."""

import zlib
from collections.abc import Callable
from typing import Any

from blockalloc.core.errors import FormatError
from blockalloc.io.codecs.base import Bytes, Codec, Decompressor

_DEFLATE64_FEED_BYTES = 1024  # its library has no limit on output, and this gives 30 MB at most


class BareCodec(Codec):
    def __init__(self, name: str, make: Callable[[], tuple[Any, type[Exception]]], extra: str = "") -> None:
        """Its library comes with the `extra`, if it has one."""
        self.name, self._make, self._extra = name, make, extra

    def decompressor(self) -> tuple[Decompressor, type[Exception]]:
        try:
            return self._make()
        except ImportError as error:
            remedy = f"run `pip install 'blockalloc[{self._extra}]'`"
            raise ImportError(f"data that is compressed with {self.name} needs {error.name}; {remedy}") from error

    def truncated(self, path: str) -> FormatError:
        return FormatError(f"{path} is truncated: its {self.name} data is incomplete; fetch it again")


def _deflate() -> tuple[Any, Any]:
    try:
        from isal import igzip_lib
    except ImportError:  # it is built for x86-64 and Arm64 only
        return zlib.decompressobj(-zlib.MAX_WBITS), zlib.error
    return igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE), igzip_lib.IsalError


def _deflate64() -> tuple[Any, type[Exception]]:
    import inflate64

    return _Deflate64(inflate64.Inflater()), ValueError


class _Deflate64:
    unused_data = b""

    def __init__(self, inflater: Any) -> None:
        self._inflater, self._waiting = inflater, memoryview(b"")

    @property
    def eof(self) -> bool:
        return bool(self._inflater.eof)

    def decompress(self, data: Bytes, max_length: int, /) -> bytes:
        waiting, output = memoryview(bytes(self._waiting) + data) if data else self._waiting, bytearray()
        while waiting and len(output) < max_length and not self.eof:
            output += self._inflater.inflate(waiting[:_DEFLATE64_FEED_BYTES])
            waiting = waiting[_DEFLATE64_FEED_BYTES:]
        self._waiting = waiting
        return bytes(output)


def _lzma() -> tuple[Any, type[Exception]]:
    import lzma

    return lzma.LZMADecompressor(lzma.FORMAT_ALONE), lzma.LZMAError


def _brotli() -> tuple[Any, type[Exception]]:
    import brotli

    return _Brotli(brotli.Decompressor()), brotli.error


class _Brotli:
    unused_data = b""

    def __init__(self, inner: Any) -> None:
        self._inner = inner

    @property
    def eof(self) -> bool:
        return bool(self._inner.is_finished())

    def decompress(self, data: Bytes, max_length: int, /) -> bytes:
        return bytes(self._inner.process(data, output_buffer_limit=max_length))


DEFLATE = BareCodec("deflate", _deflate)
ZLIB = BareCodec("deflate", lambda: (zlib.decompressobj(), zlib.error))
DEFLATE64 = BareCodec("Deflate64", _deflate64, "archives")
LZMA = BareCodec("lzma", _lzma)
BROTLI = BareCodec("Brotli", _brotli, "archives")
