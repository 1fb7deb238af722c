"""Calls that run while their worker carries on: in threads, or on an event loop."""

import atexit
import os
import queue
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from blockalloc.core.weights import Scale
from blockalloc.steps.base import EachBatch, Filter, FlatMap, Step, is_kept, refuse_unawaited

if TYPE_CHECKING:
    import asyncio

_CHUNK_BYTES, _CHUNK_SECONDS = 1 << 20, 0.5  # of a generator's items, which are then handed on
_PARTING_SECONDS = 0.25


class Call:
    """One call of a step's function, with a record or a list of them; or some more of a generator that one gave.

    For a step that expands, `result` is the items so far, and `rest` is None once there are no more.
    """

    def __init__(self, step: Step, argument: Any, rest: Any = None, skip: int = 0) -> None:
        self.step, self._argument, self.rest, self.skip = step, argument, rest, skip
        self.result: Any = [] if step.expands else None
        self.error: BaseException | None = None
        self.made = self.ended = time.monotonic()
        self.began: float | None = None
        self.moved = self.made  # when it last began, or gave an item
        self.task: asyncio.Task[None] | None = None
        self._count = len(argument) if step.size else 0
        self._weight, self._scale = 0, Scale() if step.expands else None

    def run(self) -> None:
        self.began = self.moved = time.monotonic()
        try:
            if self.rest is None:
                self._take(self.step.function(self._argument))
            if self.rest is not None:
                self._take_items(self.rest)
        except BaseException as error:
            self.error, self.rest = error, None
        self.ended, self._argument = time.monotonic(), None

    async def run_async(self) -> None:
        self.began = self.moved = time.monotonic()
        try:
            if self.rest is None:
                result = self.step.function(self._argument)
                self._take(result if hasattr(result, "__anext__") else await result)
            if hasattr(self.rest, "__anext__"):
                async for item in self.rest:
                    if self._add(item):
                        break
                else:
                    self.rest = None
            elif self.rest is not None:
                self._take_items(self.rest)
        except BaseException as error:
            self.error, self.rest = error, None
        self.ended, self._argument = time.monotonic(), None

    def _take(self, result: Any) -> None:
        step = self.step
        if isinstance(step, FlatMap):
            self.rest = result if step.is_async and hasattr(result, "__anext__") else iter(step.items_of(result))
        elif isinstance(step, EachBatch):
            self.result = step.results_of(result, self._count)
        elif isinstance(step, Filter):
            self.result = is_kept(result)
        else:
            refuse_unawaited(result)
            self.result = result

    def _take_items(self, items: Iterator[Any]) -> None:
        if not any(map(self._add, items)):
            self.rest = None

    def _add(self, item: Any) -> bool:
        """Take a generator's item, and say whether that is enough for now."""
        assert self._scale and self.began
        self.moved = time.monotonic()
        if self.skip:
            self.skip -= 1
            return False
        self.result.append(item)
        self._weight += self._scale.weigh(item, _CHUNK_BYTES) + 200  # with what the window keeps for it
        return self._weight > _CHUNK_BYTES or self.moved - self.began > _CHUNK_SECONDS


class Caller:
    """Runs one worker's calls, and puts each in `done` when it has ended."""

    def __init__(self) -> None:
        self.done: queue.SimpleQueue[Call] = queue.SimpleQueue()
        self._waiting: queue.SimpleQueue[Call | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._busy: set[Call] = set()  # in threads
        self._loop: asyncio.AbstractEventLoop | None = None
        self._on_loop: set[Call] = set()

    def start(self, calls: list[Call]) -> None:
        if calls[0].step.is_async:
            self._loop = self._loop or _shared_loop.acquire()
            self._on_loop.update(calls)
            self._loop.call_soon_threadsafe(self._create_tasks, calls)
            return
        for call in calls:
            self._busy.add(call)
            self._waiting.put(call)
            if len(self._threads) < len(self._busy):
                self._start_thread()

    def cancel(self, call: Call) -> None:
        """Stop it if it is a task. A thread cannot be stopped."""
        if call.step.is_async and self._loop:
            self._loop.call_soon_threadsafe(lambda: call.task and call.task.cancel())

    def close(self) -> None:
        for call in list(self._on_loop):
            self.cancel(call)
        for _ in self._threads:
            self._waiting.put(None)
        self._waiting, self._busy = queue.SimpleQueue(), set()  # so that it can be used again
        deadline = time.monotonic() + _PARTING_SECONDS
        while self._on_loop and time.monotonic() < deadline:
            time.sleep(0.001)
        while self._threads:
            self._threads.pop().join(max(0, deadline - time.monotonic()))
        if self._loop:
            self._loop = None
            _shared_loop.release()

    def _start_thread(self) -> None:
        # Daemons, unlike a ThreadPoolExecutor's, so that a call which hangs does not keep the program from ending.
        thread = threading.Thread(target=self._serve, args=(self._waiting,), name="step-call", daemon=True)
        try:
            thread.start()
        except RuntimeError as error:
            error.add_note(f"after {len(self._threads)} threads; lower `concurrency`, or use an `async def`")
            raise
        self._threads.append(thread)

    def _serve(self, waiting: "queue.SimpleQueue[Call | None]") -> None:
        while (call := waiting.get()) is not None:
            call.run()
            self._busy.discard(call)
            self.done.put(call)
            del call

    def _create_tasks(self, calls: list[Call]) -> None:
        import asyncio

        for call in calls:
            call.task = asyncio.ensure_future(call.run_async())
            call.task.add_done_callback(lambda _, call=call: self._end_task(call))  # type: ignore[misc]

    def _end_task(self, call: Call) -> None:
        call.task = None
        self._on_loop.discard(call)
        self.done.put(call)


class _SharedLoop:
    """The process's one event loop. A client is bound to the loop that first used it, so all scans have the same.

    It has a thread only while a scan needs it.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()  # the garbage collector may close a scan while this thread holds it
        self._loop: asyncio.AbstractEventLoop | None = None
        self._users = 0

    def acquire(self) -> "asyncio.AbstractEventLoop":
        import asyncio

        with self._lock:
            self._loop = self._loop or asyncio.new_event_loop()
            if not self._users:
                self._thread = threading.Thread(target=self._loop.run_forever, name="step-loop", daemon=True)
                self._thread.start()
            self._users += 1
            return self._loop

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            if self._loop and not self._users:
                self._loop.call_soon_threadsafe(self._loop.stop)
                if self._thread is not threading.current_thread():
                    self._thread.join(4 * _PARTING_SECONDS)
                if self._thread.is_alive():  # a call is blocking it
                    self._loop = None

    def close(self) -> None:
        if self._loop and not self._users:
            self._loop.close()


_shared_loop = _SharedLoop()
atexit.register(_shared_loop.close)
os.register_at_fork(after_in_child=_shared_loop.__init__)  # type: ignore[misc]
