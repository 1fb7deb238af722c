"""Scanners in worker processes."""

import contextlib
import select
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

from blockalloc.engine.executors import child, pool
from blockalloc.engine.executors.base import TICK_SECONDS, Executor, grace_seconds
from blockalloc.engine.executors.transport import dump_job, from_wire
from blockalloc.engine.job import Job, Round
from blockalloc.engine.messages import Lost, Message, RoundOver
from blockalloc.errors import BlockallocError
from blockalloc.inputs.sharedfile import collecting


class ProcessExecutor(Executor):
    def __init__(self, job: Job, size: int) -> None:
        if child.loading_job:
            raise BlockallocError(
                "a worker imported the module that defines the scan's function, and that module starts a scan of its "
                "own on import. Move that scan into a function, or under `if __name__ == '__main__':`"
            )
        super().__init__(job, size)
        self._pickled_job, self._files = collecting(dump_job, job)
        self._inheritance = pool.Inheritance.for_workers(size)
        self._workers: dict[int, pool.WorkerProcess] = {}
        self._sound = True  # false once an interrupt may have left a channel in the middle of a message

    def run(self, round: Round) -> Iterator[Message | None]:
        self._sound = False
        for index in range(self.size):
            if index not in self._workers:
                self._workers[index] = pool.take(self._inheritance)
                start = child.StartJob(index, self._pickled_job, self._files, sys.argv)
                self._workers[index].channel.send(start)
            self._workers[index].channel.send(round)
        working = set(self._workers)
        for index, message in self._listen(working):
            if isinstance(message, RoundOver):
                working.remove(index)
                if message.outgrown:
                    self._workers.pop(index).kill()
            self._sound = True
            yield from_wire(message)
            self._sound = False
        self._sound = True

    def kill(self, worker: int) -> None:
        if worker in self._workers:
            self._workers[worker].process.kill()

    def close(self, finished: bool) -> None:
        try:
            if self._sound:
                self._end_job(time.monotonic() + grace_seconds(finished))
        finally:
            for worker in self._workers.values():
                worker.process.kill()
            while self._workers:
                self._workers.popitem()[1].kill()

    def _end_job(self, deadline: float) -> None:
        leaving = {index for index, worker in self._workers.items() if worker.process.returncode is None}
        for index in leaving:
            self._workers[index].channel.send(child.EndJob([]))
        for index, message in self._listen(leaving):
            if isinstance(message, child.EndJob):
                leaving.remove(index)
                self._workers[index].module_files += message.new_module_files
                pool.put_back(self._workers.pop(index))
            if time.monotonic() > deadline:
                return

    def _listen(self, indexes: set[int]) -> Iterator[tuple[int, Any]]:
        """Messages from these workers, until the set is empty. The dead are removed from it."""
        next_check = time.monotonic() + TICK_SECONDS
        while indexes:
            poller, by_descriptor = select.poll(), {}
            for index in indexes:
                channel = self._workers[index].channel
                poller.register(channel.socket, select.POLLIN | (select.POLLOUT if channel.sending else 0))
                by_descriptor[channel.socket.fileno()] = index
            ready = {by_descriptor[descriptor] for descriptor, _ in poller.poll(1000 * TICK_SECONDS)}
            exited = set()
            if time.monotonic() >= next_check:  # a child of the worker can hold its socket open after its death
                exited = {index for index in indexes if self._workers[index].process.poll() is not None}
                next_check = time.monotonic() + TICK_SECONDS
            if not ready:
                yield -1, None
            for index in ready | exited:
                channel = self._workers[index].channel
                channel.flush()
                try:
                    message = channel.receive()
                except (BlockingIOError, EOFError) as error:
                    if isinstance(error, BlockingIOError) and index not in exited:
                        continue
                    indexes.remove(index)
                    message = Lost(index, self._reap(index))
                yield index, message

    def _reap(self, index: int) -> int:
        worker = self._workers[index]
        with contextlib.suppress(subprocess.TimeoutExpired):
            worker.process.wait(1)  # its socket closes just before its own exit code is set
        return self._workers.pop(index).kill()
