"""The arguments of `save` and `write`: from checking them to a sink."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from blockalloc.core.errors import FormatWarning, check_callable, check_int
from blockalloc.core.notices import warn_user
from blockalloc.formats.writer import HeaderPolicy, SaveOptions, Writer
from blockalloc.io.codecs import codec_for_name, detect_codec, named_codec
from blockalloc.io.listing.inputs import Inputs
from blockalloc.io.staging.keys import KeyNames
from blockalloc.io.staging.template import Template
from blockalloc.io.urls import is_url
from blockalloc.plan.pipeline import Pipeline
from blockalloc.runtime.settings import Flow, Settings
from blockalloc.sinks.append import Output, one_piece
from blockalloc.sinks.files.destination import open_destination
from blockalloc.sinks.files.printing import PrintSink
from blockalloc.sinks.files.sink import FileSink, piece_bytes

_SHARD_BYTES = 1 << 30
_KEYED_BATCH_SCALE = 8  # so that each key's piece of a batch is worth a system call and a compressed member


def save(
    pipeline: Pipeline,
    settings: Settings,
    path: str,
    fn: Callable[[Any], Iterable[Any] | None] | None,
    by: Callable[[Any], object] | None,
    shard_bytes: int | None,
    header: Sequence[str] | bool | None,
    excel: bool,
    schema: Any,
    ordered: bool,
) -> Any:
    from blockalloc.formats.registry import writer_for
    from blockalloc.sinks.files.encode import encode

    template, codec = _template_for(path, False, pipeline.inputs, settings), codec_for_name(path)
    _check_input_field(template, pipeline)
    for name, function in (("fn", fn), ("by", by)):
        if function is not None:
            check_callable(name, function)
    if (by is None) == ("key" in template.fields):
        raise ValueError(f"`by` and {{key}} in the path go together, but only one was given for {template.path!r}")
    shard_bytes, names = _check_shard_bytes(template, shard_bytes), _check_header(header)
    if not isinstance(excel, bool):
        raise TypeError(f"excel must be True or False, not {excel!r}")
    suffix = None if path == "-" else os.path.splitext(os.path.splitext(path)[0] if codec else path)[1].lower()
    unchanged = fn is None and not any(step.changes for step in pipeline.steps)
    rearranged = bool(pipeline.steps) and all(step.ends_stage for step in pipeline.steps)
    is_spilled = fn is None and any(step.ends_stage for step in pipeline.steps[-1:])
    writer = writer_for(SaveOptions(suffix, pipeline.format, unchanged, names, excel, rearranged, schema, is_spilled))
    if writer.is_columnar and codec:
        raise ValueError(f"a Parquet file is compressed inside, with zstd; end {template.path!r} with .parquet")
    key_names = KeyNames(writer.key_for_none, writer.reserved_in_keys)
    function = functools.partial(encode, writer, fn, by, key_names, piece_bytes(shard_bytes))
    flow = Flow(ordered, backpressure=True, batch_scale=_KEYED_BATCH_SCALE if by else 1, output_sizes_batches=True)
    by_record = fn is None and pipeline.format.fallible and not (writer.is_columnar and pipeline.format.is_columnar)

    if path == "-":
        if settings.checkpoint:
            raise ValueError("`checkpoint` cannot be used with standard output, which cannot be rewound; name a file")
        printer = PrintSink(function, flow, writer.header_policy())
        printer.needs_records = by is not None or not writer.copies
        return pipeline.result(printer, settings, by_record)
    with open_destination(template, pipeline.inputs, settings, saves=True) as destination:
        make_sink = _sink_for(writer)
        sink = make_sink(function, flow, writer.header_policy(), destination, codec and codec.name, shard_bytes)
        sink.operation = f"save({str(template)!r}, {shard_bytes=}, header={names}, {excel=}, ordered={bool(ordered)})"
        sink.functions, sink.needs_records = {"fn": fn, "by": by}, by is not None or not writer.copies
        return pipeline._replace(inputs=destination.inputs).result(sink, settings, by_record)


def write(
    pipeline: Pipeline,
    settings: Settings,
    path: str,
    fn: Callable[[Any], Output],
    ordered: bool,
    compression: str | None,
    shard_bytes: int | None,
) -> None:
    literal = compression is None and shard_bytes is None  # as in release 0.1, a brace is then just a brace
    codec = None if compression is None else named_codec(compression).name
    template = _template_for(path, literal, pipeline.inputs, settings)
    shard_bytes = _check_shard_bytes(template, shard_bytes)
    _check_input_field(template, pipeline)
    if "key" in template.fields:
        raise ValueError("write() has no records to take a {key} from; use save() with `by`")
    if literal and re.search(r"\{shard(:\w*)?\}", path):
        warn_user(
            f"{template.path} is written as one file of just that name; pass `shard_bytes` to get shards", FormatWarning
        )
    extras = "" if literal else f", {compression=}, {shard_bytes=}"
    with open_destination(template, pipeline.inputs, settings, saves=False) as destination:
        flow = Flow(ordered, backpressure=True)
        sink = FileSink(functools.partial(one_piece, fn), flow, HeaderPolicy(), destination, codec, shard_bytes)
        sink.operation, sink.functions = f"write({str(template)!r}, ordered={bool(ordered)}{extras})", {"fn": fn}
        written = pipeline._replace(inputs=destination.inputs).result(sink, settings)
    if written and not template.url and (named := codec_for_name(path)) and named.name != codec:
        with contextlib.suppress(OSError), open(first := next(iter(written)), "rb") as file:
            if detect_codec(file.read(16)) is not named:
                remedy = f"pass `compression`={named.name!r}, or use save()"
                warn_user(f"{first} is not {named.name} data, whatever its name says; {remedy}", FormatWarning)


def _sink_for(writer: Writer) -> Callable[..., FileSink]:
    if writer.is_columnar:
        from blockalloc.sinks.files.parquet import ParquetSink

        return functools.partial(ParquetSink, writer)  # type: ignore[arg-type]
    if writer.has_samples:
        from blockalloc.sinks.files.samples import SampleSink

        return SampleSink
    return FileSink


def _template_for(path: str, literal: bool, inputs: Inputs, settings: Settings) -> Template:
    if not is_url(path):
        return Template(path, literal)
    from blockalloc.io.staging.urltemplate import RemoteTemplate

    checkpoint = settings.checkpoint
    folder = os.path.dirname(checkpoint) if checkpoint and not is_url(checkpoint) else None
    return RemoteTemplate(path, literal, inputs.options_for(path, settings.storage_options), folder)


def _check_input_field(template: Template, pipeline: Pipeline) -> None:
    for exchange in pipeline.exchanges() if "input" in template.fields else ():
        if not exchange.deduplicates:
            raise ValueError(
                f"{{input}} cannot be used after {exchange.method}(), which mixes the records of all the files; use "
                "{shard}, or {key} and `by`"
            )


def _check_shard_bytes(template: Template, shard_bytes: int | None) -> int | None:
    if "shard" in template.fields:
        return _SHARD_BYTES if shard_bytes is None else check_int("shard_bytes", shard_bytes, 1)
    if shard_bytes is not None:
        raise ValueError(f"shard_bytes needs {{shard}} in the path, as in 'out-{{shard:05}}', not {template.path!r}")
    return None


def _check_header(header: Any) -> tuple[str, ...] | None:
    if header is None or header is True or header is False:
        return () if header is False else None
    names = tuple(header) if isinstance(header, Iterable) and not isinstance(header, str | bytes) else ()
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError(f"header must be a list of column names, or False for none, not {header!r:.200}")
    return tuple(map(str, names))
