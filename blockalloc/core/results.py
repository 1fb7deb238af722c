"""A function's results on their way to the caller. A scan in threads imports no pickler."""

import io
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

Dumped = TypeVar("Dumped")

PLAIN_TYPES = frozenset([bytes, str, int, float, bool, type(None)])  # these travel as they are
_ROOMY_LIMIT = 4000


def dump_result(result: Any) -> bytes:
    import pickle

    from blockalloc.core.pickling import dumps

    try:
        try:
            return dumps(result)
        except (RecursionError, pickle.PicklingError):
            return with_more_room(dumps, result)
    except Exception as error:
        error.add_note(
            "The function's result cannot be sent from its worker. Return plain data, such as a list rather than a "
            "generator. Without Dask, threads=True needs no pickling."
        )
        raise


def with_more_room(dumps: Callable[[Any], Dumped], result: Any) -> Dumped:
    """pickle recurses twice for each level of nesting, so it fails on values that a parser gave."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _ROOMY_LIMIT))
    try:
        return dumps(result)
    finally:
        sys.setrecursionlimit(limit)


def load_results(pickles: io.BytesIO) -> Iterator[Any]:
    while pickles.tell() < len(pickles.getvalue()):
        yield load_result(pickles)


def load_result(pickled: bytes | io.BytesIO) -> Any:
    import pickle

    try:
        return pickle.load(pickled) if isinstance(pickled, io.BytesIO) else pickle.loads(pickled)
    except Exception as error:
        error.add_note("while unpickling a worker's result; return plain data, or define its class in a module")
        raise
