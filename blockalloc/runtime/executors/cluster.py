"""What a plan needs to know of a Dask cluster. It does not import Dask."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any

from blockalloc.io.storage.folder import Folder
from blockalloc.io.storage.sharing import Purpose, check_seen

_THREADS_IF_EMPTY = 24
_USUAL_THREAD_BYTES = 1 << 30
_PROBE_SECONDS = 10.0


def threads_to_plan_for(client: Any) -> int:
    return int(sum(client.nthreads().values())) or _THREADS_IF_EMPTY


def memory_of_a_thread(client: Any) -> int:
    workers = client.scheduler_info().get("workers", {}).values()
    limits = (worker["memory_limit"] // worker["nthreads"] for worker in workers if worker.get("memory_limit"))
    return int(min(limits, default=_USUAL_THREAD_BYTES))


def run_everywhere(client: Any, seconds: float, function: Callable[..., Any], *arguments: Any) -> list[Any]:
    """What it gives on each worker; nothing if one has stopped answering."""
    results: list[Any] = []

    def run() -> None:
        with contextlib.suppress(Exception):
            results.extend(client.run(function, *arguments, on_error="ignore").values())

    (thread := threading.Thread(target=run, name="blockalloc-broadcast", daemon=True)).start()
    thread.join(seconds)
    return results[:]


def check_workers_see(client: Any, folder: Folder, purpose: Purpose) -> None:
    """Ask those that are there now. Every worker also looks before it writes."""
    for error in filter(None, run_everywhere(client, _PROBE_SECONDS, _look, folder, purpose)):
        raise error


async def _look(folder: Folder, purpose: Purpose) -> OSError | None:
    import asyncio

    try:
        await asyncio.to_thread(check_seen, folder, purpose)  # the worker's loop must go on answering
    except OSError as error:
        return error
    return None
