"""A function's results on their way to the caller. A scan in threads imports no pickler."""

import io
import itertools
import sys
from collections.abc import Iterator
from typing import Any

PLAIN_TYPES = frozenset([bytes, str, int, float, bool, type(None)])  # these travel as they are

_WEIGHED_ITEMS = 4


def dump_result(result: Any) -> bytes:
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(result, 5))
    except Exception as error:
        error.add_note(
            "The function's result cannot be sent from its worker. Return plain data, such as a list rather than a "
            "generator, or pass threads=True."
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


def weigh(result: Any, depth: int = 2) -> int:
    """Roughly its bytes. Threads pickle nothing, so a container is judged by its first few items."""
    size, nbytes = sys.getsizeof(result), getattr(result, "nbytes", 0)
    if depth and type(result) in (list, tuple, set, dict) and result:
        sample = list(itertools.islice(result.values() if type(result) is dict else result, _WEIGHED_ITEMS))
        size += sum(weigh(item, depth - 1) for item in sample) * len(result) // len(sample)
    return max(size, nbytes) if isinstance(nbytes, int) else size
