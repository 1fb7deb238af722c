"""Resuming a scan: the checkpoint's file, the fingerprint of its functions, and when to save."""

from typing import Any

from blockalloc.checkpoint.base import Checkpoint
from blockalloc.formats.filescan import FileScan
from blockalloc.runtime.settings import Settings

__all__ = ["Checkpoint", "open_checkpoint"]


def open_checkpoint(scan: FileScan, settings: Settings, operation: str, functions: dict[str, Any]) -> Checkpoint:
    if settings.checkpoint is None:
        return Checkpoint(scan.gaps())
    from blockalloc.checkpoint.differences import STEPS
    from blockalloc.checkpoint.saving import SavedCheckpoint

    functions = functions | {"init": settings.init}
    if scan.chain and (steps := scan.chain.steps):
        names = [f"{'filter' if step.filters else 'each'} {number}" for number, step in enumerate(steps, 1)]
        functions |= {STEPS: " ".join(names)} | {name: step.function for name, step in zip(names, steps, strict=True)}
    return SavedCheckpoint(settings.checkpoint, settings.checkpoint_key, scan, operation, functions)
