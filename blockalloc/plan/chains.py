"""Whether a stage needs a chain."""

from typing import TYPE_CHECKING

from blockalloc.formats.base import Format
from blockalloc.runtime.settings import Settings
from blockalloc.steps.base import Step

if TYPE_CHECKING:
    from blockalloc.steps.chain import Chain


def chain_for(steps: tuple[Step, ...], format: Format, settings: Settings, by_record: bool) -> "Chain | None":
    """`by_record` has each record read by the chain even if there are no steps, so that a bad one is noticed."""
    skips = settings.on_error != "raise"
    if not (by_record or steps or (skips and format.fallible)):
        return None
    from blockalloc.steps.chain import Chain

    return Chain(steps, skips, explains_all=callable(settings.on_error), timed=settings.stats is not None)
