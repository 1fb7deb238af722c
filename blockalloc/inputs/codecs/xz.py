"""xz."""

from blockalloc.inputs.codecs.base import Codec, Decompressor


class Xz(Codec):
    name = "xz"
    signatures = (b"\xfd7zXZ\x00",)
    suffixes = (".xz",)

    def decompressor(self, path: str) -> tuple[Decompressor, type[Exception]]:
        import lzma

        return lzma.LZMADecompressor(lzma.FORMAT_XZ), lzma.LZMAError


CODEC = Xz()
