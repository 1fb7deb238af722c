"""What a step is, and the four that a Source has."""

import functools
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from blockalloc.core.errors import check_int, is_async, is_lazy

MOST_EXPANSIONS = 16  # in one chain, since a worker names its place in each of them in shared memory
LOOP_THREAD = "step-loop"  # its name
_ASYNC_GENERATOR = 0x200  # inspect.CO_ASYNC_GENERATOR, whose module is slow to import

Path = tuple[int, ...]  # an item's place in its input record: its index in each expansion that it came of


class NeverSkipped(Exception):
    """Wraps an error that says nothing of the record, and so ends the scan whatever `on_error` is."""


class Step:
    """Records in, records out. A subclass gives `method` and `apply`.

    The engine knows which input record each one came from, so bad records, timeouts, order and checkpoints need
    nothing of a step.
    """

    method: str  # of Source. Checkpoints know the step by this and its function
    drops = True  # it may give nothing for a record
    expands = True  # it may give several
    changes = True  # what it gives may differ from what it was given
    ends_stage = False  # it needs all the records before it gives any, so it is an exchange
    size: int | None = None  # of the lists that its function takes, if it does

    def __init__(self, function: Callable[[Any], Any], name: str | None = None, concurrency: int | None = None) -> None:
        if not callable(function):
            raise TypeError(f"fn must be callable, not {type(function).__name__}")
        if not isinstance(name, str | None):
            raise TypeError(f"name must be a str, not {name!r}")
        self.function, inner = function, _unwrapped(function)
        self.name = name_of(function) if name is None else name
        self.concurrency = None if concurrency is None else check_int("concurrency", concurrency, 1, 1 << 20)
        self.is_async = is_async(inner) or is_async(type(inner).__call__)
        if not self.expands and is_lazy(inner, _ASYNC_GENERATOR):
            raise TypeError(f"{self.method}() needs one result, but {self.name} is an async generator; use flat_map()")

    def __str__(self) -> str:
        """As it was called for, with each function's name."""
        options = {"size": self.size, "concurrency": self.concurrency} | self.arguments()
        options = {key: value for key, value in options.items() if value is not None and value is not False}
        given = [f"{key}={name_of(value) if callable(value) else value}" for key, value in options.items()]
        first = [] if self.function is None else [name_of(self.function) if self.ends_stage else self.name]
        return f"{self.method}({', '.join(first + given)})"

    def arguments(self) -> dict[str, Any]:
        """Whatever else decides its results, for a checkpoint: the attributes that a subclass adds."""
        ours = ("function", "name", "concurrency", "is_async", "size")
        return {name: value for name, value in vars(self).items() if name not in ours}

    @property
    def in_background(self) -> bool:
        """Whether its calls run in threads or on an event loop, while the worker carries on."""
        return self.concurrency is not None or self.is_async

    @property
    def reads_ahead(self) -> bool:
        """Whether it takes more records before it has answered for the last, so that its chain needs a Window."""
        return self.in_background or self.size is not None

    def apply(self, record: Any) -> Iterable[Any]:
        """The records that come of one."""
        raise NotImplementedError


class Each(Step):
    method, drops, expands = "each", False, False


class Filter(Step):
    method, expands, changes = "filter", False, False


class FlatMap(Step):
    method = "flat_map"

    def apply(self, record: Any) -> Iterable[Any]:
        return self.items_of(self.function(record))

    def items_of(self, result: Any) -> Iterable[Any]:
        if type(result) is list:
            return result
        is_one = isinstance(result, str | bytes | bytearray | Mapping) or hasattr(result, "columns")  # a table
        if is_one or not (result is None or _is_iterable(result)):
            refuse_unawaited(result)
            raise TypeError(
                f"the `flat_map` function gave {_a(result)}, where it must give a list or a generator of records, or "
                "None. For one record, return [record], or use each()"
            )
        return () if result is None else result


class EachBatch(Step):
    method, drops, expands = "each_batch", False, False

    def __init__(self, function: Callable[[Any], Any], size: int, name: str | None, concurrency: int | None) -> None:
        super().__init__(function, name, concurrency)
        self.size = check_int("size", size, 1)

    def results_of(self, result: Any, count: int) -> list[Any]:
        """What the function gave for `count` records, as a list."""
        refuse_unawaited(result)
        if isinstance(result, str | bytes | Mapping | set) or hasattr(result, "columns") or not _is_iterable(result):
            problem = TypeError(f"the `each_batch` function gave {_a(result)}; {_ONE_FOR_EACH}")
            raise NeverSkipped(problem)
        if len(results := list(result)) != count:
            remedy = "To drop records, return None for them and filter() afterwards"
            problem_text = f"the `each_batch` function gave {len(results)} results for {count} records"
            raise NeverSkipped(ValueError(f"{problem_text}; {_ONE_FOR_EACH}. {remedy}"))
        return results


def name_of(function: Any) -> str:
    return str(getattr(inner := _unwrapped(function), "__name__", type(inner).__name__))


def _unwrapped(function: Any) -> Any:
    return _unwrapped(function.func) if isinstance(function, functools.partial) else function


_BOOL = "return True or False"
_ONE_FOR_EACH = "it must give a list, tuple or array with one result for each record"


def _a(value: object) -> str:
    return f"{'an' if (name := type(value).__name__)[0] in 'aeiouAEIOU' else 'a'} {name}"


def refuse_blocking_the_loop(steps: Iterable[Step]) -> None:
    if threading.current_thread().name == LOOP_THREAD and any(step.is_async for step in steps):
        raise RuntimeError(
            "a scan inside an `async def` step blocks the event loop that its own steps need; "
            "run it with `await asyncio.to_thread(...)`"
        )


def _is_iterable(value: object) -> bool:
    return hasattr(value, "__iter__") or (hasattr(value, "__getitem__") and hasattr(value, "__len__"))


def refuse_unawaited(result: Any) -> None:
    """Raise if a plain function gave what an `async def` does."""
    if (kind := type(result).__name__) in ("coroutine", "async_generator"):
        if kind == "coroutine":
            result.close()  # or Python would warn of it too
        remedy = "pass the `async def` itself, or a functools.partial of it, rather than a lambda or plain function"
        raise NeverSkipped(TypeError(f"the function gave a {kind}, but is not an `async def`; {remedy}"))


def is_kept(verdict: Any) -> bool:
    """What a filter's result says."""
    refuse_unawaited(verdict)
    if type(verdict).__name__ == "generator":
        raise NeverSkipped(TypeError("the `filter` function gave a generator, which is always true; " + _BOOL))
    return bool(verdict)
