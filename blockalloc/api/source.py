"""Source: files, their format and a chain of steps, with the methods that scan them."""

import copy
import functools
import operator
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeGuard, TypeVar, Unpack, final, overload

from blockalloc.api.options import LocalOptions, MapOptions, ReduceOptions, ShareOptions, WriteOptions, check_options
from blockalloc.core.errors import check_callable, check_int
from blockalloc.core.tracebacks import BriefTraceback
from blockalloc.formats.base import Format
from blockalloc.formats.batch import Batch, Record_co
from blockalloc.formats.filescan import FileScan
from blockalloc.io.listing.inputs import Inputs, PathLike, Paths, StorageOptions, output_path
from blockalloc.runtime.settings import Settings
from blockalloc.steps.base import Step

if TYPE_CHECKING:
    from blockalloc.api.share import SharedSource
    from blockalloc.sinks.append import Output

Result = TypeVar("Result")
Key = TypeVar("Key")
Value = TypeVar("Value")
# Not in terms of Result: operator.add is typed with Any, which would then become the type of the result.
Combine = Callable[[Any, Any], object]

_NO_INITIAL: Any = ...
_THREADS_WILL_DO = frozenset(ReduceOptions.__optional_keys__) - {
    "threads",
    "client",
    "init",
    "timeout",
    "worker_memory",
}


