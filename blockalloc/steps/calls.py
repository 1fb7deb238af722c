"""Calls that run while their worker carries on: in threads, or on an event loop."""

import atexit
import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from blockalloc.core.weights import Scale
from blockalloc.steps.base import LOOP_THREAD, EachBatch, Filter, FlatMap, Step, is_kept, refuse_unawaited

if TYPE_CHECKING:
    import asyncio

_CHUNK_BYTES, _CHUNK_SECONDS = 1 << 20, 0.5  # of a generator's items, which are then handed on
_PARTING_SECONDS = 0.25

Rest = Callable[["Call | None"], None]  # None drops the generator


class Call:
    """One call of a step's function, with a record or a list of them; or some more of a generator that one gave.

    For a step that expands, `result` is the items so far, and `rest` is None once there are no more. Until then it
    takes the next Call to the thread or task that has the generator, which may hold something that is bound to that.
    """

    def __init__(self, step: Step, argument: Any, rest: Rest | None = None, skip: int = 0) -> None:
        self.step, self._argument, self.rest, self.skip = step, argument, rest, skip
        self.result: Any = [] if step.expands else None
        self.error: BaseException | None = None
        self.made = self.ended = time.monotonic()
        self.began: float | None = None
        self.moved = self.made  # when it last began, or gave an item
        self.task: asyncio.Task[None] | None = None
        self._count = len(argument) if step.size else 0
        self._weight, self._scale = 0, Scale() if step.expands else None

    def run(self, items: Any = None) -> Any:
        """Call the function, or go on with the `items` that it gave. Returns those, unless they have ended."""
        self.began = self.moved = time.monotonic()
        try:
            items = self._take(self.step.function(self._argument)) if items is None else items
            if items is not None and not any(map(self._add, items)):
                items = None
        except BaseException as error:
            self.error, items = error, None
        return self._end(items)

    async def run_async(self, items: Any) -> Any:
        self.began = self.moved = time.monotonic()
        try:
            if items is None:
                result = self.step.function(self._argument)
                items = self._take(result if hasattr(result, "__anext__") else await result)
            if hasattr(items, "__anext__"):
                async for item in items:
                    if self._add(item):
                        break
                else:
                    items = None
            elif items is not None and not any(map(self._add, items)):
                items = None
        except BaseException as error:
            self.error, items = error, None
            if type(error).__name__ == "CancelledError":  # of something that it awaited, if anybody still asks
                self.error = RuntimeError("the function raised CancelledError")
                self.error.__cause__ = error
        return self._end(items)

    def _end(self, items: Any) -> Any:
        self.ended, self._argument, self.rest = time.monotonic(), None, None if items is None else self.rest
        return items

    def _take(self, result: Any) -> Any:
        step = self.step
        if isinstance(step, FlatMap):
            return result if step.is_async and hasattr(result, "__anext__") else iter(step.items_of(result))
        if isinstance(step, EachBatch):
            self.result = step.results_of(result, self._count)
        elif isinstance(step, Filter):
            self.result = is_kept(result)
        else:
            refuse_unawaited(result)
            self.result = result
        return None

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
        self._idle: deque[None] = deque()  # one for each thread that no call has been promised
        self._loop: asyncio.AbstractEventLoop | None = None
        self._tasks: dict[asyncio.Task[None], Call | None] = {}  # None between two calls of a generator
        self._starting: set[Call] = set()  # on their way to the loop
        self._generators: set[Rest] = set()  # the `rest` of each that is open

    def start(self, calls: list[Call]) -> None:
        continued, calls = [(call.rest, call) for call in calls if call.rest], [call for call in calls if not call.rest]
        for rest, call in continued:
            rest(call)
        if calls and calls[0].step.is_async:
            self._loop = self._loop or _shared_loop.acquire()
            self._starting.update(calls)
            self._loop.call_soon_threadsafe(self._create_tasks, calls)
            return
        for call in calls:
            self._waiting.put(call)
            if self._idle:
                self._idle.pop()
            else:
                self._start_thread()

    def drop_generators(self) -> None:
        for rest in list(self._generators):
            rest(None)

    def cancel(self, call: Call) -> None:
        """Stop it if it is a task. A thread cannot be stopped."""
        if call.step.is_async and self._loop:
            self._loop.call_soon_threadsafe(lambda: call.task and call.task.cancel())

    def close(self) -> None:
        for call in filter(None, [*self._starting, *list(self._tasks.values())]):
            self.cancel(call)
        self.drop_generators()
        for _ in self._threads:
            self._waiting.put(None)
        self._waiting, self._idle = queue.SimpleQueue(), deque()  # so that it can be used again
        deadline = time.monotonic() + _PARTING_SECONDS
        while (self._starting or self._tasks) and time.monotonic() < deadline:
            time.sleep(0.001)
        while self._threads:
            self._threads.pop().join(max(0, deadline - time.monotonic()))
        if self._loop:
            self._loop = None
            _shared_loop.release()

    def _start_thread(self) -> None:
        # Daemons, unlike a ThreadPoolExecutor's, so that a call which hangs does not keep the program from ending.
        thread = threading.Thread(target=self._serve, args=(self._waiting, self._idle), name="step-call", daemon=True)
        try:
            thread.start()
        except RuntimeError as error:
            error.add_note(f"after {len(self._threads)} threads; lower `concurrency`, or use an `async def`")
            raise
        self._threads.append(thread)

    def _serve(self, waiting: "queue.SimpleQueue[Call | None]", idle: deque[None]) -> None:
        while (call := waiting.get()) is not None:
            if (items := call.run()) is not None:
                call = self._serve_generator(call, items)
            idle.append(None)
            if call:
                self.done.put(call)
            del call, items

    def _serve_generator(self, call: Call | None, items: Any) -> Call | None:
        """Returns its last call, unless it is dropped."""
        inbox: queue.SimpleQueue[Call | None] = queue.SimpleQueue()
        self._generators.add(rest := inbox.put)
        while call and items is not None:
            call.rest = rest
            self.done.put(call)
            if call := inbox.get():
                items = call.run(items)
        self._generators.remove(rest)
        return call

    def _create_tasks(self, calls: list[Call]) -> None:
        import asyncio

        for call in calls:
            call.task = task = asyncio.ensure_future(self._serve_async(call))
            self._tasks[task] = call
            task.add_done_callback(self._end_task)
        self._starting.difference_update(calls)

    async def _serve_async(self, first: Call) -> None:
        if (items := await first.run_async(None)) is None:
            return
        import asyncio

        inbox: asyncio.Queue[Call | None] = asyncio.Queue()
        loop, task = asyncio.get_running_loop(), first.task
        assert task

        def receive(call: Call | None) -> None:
            if call:
                self._tasks[task], call.task = call, task
            inbox.put_nowait(call)

        def rest(call: Call | None) -> None:
            loop.call_soon_threadsafe(receive, call)

        self._generators.add(rest)
        call: Call | None = first
        try:
            while call and items is not None:
                self._tasks[task], call.task, call.rest = None, None, rest
                self.done.put(call)
                if call := await inbox.get():
                    items = await call.run_async(items)
        finally:
            self._generators.remove(rest)
            if hasattr(items, "aclose"):
                await items.aclose()

    def _end_task(self, task: "asyncio.Task[None]") -> None:
        if call := self._tasks.pop(task):
            call.task = None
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
                self._thread = threading.Thread(target=self._loop.run_forever, name=LOOP_THREAD, daemon=True)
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
        if self._loop and not (self._users or self._loop.is_running()):
            self._loop.close()


_shared_loop = _SharedLoop()
atexit.register(_shared_loop.close)
os.register_at_fork(after_in_child=_shared_loop.__init__)  # type: ignore[misc]
