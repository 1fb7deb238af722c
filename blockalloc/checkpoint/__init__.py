"""Resuming a scan: the checkpoint's file, the fingerprint of its functions, and when to save."""

from typing import Any

from blockalloc.checkpoint.base import Checkpoint
from blockalloc.engine.options import Settings
from blockalloc.formats.fileplan import FilePlan

__all__ = ["Checkpoint", "open_checkpoint"]


def open_checkpoint(plan: FilePlan, settings: Settings, operation: str, functions: dict[str, Any]) -> Checkpoint:
    if settings.checkpoint is None:
        return Checkpoint(plan.gaps())
    from blockalloc.checkpoint.saving import SavedCheckpoint

    return SavedCheckpoint(
        settings.checkpoint, settings.checkpoint_key, plan, operation, functions | {"init": settings.init}
    )
