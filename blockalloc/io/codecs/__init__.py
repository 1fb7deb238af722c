"""The compression formats, known by their first bytes. A new one is a module here, and its name in the line below."""

import functools
import importlib

from blockalloc.io.codecs.base import Codec

_MODULES = ("gzip", "bz2", "xz", "zstd")


@functools.cache
def all_codecs() -> list[Codec]:
    return [importlib.import_module(f"{__name__}.{name}").CODEC for name in _MODULES]


def detect_codec(head: bytes) -> Codec | None:
    return next((codec for codec in all_codecs() if head.startswith(codec.signatures)), None)


def compressed_suffixes() -> list[str]:
    return [suffix for codec in all_codecs() for suffix in codec.suffixes]


def codec_for_name(path: str) -> Codec | None:
    return next((codec for codec in all_codecs() if path.lower().endswith(codec.suffixes)), None)


def named_codec(name: str) -> Codec:
    for codec in all_codecs():
        if codec.name == name:
            return codec
    raise ValueError(f"compression must be one of {', '.join(map(repr, _MODULES))} or None, not {name!r}")
