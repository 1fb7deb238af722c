"""ba.merge, the usual `combine` for counts."""

from collections.abc import Mapping, MutableMapping
from typing import Any, TypeVar

Totals = TypeVar("Totals", bound=MutableMapping[Any, Any])


def merge(a: Totals, b: Mapping[Any, Any], /) -> Totals:
    """Add `b`'s values to `a`'s, key by key, and return `a`.

    Unlike `+` on Counters, it does not copy `a`, and it keeps totals that are zero or negative.
    """
    # Checkpoints know this by its name and as a Python function, so it can be neither wrapped nor compiled.
    if not (hasattr(a, "__setitem__") and hasattr(a, "items") and hasattr(b, "items")):
        raise TypeError(
            f"merge sums two mappings, not {type(a).__name__} and {type(b).__name__}; for numbers use operator.add"
        )
    for key, value in b.items():
        a[key] = a[key] + value if key in a else value
    return a
