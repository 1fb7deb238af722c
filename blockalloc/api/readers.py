"""The functions that make a Source of files."""

from collections.abc import Iterable, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar, Unpack, overload

from blockalloc.api.source import Source
from blockalloc.formats.text.lines import LinesFormat, Pattern
from blockalloc.io.listing.inputs import Inputs, Paths, StorageOptions

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from blockalloc.formats.archive.files import File
    from blockalloc.formats.archive.warc import WarcRecord

    class _TextOptions(TypedDict, total=False):
        skip: int
        errors: str
        storage_options: StorageOptions

    class _LinesOptions(_TextOptions, total=False):
        delimiter: bytes | str | None
        start: Pattern | None
        group: int | None

    class _CsvOptions(_TextOptions, total=False):
        sep: str | None
        header: bool
        encoding: str | None
        quote: str | EllipsisType | None
        escape: str | EllipsisType | None
        comment: str | None
        skipinitialspace: bool

    class _JsonlOptions(TypedDict, total=False):
        encoding: str | None
        errors: str
        storage_options: StorageOptions


_Record = TypeVar("_Record")


@overload
def lines(paths: Paths, *, encoding: None = None, **options: "Unpack[_LinesOptions]") -> Source[bytes]: ...
@overload
def lines(paths: Paths, *, encoding: str, **options: "Unpack[_LinesOptions]") -> Source[str]: ...
def lines(
    paths: Paths,
    *,
    delimiter: bytes | str | None = None,
    encoding: str | None = None,
    skip: int = 0,
    errors: str = "strict",
    start: Pattern | None = None,
    group: int | None = None,
    storage_options: StorageOptions = None,
) -> Source[Any]:
    """Text records, each with its terminator: bytes, or str if `encoding` is given. Files may be compressed.

    `paths` is a path, a glob, a folder, a URL, "-", a pipe, an open binary file or a list of those. A zip or tar file
    is a folder, which a path or a glob may go on into. A URL is opened by fsspec, with `storage_options`.

    Lines end with `delimiter`: by default LF, or CR in a file that has no LF. The first `skip` lines of each file are
    left out. `errors` is as for bytes.decode.

    A record is one line, or `group` lines, or runs from a line that the regular expression `start` matches up to the
    next such line.
    """
    return Source(paths, LinesFormat(delimiter, encoding, skip, errors, start, group), storage_options)


@overload
def csv(paths: Paths, *, dicts: Literal[False] = False, **options: "Unpack[_CsvOptions]") -> Source[list[str]]: ...
@overload
def csv(paths: Paths, *, dicts: Literal[True], **options: "Unpack[_CsvOptions]") -> Source[dict[str, str]]: ...
@overload
def csv(paths: Paths, *, dicts: bool, **options: "Unpack[_CsvOptions]") -> Source[Any]: ...
def csv(
    paths: Paths,
    *,
    sep: str | None = None,
    header: bool = True,
    encoding: str | None = None,
    skip: int = 0,
    errors: str = "strict",
    quote: str | EllipsisType | None = ...,
    escape: str | EllipsisType | None = ...,
    comment: str | None = None,
    dicts: bool = False,
    skipinitialspace: bool = False,
    storage_options: StorageOptions = None,
) -> Source[Any]:
    """Rows as csv.reader gives them, without blank lines; with `dicts`, as dicts by the header. May be compressed.

    `sep` is detected in each file unless given, and so are `quote` and `escape` unless either is. The first `skip`
    lines of each file are left out, and so is any line that begins with `comment`. With `header`, the first row
    becomes `batch.header`. `skipinitialspace` passes over the spaces that begin a field, even before a quote.
    """
    from blockalloc.formats.csv.format import CsvFormat

    format = CsvFormat(sep, header, encoding, skip, errors, quote, escape, comment, dicts, skipinitialspace)
    return Source(paths, format, storage_options)


