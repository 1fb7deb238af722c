"""Source: files, their format and a chain of steps, with the methods that scan them."""

import copy
import os
from collections.abc import AsyncIterable, Awaitable, Callable, Generator, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeGuard, TypeVar, Unpack, final, overload

from blockalloc.api.options import MapOptions, ReduceOptions, ScanOptions, ShareOptions, check_options, with_urls_opened
from blockalloc.core.errors import check_callable, check_int
from blockalloc.core.tracebacks import BriefTraceback
from blockalloc.formats.base import Format
from blockalloc.formats.batch import Batch, Record_co
from blockalloc.io.listing.inputs import Inputs, PathLike, Paths, StorageOptions, output_path
from blockalloc.plan.pipeline import Pipeline
from blockalloc.runtime.settings import Settings
from blockalloc.steps.base import MOST_EXPANSIONS, Each, EachBatch, Filter, FlatMap, Step

if TYPE_CHECKING:
    from blockalloc.api.share import SharedSource
    from blockalloc.sinks.append import Output

Result = TypeVar("Result")
Key = TypeVar("Key")
Value = TypeVar("Value")
# Not in terms of Result: operator.add is typed with Any, which would then become the type of the result.
Combine = Callable[[Any, Any], object]
Several = Iterable[Result] | AsyncIterable[Result] | Awaitable[Iterable[Result] | None] | None

_NO_INITIAL: Any = ...
_THREADS_WILL_DO = ReduceOptions.__optional_keys__ - {"threads", "client", "init", "timeout", "worker_memory"}


