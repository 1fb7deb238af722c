"""Where the bytes of unfinished files are kept, between the worker that makes them and the store that gets them."""

from collections.abc import Callable, Mapping
from typing import Any

from blockalloc.io.staging.base import Staging
from blockalloc.io.staging.folder import LocalStaging
from blockalloc.runtime.settings import Settings
from blockalloc.sinks.files.contents.base import Contents
from blockalloc.sinks.files.contents.direct import DirectContents

__all__ = ["Contents", "open_contents"]


def open_contents(
    staging: Staging,
    settings: Settings,
    state: Mapping[str, Any],
    name_of: Callable[[int], str | None],
    is_durable: bool,
    lengths: Mapping[int, int],
) -> Contents:
    """`state` and `lengths` are a checkpoint's. `name_of` gives a file's name, if it can be sent as it is."""
    if isinstance(staging, LocalStaging) and "ledger" not in state:
        for number, length in lengths.items():
            staging.cut_back(number, length)
        if settings.client is None:
            return DirectContents(staging, settings, is_durable)
    from blockalloc.sinks.files.contents.ledger import Ledger

    ledger = Ledger(staging, settings, name_of)
    if "ledger" in state:
        ledger.restore(state["ledger"])
    else:
        ledger.adopt(lengths)
    return ledger