@overload
def jsonl(
    paths: Paths, *, columns: Iterable[str], type: None = None, **options: "Unpack[_JsonlOptions]"
) -> Source[dict[str, Any]]: ...
@overload
def jsonl(
    paths: Paths, *, columns: None = None, type: type[_Record], **options: "Unpack[_JsonlOptions]"
) -> Source[_Record]: ...
@overload
def jsonl(
    paths: Paths, *, columns: Iterable[str] | None = None, type: object = None, **options: "Unpack[_JsonlOptions]"
) -> Source[Any]: ...
def jsonl(
    paths: Paths,
    *,
    columns: Iterable[str] | None = None,
    type: object = None,
    encoding: str | None = None,
    errors: str = "strict",
    storage_options: StorageOptions = None,
) -> Source[Any]:
    """The value that json.loads gives for each line that is not blank. Files may be compressed.

    With `columns`, a record is a dict of only those keys, as far as the line's object has them. With `type`, it is an
    instance of that: a dataclass, a msgspec.Struct, or anything else that msgspec decodes. Both are quicker, and a line
    that does not fit is a bad record.

    `encoding` is UTF-8 unless given, or named by a byte-order mark. `errors` is as for bytes.decode.
    """
    from blockalloc.formats.json.format import JsonlFormat

    if columns is None and type is None:
        return Source(paths, JsonlFormat(encoding, errors), storage_options)
    if columns is not None and type is not None:
        raise ValueError("pass `columns` or `type`, not both: a type's fields already say which keys are kept")
    from blockalloc.formats.json.shapes import Columns, Typed

    shape = Typed(type) if columns is None else Columns(columns)
    return Source(paths, JsonlFormat(encoding, errors, shape), storage_options)


def json(paths: Paths, *, at: str | Sequence[str] | None = None, storage_options: StorageOptions = None) -> Source[Any]:
    """The items of each file's JSON array, or each of several values in a row, however they are laid out.

    `at` is a key, or a tuple of keys, that leads to an array in each top-level object. One item must fit in memory.
    """
    from blockalloc.formats.json.documents import JsonFormat

    return Source(paths, JsonFormat(at), storage_options)


def parquet(
    paths: Paths, *, columns: Iterable[str] | None = None, storage_options: StorageOptions = None
) -> Source[dict[str, Any]]:
    """The rows of Parquet files, as the dicts that pyarrow's `to_pylist` gives; or use `batch.arrow`.

    Only the `columns` are read, if given. Folders such as `year=2024`, below the one that was named, are str columns.
    """
    from blockalloc.formats.parquet import require_pyarrow

    require_pyarrow()
    from blockalloc.formats.parquet.format import ParquetFormat

    inputs = Inputs(paths, ParquetFormat.structured, storage_options)
    return Source(inputs, ParquetFormat(columns, inputs.roots))


def files(paths: Paths, *, storage_options: StorageOptions = None) -> "Source[File]":
    """A File for each file, and for each member of a zip or tar file. An archive is known only by its suffix."""
    from blockalloc.formats.archive.files import FilesFormat

    return Source(paths, FilesFormat(), storage_options)


def webdataset(paths: Paths, *, storage_options: StorageOptions = None) -> Source[dict[str, Any]]:
    """The samples of WebDataset shards: for each run of members with one stem, its "__key__" and bytes by extension."""
    from blockalloc.formats.archive.webdataset import WebDatasetFormat

    return Source(paths, WebDatasetFormat(), storage_options)


def warc(paths: Paths, *, storage_options: StorageOptions = None) -> "Source[WarcRecord]":
    """A WarcRecord for each record of WARC, WET or WAT files. They may be compressed."""
    from blockalloc.formats.archive.warc import WarcFormat

    return Source(paths, WarcFormat(), storage_options)


def records(
    paths: Paths, dtype: "DTypeLike", *, offset: int = 0, storage_options: StorageOptions = None
) -> Source[Any]:
    """Binary records of one NumPy `dtype`, from byte `offset` of each file. Use `batch.array`."""
    from blockalloc.formats.binary.format import RecordsFormat

    return Source(paths, RecordsFormat(dtype, offset), storage_options)


def npy(paths: Paths, *, storage_options: StorageOptions = None) -> Source[Any]:
    """The rows of .npy files. Use `batch.array`. Object dtypes and multi-dimensional Fortran order are refused."""
    from blockalloc.formats.binary.format import NpyFormat

    return Source(paths, NpyFormat(), storage_options)


def blocks(paths: Paths, block_size: int = 8192, *, storage_options: StorageOptions = None) -> Source[memoryview]:
    """Raw bytes, in blocks of `block_size`. A file's last block may be shorter."""
    from blockalloc.formats.binary.format import BlocksFormat

    return Source(paths, BlocksFormat(block_size), storage_options)
