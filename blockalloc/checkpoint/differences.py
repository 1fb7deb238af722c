"""Whether a stored header is this scan's, and if not, what differs."""

import datetime
import itertools
import re
from collections.abc import Mapping
from typing import Any

from blockalloc.core.errors import CheckpointRefusedError, FileChangedError

STEPS = "each and filter"  # among the functions: which of those there are, if any

Header = Mapping[str, Any]


class CheckpointInputError(CheckpointRefusedError, FileChangedError):
    """The checkpoint is of other input."""


def check_arguments(path: str, stored: Header, ours: Header) -> None:
    for field in ("operation", "format"):
        if stored[field] != ours[field]:
            raise CheckpointRefusedError(
                f"the checkpoint {path} is for {_other_call(stored[field], ours[field])}; pass the same arguments, or "
                "delete it to start again"
            )
    if stored["exchanges"] != ours["exchanges"]:
        raise CheckpointRefusedError(
            f"the checkpoint {path} is for a chain with {stored['exchanges'] or 'no exchange'}, but this one has "
            f"{ours['exchanges'] or 'none'}, and so spills other records; pass the same arguments, or delete "
            "it to start again"
        )
    inputs = stored["inputs"]
    if inputs != ours["inputs"]:
        raise CheckpointInputError(
            f"the input has changed since the checkpoint {path} was written: "
            f"{_other_input(inputs, ours['inputs'])}. Restore that, or delete the checkpoint to start again"
        )
    if stored["key"] not in (None, ours["key"]):
        raise CheckpointRefusedError(
            f"the checkpoint {path} was written with another checkpoint_key, {stored['key']}; pass that, or delete it "
            "to start again"
        )


def check_functions(
    path: str, stored: Mapping[str, Any], ours: Mapping[str, str], functions: Mapping[str, Any]
) -> None:
    """Raise if the digests differ. A label that is not stored, or has None, is of a value that the scan changes."""
    labels = [label for label, digest in stored.items() if digest is not None and ours.get(label) != digest]
    if stored.get(STEPS) != ours.get(STEPS):
        change = "there are other `each` and `filter` steps"
    elif labels:
        label = min(labels, key=lambda label: "._" in label)  # a name that the user knows, if there is one
        change = _other_function(label, stored[label], ours.get(label), functions)
    else:
        return
    raise CheckpointRefusedError(
        f"the functions have changed since the checkpoint {path} was written: {change}. If the results so far still "
        "hold, pass any checkpoint_key to carry on; else delete the checkpoint to start again"
    )


def _other_call(stored: str, ours: str) -> str:
    """How two calls differ. Each is a name and its arguments; a shard's format ends with its window."""
    (call, _, window), (our_call, _, our_window) = (text.partition(", a shard with") for text in (stored, ours))
    if call == our_call:
        return "another shard of this source" if window and our_window else "a shard" if window else "the whole source"
    if call.partition("(")[0] != our_call.partition("(")[0]:
        return f"{call.partition('(')[0].replace('reduce', 'reduce() or count')}(), not {our_call.partition('(')[0]}()"
    before, now = (re.split(r", (?=\w+=)", text.partition("(")[2][:-1]) for text in (call, our_call))
    was, is_now = (", ".join(a for a in one if a not in other) for one, other in ((before, now), (now, before)))
    return f"{call.partition('(')[0]}() with {was or 'the default'}, but this call has {is_now or 'the default'}"


def _other_input(stored: list[list[Any]], ours: list[list[Any]]) -> str:
    """How two lists of inputs differ. Each input is a name, a size, a modification time and a digest."""
    before, now = next(pair for pair in itertools.zip_longest(stored, ours) if pair[0] != pair[1])
    if not (before and now and before[0] == now[0]):
        if before and all(found[0] != before[0] for found in ours):
            return f"{before[0]} is no longer among the files" + (f", and {now[0]} is in its place" if now else "")
        if now and all(found[0] != now[0] for found in stored):
            return f"{now[0]} is new"
        return f"the files are others, or in another order, from {(now or before)[0]} on"
    if now[2] is None:  # a sequence has no time
        if before[1] != now[1]:
            return f"there were {before[1]:,} items, and now there are {now[1]:,}"
        return "the items are others, or in another order"
    if before[1] != now[1]:
        return f"{now[0]} had {before[1]:,} bytes, and now has {now[1]:,}"
    if before[3] != now[3]:
        return f"{now[0]} has other content"
    was, is_now = (datetime.datetime.fromtimestamp(found[2] / 1e9).isoformat(" ") for found in (before, now))
    return f"the modification time of {now[0]} was {was}, and is now {is_now}"


def _other_function(label: str, stored: str, ours: str | None, functions: Mapping[str, Any]) -> str:
    role = re.split(r"[.\[]", label)[0]
    method, _, number = role.partition(" ")
    name = getattr(functions.get(role), "__name__", None)
    described = f"the `{method}` function of step {number}" if number else f"`{role}`"
    if name == "count_records":
        return "it is for reduce(), not count()"
    if label == role:
        return f"{described}{f', {name},' if name else ''} has other code or defaults, or is another function"
    value = (name if number and name else method) + label.removeprefix(role)
    if stored[0] == "=" and ours and ours[0] == "=":
        return f"`{value}`, which {described} uses, was {stored[1:]} and is now {ours[1:]}"
    if ours and stored.split()[1:2] == ours.split()[1:2] and stored.split()[2:] != ours.split()[2:]:
        return (
            f"`{value}`, which {described} uses, has the same keys or items in another order, as happens when it is "
            "built from a set (for a new job, sort the set or set PYTHONHASHSEED)"
        )
    return f"`{value}`, which {described} uses, {'is no longer there' if ours is None else 'is not the same'}"
