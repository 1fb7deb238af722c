"""The stage that turns unfinished files into drafts: it joins their stretches, or converts them."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from blockalloc.io.staging.base import Draft, Staging, Written
from blockalloc.io.storage.folder import Folder
from blockalloc.io.storage.stretches import Stretch, fetch, length_of, stream
from blockalloc.runtime.settings import Flow, Settings
from blockalloc.sinks.base import RunStage, Sink
from blockalloc.sinks.files.tasks import Task, run_tasks

Convert = Callable[[Iterable[Any]], Iterable[Any]]  # from a file's buffers to those of its final form

_SMALL_BYTES = 1 << 20  # smaller shares are fetched together, since they lie side by side
_BUNDLE_BYTES, _CONVERTED_BUNDLE_BYTES = 16 << 20, 1 << 20
_TASK_BYTES = 256 << 20
_REQUEST_BYTES = 32 << 10  # what a small share counts as
_WAITING_THREADS = 4


class Unfinished(NamedTuple):
    name: str
    stretches: list[Stretch]
    draft: Draft | None
    convert: Convert | None
    size: int  # how much work converting it is


class _Order(NamedTuple):
    file: int
    draft: Draft
    place: int
    share: list[Stretch]
    convert: Convert | None


def assemble(run: RunStage, staging: Staging, settings: Settings, files: list[Unfinished]) -> list[Draft]:
    """A whole and durable draft for each."""
    drafts = [file.draft or staging.draft(file.name) for file in files]
    _side_by_side(staging.files, lambda draft: draft.begin(), drafts)
    bundles = _bundles(itertools.chain.from_iterable(map(_orders, itertools.count(), files, drafts)))
    if staging.files.is_remote and settings.client is None and not any(file.convert for file in files):
        settings = settings._replace(workers=_WAITING_THREADS)
    carry_out = functools.partial(_carry_out, staging.files)
    for results in run_tasks(run, bundles, lambda: Sink(carry_out, Flow()), settings, most_bytes=_TASK_BYTES):
        for index, written in results:
            drafts[index].add(written)
    staging.sync([draft.number for draft in drafts])
    return drafts


def _orders(index: int, file: Unfinished, draft: Draft) -> Iterator[tuple[_Order, int]]:
    if file.convert:
        yield _Order(index, draft, 0, file.stretches, file.convert), file.size
        return
    for place, share in draft.divide(file.stretches):
        yield _Order(index, draft, place, share, None), length_of(share)


def _bundles(orders: Iterable[tuple[_Order, int]]) -> Iterator[tuple[list[_Order], int]]:
    bundle, total = list[_Order](), 0
    for order, size in orders:
        if size >= _SMALL_BYTES:
            yield [order], size
            continue
        bundle.append(order)
        total += size if order.convert else max(size, _REQUEST_BYTES)
        if total >= (_CONVERTED_BUNDLE_BYTES if order.convert else _BUNDLE_BYTES):
            yield bundle, total
            bundle, total = [], 0
    if bundle:
        yield bundle, total


def _carry_out(source: Folder, task: Task) -> list[tuple[int, Written]]:
    results = []
    for bundle in task.items:
        if len(bundle) > 1:
            buffers = iter(fetch(source, [stretch for order in bundle for stretch in order.share]))
            bundle = [order._replace(share=[next(buffers) for _ in order.share]) for order in bundle]
        results += _side_by_side(source, functools.partial(_write, source), bundle)
    return results


def _write(source: Folder, order: _Order) -> tuple[int, Written]:
    if order.convert:
        return order.file, order.draft.write(order.convert(stream(source, order.share)))
    return order.file, order.draft.copy(order.place, source, order.share)


def _side_by_side(folder: Folder, function: Callable[[Any], Any], items: list[Any]) -> list[Any]:
    if not folder.is_remote or len(items) < 2:
        return list(map(function, items))
    from blockalloc.io.storage.remote import for_each

    return for_each(function, items)
