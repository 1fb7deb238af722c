"""bzip2."""

from blockalloc.inputs.codecs.base import Codec, Decompressor


class Bz2(Codec):
    name = "bz2"
    # With the mark of a block or of the end, since text may begin with BZh9.
    signatures = tuple(b"BZh%d%s" % (level, mark) for level in range(1, 10) for mark in (b"1AY&SY", b"\x17rE8P\x90"))
    suffixes = (".bz2",)

    def decompressor(self, path: str) -> tuple[Decompressor, type[Exception]]:
        import bz2

        return bz2.BZ2Decompressor(), OSError


CODEC = Bz2()
