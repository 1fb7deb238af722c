"""Source.save."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from blockalloc.core.errors import check_callable
from blockalloc.formats.encoders import BYTE_ORDER_MARK
from blockalloc.formats.filescan import FileScan
from blockalloc.formats.saved import SavedFormat, format_for_name
from blockalloc.io.codecs import codec_for_name
from blockalloc.io.listing.inputs import Inputs
from blockalloc.io.staging.keys import KeyNames
from blockalloc.runtime.coordinator import driver
from blockalloc.runtime.job import Work
from blockalloc.runtime.settings import Settings
from blockalloc.sinks.files.packer import Packer
from blockalloc.sinks.files.sink import (
    Request,
    check_shard_bytes,
    output_allowance,
    piece_bytes,
    template_for,
    write_files,
)
from blockalloc.sinks.files.tops import CsvTops, Tops

_KEYED_BATCH_SCALE = 8  # so that each key's piece of a batch is worth a system call and a compressed member


def save(
    inputs: Inputs,
    scan_for: Callable[[Inputs], FileScan],
    path: str,
    fn: Callable[[Any], Iterable[Any] | None] | None,
    by: Callable[[Any], object] | None,
    shard_bytes: int | None,
    header: Sequence[str] | bool | None,
    excel: bool,
    ordered: bool,
    settings: Settings,
) -> dict[str, int]:
    template, codec = template_for(path, False, inputs, settings), codec_for_name(path)
    for name, function in (("fn", fn), ("by", by)):
        if function is not None:
            check_callable(name, function)
    if (by is None) == ("key" in template.fields):
        raise ValueError(f"`by` and {{key}} in the path go together, but only one was given for {template.path!r}")
    shard_bytes, names = check_shard_bytes(template, shard_bytes), _check_header(header)
    if not isinstance(excel, bool):
        raise TypeError(f"excel must be True or False, not {excel!r}")
    kind = None if path == "-" else format_for_name(os.path.splitext(path)[0] if codec else path)

    def prepare(scan: FileScan) -> tuple[Callable[[Any], Any], Tops]:
        saved = SavedFormat(kind, scan.format, scan.chain.steps if scan.chain else (), fn is None, names, excel)
        scan.batch_scale = _KEYED_BATCH_SCALE if by else 1
        scan.output_sizes_batches = True
        encode = functools.partial(_encode, saved, fn, by, KeyNames(), piece_bytes(shard_bytes))
        return encode, CsvTops(saved, scan) if saved.is_csv else Tops(guards_mark=True)

    if path == "-":
        if settings.checkpoint:
            raise ValueError("`checkpoint` cannot be used with standard output, which cannot be rewound; name a file")
        scan = scan_for(inputs)
        return {path: _print(scan, *prepare(scan), ordered, settings)}
    operation = f"save({str(template)!r}, {shard_bytes=}, header={names}, {excel=}, ordered={bool(ordered)})"
    functions, codec_name = {"fn": fn, "by": by}, codec.name if codec else None
    request = Request(operation, functions, template, codec_name, shard_bytes, ordered, True, inputs, scan_for, prepare)
    return write_files(request, settings)


def _check_header(header: Any) -> tuple[str, ...] | None:
    if header is None or header is True or header is False:
        return () if header is False else None
    names = tuple(header) if isinstance(header, Iterable) and not isinstance(header, str | bytes) else ()
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError(f"header must be a list of column names, or False for none, not {header!r:.200}")
    return tuple(map(str, names))


def _encode(
    saved: SavedFormat, fn: Callable[[Any], Any] | None, by: Any, names: KeyNames, limit: int, batch: Any
) -> list[Any]:
    records = batch if fn is None else fn(batch)
    if records is None:
        return []
    if isinstance(records, str | bytes | Mapping) or not isinstance(records, Iterable) or hasattr(records, "columns"):
        raise TypeError(
            f"save() needs fn to return a batch's records, as a list or a generator, not {type(records).__name__}. For "
            "one record at a time use each(); of a data frame, return its rows as dicts"
        )
    return saved.pieces(batch, records, by, names, limit)


def _print(scan: FileScan, encode: Callable[[Any], Any], tops: Tops, ordered: bool, settings: Settings) -> int:
    """Only the caller writes, since standard output has no offsets."""
    count, heading, stream = 0, None, sys.stdout

    def emit(data: bytes) -> None:
        stream.flush()
        if not hasattr(stream, "buffer"):  # a notebook's
            stream.write(data.decode(errors="backslashreplace"))
            return
        rest = memoryview(data)
        while rest:  # with -u it is a raw file, which may take only some
            rest = rest[stream.buffer.write(rest) or 0 :]
        stream.buffer.flush()

    work = Work(encode, functools.partial(Packer, None, None, output_allowance(scan, settings)), None, True, ordered)
    with contextlib.closing(driver.run(scan, work, settings)) as reports:
        for report in reports:
            for _, (written,), (records,), _, _, (marked,), data in report.values():
                if not count:
                    emit(tops.top(heading := tops.first(written)) + BYTE_ORDER_MARK * (marked and tops.guards_mark))
                emit(data if written == heading else tops.recode(data, written, heading))
                count += records
    if not count:
        emit(tops.top(tops.of_nothing(None)))
    return count
