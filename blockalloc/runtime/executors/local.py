"""Scanners in the caller's own process."""

import queue
import sys
import threading
import time
from collections.abc import Iterator

from blockalloc.runtime.executors.base import TICK_SECONDS, Executor, grace_seconds
from blockalloc.runtime.job import Job, Round
from blockalloc.runtime.messages import Message, RoundOver
from blockalloc.runtime.worker.scanner import Scanner

_CALL_GRACE_SECONDS = 1.0


class InlineExecutor(Executor):
    def __init__(self, job: Job, size: int) -> None:
        super().__init__(job, size)
        self._scanner = Scanner(job, 0, pickles=False)
        self._messages: Iterator[Message] = iter(())

    def run(self, round: Round) -> Iterator[Message]:
        self._messages = self._scanner.run_round(round)
        return self._messages

    def close(self, finished: bool) -> None:
        if finished:
            list(self._messages)  # lets the worker hear that the scan is over, and tell the sync table
        self._messages = iter(())
        self._scanner.close()


class ThreadExecutor(Executor):
    """Workers as threads. They cannot die alone or be killed, so there is one round, and they stop between batches."""

    def __init__(self, job: Job, size: int) -> None:
        super().__init__(job, size)
        self._threads: list[threading.Thread] = []
        self._closed = threading.Event()

    def run(self, round: Round) -> Iterator[Message | None]:
        inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
        room = threading.Semaphore(2 * self.size)  # as a full pipe does, it holds workers to the caller's pace

        def work(worker: int) -> None:
            scanner = Scanner(self.job, worker, pickles=False)
            try:
                for message in scanner.run_round(round):
                    while not (self._closed.is_set() or room.acquire(timeout=TICK_SECONDS)):
                        pass
                    inbox.put(message)
            finally:
                scanner.close()

        for worker in range(self.size):
            thread = threading.Thread(target=work, args=(worker,), name=f"blockalloc-{worker}", daemon=True)
            thread.start()
            self._threads.append(thread)
        working = self.size
        while working:
            try:
                message = inbox.get(timeout=TICK_SECONDS)
            except queue.Empty:
                yield None
                continue
            room.release()
            working -= isinstance(message, RoundOver)
            yield message

    def close(self, finished: bool) -> None:
        self._closed.set()
        # A call that is still running would have its effects after the scan has ended, so it gets a little longer.
        interrupted = isinstance(sys.exception(), KeyboardInterrupt)
        deadline = time.monotonic() + max(grace_seconds(finished), 0 if interrupted else _CALL_GRACE_SECONDS)
        for thread in self._threads:
            if thread is not threading.current_thread():  # the garbage collector may close a scan from any thread
                thread.join(max(0, deadline - time.monotonic()))
