"""A function's results on their way to the caller. A scan in threads imports no pickler."""

import io
from collections.abc import Iterator
from typing import Any

PLAIN_TYPES = frozenset([bytes, str, int, float, bool, type(None)])  # these travel as they are


def dump_result(result: Any) -> bytes:
    from blockalloc.engine.pickling import dumps

    try:
        return dumps(result)
    except Exception as error:
        error.add_note(
            "The function's result cannot be sent from its worker. Return plain data, such as a list rather than a "
            "generator. Without Dask, threads=True needs no pickling."
        )
        raise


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
