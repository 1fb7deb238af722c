"""Which format a file is saved in, by its suffix."""

from collections.abc import Callable

from blockalloc.formats.csv.writer import CsvWriter
from blockalloc.formats.json.writer import JsonlWriter
from blockalloc.formats.parquet import require_pyarrow
from blockalloc.formats.text.writer import LinesWriter
from blockalloc.formats.writer import SaveOptions, Writer


def _parquet_writer(options: SaveOptions) -> Writer:
    require_pyarrow()
    from blockalloc.formats.parquet.writer import ParquetWriter

    return ParquetWriter(options)


def _webdataset_writer(options: SaveOptions) -> Writer:
    from blockalloc.formats.archive.webdataset import WebDatasetWriter

    return WebDatasetWriter(options)


WRITERS: dict[str, Callable[[SaveOptions], Writer]] = {  # any other suffix gets lines
    ".jsonl": JsonlWriter,
    ".ndjson": JsonlWriter,
    ".json": JsonlWriter,
    ".csv": CsvWriter,
    ".tsv": CsvWriter,
    ".parquet": _parquet_writer,
    ".tar": _webdataset_writer,
}
_UNWRITTEN = (
    *(".orc", ".avro", ".arrow", ".feather", ".npy", ".xlsx"),
    *(".zip", ".tgz", ".7z", ".lz4", ".lzma", ".br", ".snappy"),
    *(".bgz", ".bgzf", ".gzip", ".bz", ".bzip", ".bzip2", ".zstandard", ".tbz", ".tbz2", ".txz", ".tzst"),
    *(".z", ".zz", ".zlib", ".deflate", ".lz", ".lzip", ".lzo", ".sz", ".brotli", ".rar"),
)


def writer_for(options: SaveOptions) -> Writer:
    suffix = options.source.suffix if options.suffix is None else options.suffix
    if suffix in _UNWRITTEN and suffix not in WRITERS:
        raise ValueError(
            f"save() cannot write {suffix}; use .parquet, or .jsonl, .csv, .tsv, .txt or .tar, then .gz, .zst, .bz2 "
            "or .xz"
        )
    return WRITERS.get(suffix, LinesWriter)(options)
