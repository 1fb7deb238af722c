"""Files that are not text, known by their first bytes."""

from blockalloc.errors import FormatError
from blockalloc.inputs.codecs import detect_codec

HEAD_BYTES = 512

_UNPACK = "unpack it first"
_OWN_LIBRARY = "read it with its own library"
_NOT_TEXT: list[tuple[tuple[bytes, ...], str, str]] = [
    ((b"PK\x03\x04", b"PK\x05\x06"), "a zip archive (as .xlsx and .npz files are)", _UNPACK),
    ((b"PAR1\x15",), "a Parquet file", "read it with PyArrow, Polars or DuckDB"),
    ((b"ARROW1\x00\x00",), "an Arrow file", _OWN_LIBRARY),
    ((b"Obj\x01",), "an Avro file", _OWN_LIBRARY),
    ((b"ORC\x00", b"ORC\x08", b"ORC\x11", b"ORC\n\x06", b"ORC\n\x0b"), "an ORC file", _OWN_LIBRARY),
    ((b"SQLite format 3\x00",), "an SQLite database", _OWN_LIBRARY),
    ((b"\x89HDF\r\n",), "an HDF5 file", _OWN_LIBRARY),
    ((b"\x93NUMPY",), "a NumPy .npy file", "use blockalloc.npy()"),
    ((b"\xd0\xcf\x11\xe0",), "an Excel or other Office file", "export it as CSV"),
    ((b"%PDF-",), "a PDF document", _OWN_LIBRARY),
    ((b"\x89PNG\r\n", b"\xff\xd8\xff"), "an image", _OWN_LIBRARY),
    ((b"7z\xbc\xaf",), "a 7z archive", _UNPACK),
    ((b"Rar!\x1a\x07",), "a RAR archive", _UNPACK),
    ((b"\x04\x22\x4d\x18",), "compressed with lz4", _UNPACK),
    ((b"\x1f\x9d",), "compressed with compress (.Z)", _UNPACK),
    ((b"LZIP\x01", b"\x5d\x00\x00\x80\x00"), "compressed with lzip or lzma", _UNPACK),
    ((b"\xff\x06\x00\x00sNaPpY",), "compressed with Snappy", _UNPACK),
]


def refuse_unless_text(path: str, head: bytes) -> None:
    """`head` is the start of the file, after any decompression."""
    for signatures, what, remedy in _NOT_TEXT:
        if head.startswith(signatures):
            raise FormatError(f"{path} is {what}, not text; {remedy}")
    if head[257:265] in (b"ustar\x0000", b"ustar  \x00"):
        raise FormatError(f"{path} is a tar archive, not text; {_UNPACK}")
    if codec := detect_codec(head):
        raise FormatError(f"{path} holds {codec.name} data inside its compression, not text; {_UNPACK}")