@final
class Source(Generic[Record_co]):
    """Files and their format. Each method scans them afresh, and gives the records of a serial read exactly once.

    The functions may be lambdas or come from a notebook. They run in other processes unless the options say otherwise,
    and may run twice for a batch whose worker died.
    """

    def __init__(self, paths: Paths | Inputs, format: Format, storage_options: StorageOptions = None) -> None:
        inputs = paths if isinstance(paths, Inputs) else Inputs(paths, format.structured, storage_options)
        self._pipeline = Pipeline(inputs, format)

    @overload
    def each(
        self, fn: Callable[[Record_co], Awaitable[Result]], *, name: str | None = None, concurrency: int | None = None
    ) -> "Source[Result]": ...
    @overload
    def each(
        self, fn: Callable[[Record_co], Result], *, name: str | None = None, concurrency: int | None = None
    ) -> "Source[Result]": ...
    def each(
        self, fn: Callable[[Record_co], Any], *, name: str | None = None, concurrency: int | None = None
    ) -> "Source[Any]":
        """A Source whose records are `fn(record)`. Nothing runs until it is scanned, and then in the workers.

        As in every step, `fn` may be an `async def`; `name` is for statistics and bad records; and `concurrency` is for
        a function that waits: that many of its calls run at once in the whole job, in threads or on an event loop.
        """
        return self._then(Each(fn, name, concurrency))

    @overload
    def filter(
        self, fn: Callable[[Record_co], TypeGuard[Result]], *, name: str | None = None, concurrency: int | None = None
    ) -> "Source[Result]": ...
    @overload
    def filter(
        self, fn: Callable[[Record_co], object], *, name: str | None = None, concurrency: int | None = None
    ) -> "Source[Record_co]": ...
    def filter(
        self, fn: Callable[[Record_co], object], *, name: str | None = None, concurrency: int | None = None
    ) -> "Source[Any]":
        """A Source of the records for which `fn` is true."""
        return self._then(Filter(fn, name, concurrency))

    def flat_map(
        self, fn: Callable[[Record_co], Several[Result]], *, name: str | None = None, concurrency: int | None = None
    ) -> "Source[Result]":
        """A Source of the items of each `fn(record)`, which is a list, a generator of any length, or None."""
        return self._then(FlatMap(fn, name, concurrency))

    def each_batch(
        self,
        fn: Callable[[list[Record_co]], Iterable[Result] | Awaitable[Iterable[Result]]],
        size: int = 256,
        *,
        name: str | None = None,
        concurrency: int | None = None,
    ) -> "Source[Result]":
        """Like `each`, but `fn` takes a list of `size` records, and gives one result for each of them.

        A list is shorter only where a worker's input ends, or where one that failed is divided to find its bad records.
        """
        return self._then(EachBatch(fn, size, name, concurrency))

    def sort(self, key: Callable[[Record_co], Any] | None = None, reverse: bool = False) -> "Source[Record_co]":
        """A Source of `sorted(records, key=key, reverse=reverse)`, however many there are. It is stable.

        Keys are numbers, str, bytes, dates and times, and tuples or lists of those. As in every exchange, `key` is
        called once for each record and must not change it, and what does not fit in `memory` goes to `spill`.
        """
        from blockalloc.sinks.exchange.operations import Sort

        return self._then(Sort(key, reverse))

    def shuffle(self, seed: int = 0) -> "Source[Record_co]":
        """A Source of the records in a uniformly random order, which depends only on the seed and the input."""
        from blockalloc.sinks.exchange.operations import Shuffle

        return self._then(Shuffle(seed))

    def unique(
        self,
        key: Callable[[Record_co], Any] | None = None,
        *,
        keys: Callable[[Record_co], Iterable[Any] | None] | None = None,
    ) -> "Source[Record_co]":
        """A Source of the first record for each key, in input order. By default a record is its own key.

        With `keys`, a record is dropped if any earlier one, kept or not, gave one of the same keys. A key may also be
        or hold None, dicts and sets.
        """
        from blockalloc.sinks.exchange.operations import Unique

        return self._then(Unique(key, keys))

    def group_by(
        self, key: Callable[[Record_co], Key], sort: Callable[[Record_co], Any] | None = None
    ) -> "Source[tuple[Key, list[Record_co]]]":
        """A Source of (key, list of its records), with keys as for `unique`. Each list must fit in a worker's memory.

        The records are in input order, or sorted by the key function `sort`. The groups' order is arbitrary but fixed.
        """
        from blockalloc.sinks.exchange.operations import GroupBy

        return self._then(GroupBy(key, sort))

    def shard(self, index: int, count: int) -> "Source[Record_co]":
        """One of `count` disjoint stretches of the input, from 0. In order and joined, they are this source's records.

        They depend only on the files' names and sizes, so that jobs which share nothing else agree on them.
        """
        count = check_int("count", count, 1)
        self._pipeline.refuse_pipes("shard()")
        self._pipeline.refuse_exchanges("shard()", "save the result and shard that, or shard first to treat each apart")
        inputs = copy.copy(self._pipeline.inputs)
        inputs.shards += ((check_int("index", index, 0, count - 1), count),)
        return self._with(inputs=inputs)

    def iter(self, ordered: bool = True, **options: Unpack[MapOptions]) -> Generator[Record_co, None, None]:
        """A lazy iterator of the records. Workers run only a little ahead of it, and stop when it is closed."""
        from blockalloc.sinks.stream import IterSink

        pipeline, settings = self._prepare("iter", MapOptions, options, ordered)
        return pipeline.stream(IterSink(ordered, not settings.in_caller), settings, by_record=True)

    def __iter__(self) -> Generator[Record_co, None, None]:
        return self.iter()

    def count(self, **options: Unpack[ReduceOptions]) -> int:
        """The number of records that iterating would give. Each is decoded or parsed, so a bad one is noticed.

        Of Parquet with no steps, only the footers are read.
        """
        from blockalloc.sinks.reduce import CountSink

        pipeline, settings = self._prepare("count", ReduceOptions, options)
        if not pipeline.steps and settings.on_error == "raise":
            pipeline = pipeline._replace(format=pipeline.format.for_counting())
        format = pipeline.format
        if not (pipeline.steps or format.fallible or format.counts_in_python) and _THREADS_WILL_DO.issuperset(options):
            settings = settings._replace(threads=True)  # they start sooner
        with BriefTraceback():
            count: int = pipeline.result(CountSink(), settings, by_record=format.fallible)
        return count

    def head(
        self, n: int = 5, *, memory: int | None = None, spill: str | os.PathLike[str] | None = None
    ) -> list[Record_co]:
        """The first `n` records, computed in the caller. It reads no more than it needs.

        What comes before `sort`, `shuffle` or `group_by` runs in workers, with `memory` and `spill`. The first two
        then keep only `n` records.
        """
        from blockalloc.plan.head import head

        n = check_int("n", n, 0)
        options = {"memory": memory, "spill": spill}
        settings = with_urls_opened(check_options("head", frozenset(options), options), self._pipeline.inputs)
        with BriefTraceback():
            return head(self._pipeline, n, settings)

    def reduce(
        self,
        fn: Callable[[Batch[Record_co]], Result],
        combine: Combine,
        initial: Result = _NO_INITIAL,
        **options: Unpack[ReduceOptions],
    ) -> Result:
        """Combine `fn(batch)` over all batches into one value.

        `combine` must be associative and commutative, and may update its first argument. `initial` is copied and used
        once. With no records and no `initial`, the result is `fn` of an empty batch; otherwise `fn` never sees one.
        """
        from blockalloc.sinks.reduce import ReduceSink

        check_callable("fn", fn)
        check_callable("combine", combine)
        initials = [] if initial is _NO_INITIAL else [copy.deepcopy(initial)]
        pipeline, settings = self._prepare("reduce", ReduceOptions, options)
        with BriefTraceback():
            result: Result = pipeline.result(ReduceSink(fn, combine, initials), settings)
        return result

    def map(
        self, fn: Callable[[Batch[Record_co]], Result], ordered: bool = True, **options: Unpack[MapOptions]
    ) -> Generator[Result, None, None]:
        """A lazy iterator of `fn(batch)`. Workers run only a little ahead of it, and stop when it is closed."""
        from blockalloc.sinks.stream import MapSink

        pipeline, settings = self._prepare("map", MapOptions, options, ordered)
        check_callable("fn", fn)
        return pipeline.stream(MapSink(fn, ordered), settings)

    def save(
        self,
        path: PathLike,
        fn: Callable[[Batch[Record_co]], Iterable[Any] | None] | None = None,
        *,
        by: Callable[[Any], object] | None = None,
        shard_bytes: int | None = None,
        header: Sequence[str] | bool | None = None,
        excel: bool = False,
        schema: Any = None,
        ordered: bool = True,
        **options: Unpack[ReduceOptions],
    ) -> dict[str, int]:
        """Write the records, or those that each `fn(batch)` returns. Returns the number of records in each file.

        The name says the format (.jsonl, .json, .csv, .tsv, .parquet, .tar for WebDataset, else lines) and the codec
        (.gz, .zst, .bz2, .xz). "-" is standard output. It may hold `{shard}`, for a new file after about `shard_bytes`
        of uncompressed output (1 GiB by default); `{key}`, for `by(record)`; and `{input}`. No file appears unless the
        scan succeeds.

        A CSV's `header` is by default the dicts' keys, or an unchanged source's own; False writes none. `excel` adds
        a byte-order mark, and keeps text that looks like a formula as text.

        Parquet has the pyarrow `schema`, else an unchanged Parquet source's, else that of all the records together.
        `fn` may return a pyarrow.Table.
        """
        from blockalloc.api.saving import save

        prepared = self._prepare("save", ReduceOptions, options, ordered)
        with BriefTraceback():
            counts: dict[str, int] = save(
                *prepared, output_path(path), fn, by, shard_bytes, header, excel, schema, ordered
            )
        return counts

    def write(
        self,
        path: PathLike,
        fn: Callable[[Batch[Record_co]], "Output"],
        ordered: bool = True,
        *,
        compression: Literal["gzip", "zstd", "bz2", "xz"] | None = None,
        shard_bytes: int | None = None,
        **options: Unpack[ReduceOptions],
    ) -> None:
        """Write each `fn(batch)` to `path`, which appears whole and durable or is left as it was.

        `fn` returns a buffer, a str (written as UTF-8), an iterable of those, or None. Nothing is added between them.
        With `compression` or `shard_bytes`, `path` may hold `{shard}` and `{input}` as for `save`.
        """
        from blockalloc.api.saving import write

        prepared = self._prepare("write", ReduceOptions, options, ordered)
        check_callable("fn", fn)
        with BriefTraceback():
            write(*prepared, output_path(path), fn, ordered, compression, shard_bytes)

    def aggregate(
        self,
        fn: Callable[[Batch[Record_co]], Mapping[Key, Value] | Iterable[tuple[Key, Value]]],
        combine: Combine,
        memory: int | None = None,
        **options: Unpack[ScanOptions],
    ) -> Generator[tuple[Key, Value], None, None]:
        """A lazy iterator of (key, combined value), in no order, over the mappings or pairs that `fn` returns.

        All workers together keep to about `memory` bytes, by default a quarter of what is available, and spill the
        rest to `spill`.
        """
        from blockalloc.sinks.exchange.aggregate import Aggregate, PairSink

        pipeline, settings = self._prepare("aggregate", ScanOptions, options)
        check_callable("fn", fn)
        check_callable("combine", combine)
        settings = settings._replace(memory=None if memory is None else check_int("memory", memory, 1))
        return pipeline._replace(steps=(*pipeline.steps, Aggregate(fn, combine))).stream(PairSink(), settings)

    def share(self, **options: Unpack[ShareOptions]) -> "SharedSource[Record_co]":
        """The batches, for your own Pool, threads or DataLoader to draw from. Use it in a `with` block."""
        from blockalloc.api.share import SharedSource

        pipeline, settings = self._prepare("share", ShareOptions, options)
        pipeline.refuse_pipes("share()")
        pipeline.refuse_exchanges("share()", "save the result and share that, or use iter()")
        return SharedSource(pipeline.scan(settings), pipeline.chain(settings), settings)

    def __fingerprint__(self) -> object:
        """What a checkpoint knows it by, if a function holds it."""
        inputs, format, steps = self._pipeline
        paths = [(path, inputs.location(path)) for path in inputs.paths] if inputs.sequence is None else inputs.sequence
        return (
            format.options,
            paths,
            [(step.method, step.function, *step.arguments().items()) for step in steps],
            inputs.shards,
        )

    def __repr__(self) -> str:
        inputs, format, steps = self._pipeline
        others = f" and {len(inputs.paths) - 1} more" if len(inputs.paths) > 1 else ""
        calls = [*(f".shard{shard}" for shard in inputs.shards), *(f".{step}" for step in steps)]
        return f"<Source {format.options}{''.join(calls)} of {inputs.paths[0]!r}{others}>"

    def _then(self, step: Step) -> "Source[Any]":
        if sum(step.expands for step in (*self._pipeline.steps, step)) > MOST_EXPANSIONS:
            raise ValueError(f"a chain may have {MOST_EXPANSIONS} flat_map steps; join some of them in one function")
        return self._with(steps=(*self._pipeline.steps, step))

    def _with(self, **changes: Any) -> "Source[Any]":
        source = copy.copy(self)
        source._pipeline = self._pipeline._replace(**changes)
        return source

    def _prepare(
        self, method: str, allowed: Any, options: Mapping[str, Any], ordered: bool = False
    ) -> tuple[Pipeline, Settings]:
        """Check a method's options against the TypedDict of those that it has."""
        steps = self._pipeline.steps
        cancels = bool(steps) and all(step.is_async for step in steps)
        keywords = getattr(getattr(self, method, None), "__kwdefaults__", None) or ()
        settings = check_options(method, allowed.__optional_keys__, options, ordered, cancels, keywords)
        settings = with_urls_opened(settings, self._pipeline.inputs)
        return self._pipeline.using(settings), settings
