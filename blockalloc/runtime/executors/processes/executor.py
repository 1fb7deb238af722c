"""The executor that runs scanners in worker processes."""

import contextlib
import select
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

from blockalloc.core.errors import BlockallocError
from blockalloc.core.imports import was_edited
from blockalloc.core.notices import Warner
from blockalloc.core.sharedfile import collecting
from blockalloc.runtime.executors.base import TICK_SECONDS, Executor, grace_seconds
from blockalloc.runtime.executors.processes import child, pool
from blockalloc.runtime.executors.processes.forwarding import Forwarded, Replayer
from blockalloc.runtime.executors.processes.killing import kill_tree
from blockalloc.runtime.executors.transport import dump_job, from_wire
from blockalloc.runtime.job import Job, Round
from blockalloc.runtime.messages import Lost, Message, RoundOver, Suspended

_INIT_GRACE_SECONDS = 1.0  # for a worker that is still in `init` at the end, and would not be kept anyway


class ProcessExecutor(Executor):
    has_rounds = True

    def __init__(self, job: Job, size: int, hash_seed: int | None) -> None:
        if child.loading_job:
            raise BlockallocError(
                "a worker imported the module that defines the scan's function, and that module starts a scan of its "
                "own on import. Move that scan into a function, or under `if __name__ == '__main__':`"
            )
        super().__init__(job, size)
        self._inheritance = pool.Inheritance.for_workers(size, hash_seed)
        self._pickled_job, self._files = collecting(dump_job, job)
        self._replayer, self._warner = Replayer(), Warner()
        self._workers: dict[int, pool.WorkerProcess] = {}
        self._working: set[int] = set()
        self._suspended: set[int] = set()  # as far as has been said in their rounds
        self._sound = True  # false once an interrupt may have left a channel in the middle of a message

    def run(self, round: Round) -> Iterator[Message | None]:
        for index in range(self.size):
            self.join(index, round)
        self._sound = False
        for index, message in self._listen(self._working):
            if isinstance(message, RoundOver):
                self._working.remove(index)
                if message.outgrown:
                    if message.stuck:
                        self.kill(index)
                    self._workers.pop(index).kill()
            self._sound = True
            yield from_wire(message)
            self._sound = False
        self._sound = True

    def join(self, worker: int, round: Round) -> None:
        self._sound = False
        first: tuple[object, ...] = ()
        if worker not in self._workers:
            self._workers[worker] = pool.take(self._inheritance)
            start = child.StartJob(worker, self._files, sys.argv, sys.getrecursionlimit(), self._replayer.listeners)
            first = start, self._pickled_job
        self._workers[worker].channel.send(*first, round)
        self._working.add(worker)
        self._suspended.discard(worker)
        self._sound = True

    def kill(self, worker: int) -> None:
        if worker in self._workers and self._workers[worker].process.returncode is None:
            kill_tree(self._workers[worker].process.pid)

    def is_backlogged(self, worker: int) -> bool:
        return worker in self._workers and self._workers[worker].channel.unread_bytes() > 0

    def close(self, finished: bool) -> None:
        interrupted = isinstance(sys.exception(), KeyboardInterrupt)
        try:
            if self._sound and not interrupted:
                grace = min(grace_seconds(finished), _INIT_GRACE_SECONDS) if self.job.init else grace_seconds(finished)
                self._end_job(time.monotonic() + grace)
        finally:
            for index, worker in self._workers.items():
                if index in self._working and not finished:  # in a call, whose subprocesses nobody would wait for
                    self.kill(index)
                worker.process.kill()
            while self._workers:
                self._workers.popitem()[1].kill()
            if interrupted:
                pool.dismiss_idle()

    def _end_job(self, deadline: float) -> None:
        leaving = {index for index, worker in self._workers.items() if worker.process.returncode is None}
        self._suspended.clear()
        for index in leaving:
            self._workers[index].channel.send(child.EndJob())
        for index, message in self._listen(leaving):
            if isinstance(message, RoundOver):
                self._working.discard(index)
                if message.stuck:
                    self.kill(index)
            if isinstance(message, child.EndJob | Suspended):
                leaving.discard(index)
            if isinstance(message, child.EndJob) and message.may_be_kept:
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
            if checking := time.monotonic() >= next_check:
                # A child of the worker can hold its socket open after its death.
                exited = {index for index in indexes if self._workers[index].process.poll() is not None}
                next_check = time.monotonic() + TICK_SECONDS
            for index in ready | exited:
                if (message := self._receive(index, index in exited)) is not None:
                    if isinstance(message, Lost):
                        indexes.remove(index)
                    yield index, message
            if checking:
                for index in indexes - ready - self._suspended:
                    if index in indexes and self._workers[index].is_suspended():
                        self._suspended.add(index)
                        yield index, Suspended(index)
            if checking or not ready:
                yield -1, None

    def _receive(self, index: int, exited: bool) -> Any:
        """A worker's next message for the coordinator; None unless a whole one has come."""
        channel, deadline = self._workers[index].channel, time.monotonic() + TICK_SECONDS / self.size
        channel.flush()
        try:
            while isinstance(message := channel.receive(), Forwarded | child.Imported):
                if isinstance(message, Forwarded):
                    self._replayer.replay(message)
                else:
                    self._warn_of_edits(message.files)
                if time.monotonic() > deadline:
                    return None
        except BlockingIOError:
            return self._reap(index) if exited else None
        except EOFError:
            return self._reap(index)
        return message

    def _warn_of_edits(self, files: dict[str, str]) -> None:
        for name in (name for name, file in files.items() if was_edited(name, file)):
            message = (
                f"the module {name} was edited, or only touched, after this process imported it. Workers run the file "
                "as it is now, while head() and workers=0 run it as it was. Restart, or reload it and its importers"
            )
            self._warner.warn({name: message})

    def _reap(self, index: int) -> Lost:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._workers[index].process.wait(1)  # its socket closes just before its own exit code is set
        return Lost(index, self._workers.pop(index).kill())