@final
class Source(Generic[Record_co]):
    """Files and their format. Each method scans them afresh, and gives the records of a serial read exactly once.

    The functions may be lambdas or come from a notebook. They run in other processes unless the options say otherwise,
    and may run twice for a batch whose worker died.
    """

    _steps: tuple[Step, ...] = ()

    def __init__(self, paths: Paths, format: Format, storage_options: StorageOptions = None) -> None:
        self._format = format
        self._inputs = Inputs(paths, format.structured, storage_options)

    def each(self, fn: Callable[[Record_co], Result]) -> "Source[Result]":
        """A Source whose records are `fn(record)`. Nothing runs until it is scanned, and then in the workers."""
        return self._then(Step(fn, filters=False))

    @overload
    def filter(self, fn: Callable[[Record_co], TypeGuard[Result]]) -> "Source[Result]": ...
    @overload
    def filter(self, fn: Callable[[Record_co], object]) -> "Source[Record_co]": ...
    def filter(self, fn: Callable[[Record_co], object]) -> "Source[Any]":
        """A Source of the records for which `fn` is true."""
        return self._then(Step(fn, filters=True))

    def shard(self, index: int, count: int) -> "Source[Record_co]":
        """One of `count` disjoint stretches of the input, from 0. In order and joined, they are this source's records.

        They depend only on the files' names and sizes, so that jobs which share nothing else agree on them.
        """
        count = check_int("count", count, 1)
        self._refuse_pipes("shard()")
        source = copy.copy(self)
        source._inputs = copy.copy(self._inputs)
        source._inputs.shards += ((check_int("index", index, 0, count - 1), count),)
        return source

    def iter(self, ordered: bool = True, **options: Unpack[MapOptions]) -> Generator[Record_co, None, None]:
        """A lazy iterator of the records. Workers run only a little ahead of it, and stop when it is closed."""
        from blockalloc.sinks.iterate import iterate

        settings = check_options("iter", MapOptions.__optional_keys__, options, ordered)
        return iterate(self._scan(settings, ordered, by_record=True), ordered, settings)

    def __iter__(self) -> Generator[Record_co, None, None]:
        return self.iter()

    def count(self, **options: Unpack[ReduceOptions]) -> int:
        """The number of records that iterating would give. Each is decoded or parsed, so a bad one is noticed."""
        from blockalloc.sinks.reduce import reduce
        from blockalloc.steps.chain import count_records

        settings = check_options("count", ReduceOptions.__optional_keys__, options)
        scan = self._scan(settings, by_record=self._format.fallible)
        if scan.chain is None and not self._format.counts_in_python and _THREADS_WILL_DO.issuperset(options):
            settings = settings._replace(threads=True)  # they start sooner
        with BriefTraceback():
            count: int = reduce(scan, count_records, operator.add, [0], settings)
        return count

    def head(self, n: int = 5) -> list[Record_co]:
        """The first `n` records, computed in the caller. It reads no more than it needs."""
        from blockalloc.sinks.iterate import head

        n = check_int("n", n, 0)
        with BriefTraceback():
            return head(self._scan(Settings(), ordered=True, by_record=True), n)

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
        from blockalloc.sinks.reduce import reduce

        settings = check_options("reduce", ReduceOptions.__optional_keys__, options)
        check_callable("fn", fn)
        check_callable("combine", combine)
        initials = [] if initial is _NO_INITIAL else [copy.deepcopy(initial)]
        with BriefTraceback():
            result: Result = reduce(self._scan(settings), fn, combine, initials, settings)
        return result

    def map(
        self, fn: Callable[[Batch[Record_co]], Result], ordered: bool = True, **options: Unpack[MapOptions]
    ) -> Generator[Result, None, None]:
        """A lazy iterator of `fn(batch)`. Workers run only a little ahead of it, and stop when it is closed."""
        from blockalloc.sinks.stream import map_batches

        settings = check_options("map", MapOptions.__optional_keys__, options, ordered)
        check_callable("fn", fn)
        return map_batches(self._scan(settings, ordered), fn, ordered, settings)

    def save(
        self,
        path: PathLike,
        fn: Callable[[Batch[Record_co]], Iterable[Any] | None] | None = None,
        *,
        by: Callable[[Any], object] | None = None,
        shard_bytes: int | None = None,
        header: Sequence[str] | bool | None = None,
        excel: bool = False,
        ordered: bool = True,
        **options: Unpack[WriteOptions],
    ) -> dict[str, int]:
        """Write the records, or those that each `fn(batch)` returns. Returns the number of records in each file.

        The name says the format (.jsonl, .json, .csv, .tsv, else lines) and the codec (.gz, .zst, .bz2, .xz). "-" is
        standard output. It may hold `{shard}`, for a new file after about `shard_bytes` of uncompressed output (1 GiB
        by default); `{key}`, for `by(record)`; and `{input}`. No file appears unless the scan succeeds.

        A CSV's `header` is by default the dicts' keys, or an unchanged source's own; False writes none. `excel` adds
        a byte-order mark, and keeps text that looks like a formula as text.
        """
        from blockalloc.sinks.files.save import save

        settings = check_options("save", WriteOptions.__optional_keys__, options, ordered)
        scan_for = functools.partial(self._scan_over, settings, ordered, fn is None and self._format.fallible)
        arguments = output_path(path), fn, by, shard_bytes, header, excel, ordered
        with BriefTraceback():
            return save(self._inputs_for(settings), scan_for, *arguments, settings)

    def write(
        self,
        path: PathLike,
        fn: Callable[[Batch[Record_co]], "Output"],
        ordered: bool = True,
        *,
        compression: Literal["gzip", "zstd", "bz2", "xz"] | None = None,
        shard_bytes: int | None = None,
        **options: Unpack[WriteOptions],
    ) -> None:
        """Write each `fn(batch)` to `path`, which appears whole and durable or is left as it was.

        `fn` returns a buffer, a str (written as UTF-8), an iterable of those, or None. Nothing is added between them.
        With `compression` or `shard_bytes`, `path` may hold `{shard}` and `{input}` as for `save`.
        """
        from blockalloc.sinks.append import write

        settings = check_options("write", WriteOptions.__optional_keys__, options, ordered)
        check_callable("fn", fn)
        scan_for = functools.partial(self._scan_over, settings, ordered, False)
        arguments = output_path(path), fn, ordered, compression, shard_bytes
        with BriefTraceback():
            write(self._inputs_for(settings), scan_for, *arguments, settings)

    def aggregate(
        self,
        fn: Callable[[Batch[Record_co]], Mapping[Key, Value] | Iterable[tuple[Key, Value]]],
        combine: Combine,
        memory: int | None = None,
        **options: Unpack[LocalOptions],
    ) -> Generator[tuple[Key, Value], None, None]:
        """A lazy iterator of (key, combined value), in no order, over the mappings or pairs that `fn` returns.

        All workers together keep to about `memory` bytes, by default a quarter of what is available, and spill the
        rest to a temporary file.
        """
        from blockalloc.sinks.exchange.aggregate import aggregate

        settings = check_options("aggregate", LocalOptions.__optional_keys__, options)
        check_callable("fn", fn)
        check_callable("combine", combine)
        budget = None if memory is None else check_int("memory", memory, 1)
        return aggregate(self._scan(settings), fn, combine, budget, settings)

    def share(self, **options: Unpack[ShareOptions]) -> "SharedSource[Record_co]":
        """The batches, for your own Pool, threads or DataLoader to draw from. Use it in a `with` block."""
        from blockalloc.api.share import SharedSource

        settings = check_options("share", ShareOptions.__optional_keys__, options)
        self._refuse_pipes("share()")
        return SharedSource(self._scan(settings), settings)

    def __fingerprint__(self) -> object:
        paths = [(path, self._inputs.location(path)) for path in self._inputs.paths]
        shards = {"_shards": self._inputs.shards} if self._inputs.shards else {}
        return {"_format": self._format, "_paths": paths} | ({"_steps": self._steps} if self._steps else {}) | shards

    def __repr__(self) -> str:
        paths = self._inputs.paths
        others = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
        steps = "".join(".filter(...)" if step.filters else ".each(...)" for step in self._steps)
        steps += "".join(f".shard{shard}" for shard in self._inputs.shards)
        return f"<Source {self._format.options}{steps} of {paths[0]!r}{others}>"

    def _then(self, step: Step) -> "Source[Any]":
        check_callable("fn", step.function)
        source = copy.copy(self)
        source._steps = (*self._steps, step)
        return source

    def _scan(self, settings: Settings, ordered: bool = False, by_record: bool = False) -> FileScan:
        return self._scan_over(settings, ordered, by_record, self._inputs_for(settings))

    def _inputs_for(self, settings: Settings) -> Inputs:
        inputs = self._inputs
        if settings.client is not None:
            self._refuse_pipes("`client`")
        if settings.checkpoint:
            self._refuse_pipes("`checkpoint`")
            inputs = inputs.without(settings.checkpoint)  # it may lie in a folder that is being scanned
            if unfiltered := self._inputs.unfiltered():
                from blockalloc.checkpoint.file import count_stored_inputs

                # A job that release 0.1 began is finished with the files that it began with.
                unfiltered = unfiltered.without(settings.checkpoint)
                inputs = unfiltered if count_stored_inputs(settings.checkpoint) == len(unfiltered.paths) else inputs
        return inputs

    def _scan_over(self, settings: Settings, ordered: bool, by_record: bool, inputs: Inputs) -> FileScan:
        if inputs.shards:
            from blockalloc.io.listing.shards import take_shard

            inputs = take_shard(inputs)
        scan = FileScan(self._format, inputs, settings.batch_bytes, ordered, one_host=settings.client is None)
        skips = settings.on_error != "raise"
        if by_record or self._steps or (skips and self._format.fallible):
            from blockalloc.steps.chain import RecordChain

            scan.numbers_lines = callable(settings.on_error)
            scan.chain = RecordChain(self._steps, skips, explains_all=callable(settings.on_error))
        return scan

    def _refuse_pipes(self, feature: str) -> None:
        for pipe in self._inputs.pipes.values():
            raise ValueError(
                f"{feature} cannot be used with {pipe.name}, a pipe, an open file or a URL without ranges, which only "
                "this process can read, and only once in a scan; save it to a file and pass that path"
            )
