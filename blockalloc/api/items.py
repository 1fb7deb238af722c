"""items(), which makes a Source of what is already in memory."""

import os
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import TYPE_CHECKING, Any, TypeVar, overload

from blockalloc.api.source import Source
from blockalloc.formats.sequence import SequenceFormat
from blockalloc.io.listing.sequence import SequenceInputs, is_array

if TYPE_CHECKING:
    from numpy.typing import NDArray

Item = TypeVar("Item")

_MOST_ITEMS = 1 << 60


@overload
def items(sequence: Sequence[Item]) -> Source[Item]: ...
@overload
def items(sequence: "NDArray[Any]") -> Source[Any]: ...
def items(sequence: Any) -> Source[Any]:
    """The items of a list, tuple, range or NumPy array: URLs, ids or paths, for example.

    Offsets are indexes, and `batch_bytes`, `progress` and `stats` count items. Worker processes get pickled copies.
    """
    is_text = isinstance(sequence, str | bytes | bytearray | memoryview)
    if is_text or not (isinstance(sequence, Sequence) or (is_array(sequence) and sequence.ndim)):
        raise TypeError(
            f"items() needs a list, tuple, range or NumPy array, not {type(sequence).__name__}; {_remedy(sequence)}"
        )
    if isinstance(sequence, range) and sequence[_MOST_ITEMS:]:
        raise ValueError(f"{sequence} is too long; items() takes at most 2**60 items")
    return Source(SequenceInputs(sequence), SequenceFormat())


def _remedy(given: object) -> str:
    if isinstance(given, str | bytes | bytearray | memoryview | os.PathLike):
        return "for one item pass [value], and to read a file use lines(), jsonl() or csv()"
    if isinstance(given, Mapping):
        return "pass list(mapping.items()), or list(mapping) for its keys"
    if isinstance(given, Set):
        return "pass sorted(values) or list(values), so that each has an index"
    if hasattr(given, "columns"):
        return "pass a list of its rows, such as frame.to_dict('records') in pandas or frame.to_dicts() in Polars"
    if isinstance(given, Iterable) and not is_array(given):
        return "pass list(values), or save them to a file and scan that if they do not fit in memory"
    return "for one item pass [value]"
