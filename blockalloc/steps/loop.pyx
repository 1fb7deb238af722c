"""The loop over one batch's records, which gives each to a Runner and meets the bad ones."""

cimport cython
from cpython.object cimport PyObject
from posix.time cimport clock_gettime, clockid_t, timespec

from blockalloc.core.weights cimport Scale
from blockalloc.formats.pieces cimport RecordCursor
from blockalloc.formats.text.splitter cimport Records, byte_ptr
from blockalloc.steps.runner cimport Account, Runner

from blockalloc.steps.runner import ENDED, MORE, judge


cdef extern from *:
    """
    #ifdef CLOCK_MONOTONIC_COARSE
    #define BA_CHEAP_CLOCK CLOCK_MONOTONIC_COARSE
    #else
    #define BA_CHEAP_CLOCK CLOCK_MONOTONIC
    #endif
    #define BA_SAME(reference) (reference)
    """
    clockid_t BA_CHEAP_CLOCK
    object take_reference "BA_SAME"(PyObject *reference)

    # Declared by hand, so that a record's place can be noted between a failed read and its exception.
    PyObject *PyIter_Next(object iterator)
    PyObject *raise_pending "PyErr_Occurred"() except *


ctypedef PyObject *(*UncheckedPull)(PyObject *loop) noexcept  # so that a good record does not pay for a `try`

cdef enum:
    SLICE_BYTES = 16 << 20  # that expansions give, after which the loop ends
    MOST_BYTES = 4 << 20    # that one record gives, after which it ends in the middle of that

cdef long long PAUSE_NANOSECONDS = 1_000_000_000  # in one record's expansion, with the steps behind it
cdef object ended = ENDED, more = MORE


cdef inline long long nanoseconds() noexcept:
    cdef timespec now
    clock_gettime(BA_CHEAP_CLOCK, &now)
    return now.tv_sec * 1_000_000_000LL + now.tv_nsec


@cython.final
cdef class RecordLoop(RecordCursor):
    """An iterator of what a runner makes of `records`.

    Those lie in [start, stop) of their part, and have `record_bytes` each unless they are text. The loop may end
    early, by lowering `stop`: once its time is up, or it has given enough, or before a bad record that is not to be
    skipped. If that is in the middle of the record at `stop`, `progress` says how far it came.
    """

    def __cinit__(
        self, records, long long start, long long stop, long long record_bytes, Runner runner not None,
        Account account not None,
    ):
        self.records, self.text = records, records if isinstance(records, Records) else None
        self.start, self.following, self.stop, self.record_bytes = start, start, stop, record_bytes
        self.runner, self.account = runner, account
        self.peeked, self.skipped, self.progress = ended, [], ()

    @property
    def step(self):
        """At which the latest item failed; -1 if it did not parse."""
        return self.runner.step

    @property
    def record_stop(self):
        """Where the latest record ends."""
        if self.known_stop < 0:
            return self.start + (self.text.record_end() - <byte_ptr>self.text.view.buf)
        return self.known_stop

    def place(self):
        return (self.offset, *self.runner.path())

    def select(self, const long long[::1] offsets not None):
        """Pass over every record but those at these offsets, which are in order."""
        self.wanted, self.selects = offsets, True

    def skip_bad(self):
        self.skips = True
        self.spare_explanations()

    def repeat(self, set left_out not None):
        """Give what an earlier loop gave, which met bad items at these offsets. Any other error is raised."""
        self.left_out = left_out

    def heed(self, dict poison, dict begun):
        """By offset: the items that no step may be given again, and how far earlier runs came in a record."""
        self.poison, self.begun = poison or None, begun or None

    def expect_expansions(self):
        """End before giving too much, and in the middle of a record that takes long."""
        self.scale = Scale()

    def resume(self, long long offset, long long record_stop, list stack not None, tuple progress not None):
        """Begin with the rest of a record that another loop paused in. It lies just before `records`."""
        self.offset, self.known_stop, self.runner.stack = offset, record_stop, stack
        self.runner.begin((), progress, None if self.poison is None else self.poison.get(offset))
        self.pause_at = nanoseconds() + PAUSE_NANOSECONDS

    def limit_time(self, double seconds):
        self.deadline = nanoseconds() + <long long>(seconds * 1e9)

    def limit_count(self, long long count):
        """End once that many records have come out; 0 is no limit."""
        self.most = count

    def end_here(self):
        """Leave the records that have not been read for another batch."""
        self.stop = min(self.stop, self.following)

    cpdef pause(self):
        """The same, and the rest of the latest record too."""
        if self.halted:
            return
        self.halted, self.stop = True, min(self.stop, self.following)
        if self.runner.stack:
            self.stop, self.progress = self.offset, self.runner.next_path()

    def give_all(self, long long count):
        """Count all its records as given, in another form. There are no steps, and nothing has been handed out."""
        self.account.given, self.following, self.halted, self.peeked = count, self.stop, True, ended

    def peek(self):
        """Whether there is a first record."""
        self.peeked = self.compute()
        self.in_hand = False
        return self.peeked is not ended

    def settle(self, bint keep):
        """Compute the rest, so that `stop` and the bad records are final. Returns what is still to be handed out."""
        if self.settled is None:
            rest = [] if self.peeked is ended else [self.peeked]
            self.peeked = ended
            while (record := self.compute()) is not ended:
                if keep:
                    rest.append(record)
            self.settled = rest[::-1]
        return self.settled[::-1]

    def __iter__(self):
        return self

    def __next__(self):
        if self.peeked is not ended:
            record, self.peeked, self.in_hand = self.peeked, ended, True
        elif self.settled is None:
            record = self.compute()
        else:
            record = self.settled.pop() if self.settled else ended
        if record is ended:
            raise StopIteration
        return record

    cdef inline object compute(self):
        cdef PyObject *found
        while (found := (<UncheckedPull>pull_next)(<PyObject *>self)) == NULL:
            self.reject_pending()
        record = take_reference(found)
        if record is not ended:
            if self.account.given:
                self.account.given += 1
            else:
                self.account.end(self.offset, self.account.steps, 1)
            if self.scale is not None and self.left_out is None:
                self.weigh(record)
            if self.account.given == self.most:
                self.pause()
        return record

    cdef reject_pending(self):
        try:
            raise_pending()
        except (Exception, SystemExit) as error:
            self.reject(error)

    cpdef object pull(self, bint same_record):
        """The next item to come out of the runner, or ENDED. It raises for a bad one, and can then be called again."""
        cdef Runner runner = self.runner
        while not self.halted:
            if runner.stack:
                if self.left_out is None and (self.record_weight > MOST_BYTES or nanoseconds() > self.pause_at):
                    self.pause()
                    break
                record = more
            elif same_record or self.following >= self.stop or (record := self.read()) is ended:
                break
            elif self.left_out is not None and self.scale is None and self.offset in self.left_out:
                continue
            self.in_hand = True
            if (record := runner.run(record, self.offset)) is not ended:
                return record
            self.account.end(self.offset, runner.step, 1)
        self.in_hand = False
        return ended

    cdef inline object read(self):
        cdef PyObject *found
        cdef bint is_first = self.following == self.start and not self.account.given
        if not is_first:
            if self.weight > SLICE_BYTES or (self.deadline and nanoseconds() > self.deadline):
                self.stop = self.following
                return ended
        if self.selects and not self.reach_wanted():
            self.following = self.stop
            return ended
        self.in_hand, self.runner.step = True, -1
        found = PyIter_Next(self.records)
        if self.text is None:
            self.offset, self.following = self.following, min(self.following + self.record_bytes, self.stop)
            self.known_stop = self.following
        else:
            self.offset = self.start + self.text.current
            self.following = self.start + (self.text.at - <byte_ptr>self.text.view.buf)
            self.known_stop = -1
        if self.begun is not None and found != NULL and not is_first and self.offset in self.begun:
            take_reference(found)
            self.stop = self.following = self.offset  # it begins a slice, which follows its front in an ordered scan
            return ended
        if found == NULL:
            raise_pending()
            self.following = self.stop
            return ended
        record = take_reference(found)
        if self.poison is not None or self.begun is not None or self.scale is not None:
            self.begin_record()
        return record

    cdef bint reach_wanted(self) except -1:
        while self.next_wanted < self.wanted.shape[0] and self.wanted[self.next_wanted] < self.following:
            self.next_wanted += 1
        if self.next_wanted == self.wanted.shape[0] or self.wanted[self.next_wanted] >= self.stop:
            return False
        if self.text is not None:
            self.text.at = <byte_ptr>self.text.view.buf + (self.wanted[self.next_wanted] - self.start)
        while self.text is None and self.following < self.wanted[self.next_wanted]:
            self.following += self.record_bytes
            try:
                next(self.records)
            except Exception:  # it has been reported already
                pass
        return True

    cdef begin_record(self):
        poison = None if self.poison is None else self.poison.get(self.offset)
        self.runner.begin((), () if self.begun is None else self.begun.get(self.offset, ()), poison)
        self.runner.watch.forget_path()
        self.record_weight, self.pause_at = 0, nanoseconds() + PAUSE_NANOSECONDS

    cdef inline int weigh(self, record) except -1:
        cdef long long weight = self.scale.estimate(record, MOST_BYTES)
        self.weight += weight
        self.record_weight += weight
        return 0

    cdef reject(self, raised):
        error, skippable = judge(raised)
        if self.left_out is not None:
            if self.offset not in self.left_out:
                raise unlike_an_end(error)
            return
        self.skipped.append((self.offset, self.record_stop))
        if self.skips and skippable:
            self.account.reject(self.skipped[len(self.skipped) - 1], self.step, error, self.runner.met_poison)
            self.record_weight += 4096  # about what it holds
            self.spare_explanations()
            if self.runner.met_poison:
                self.deadline = 1  # so that it is reported before the next death
        else:
            self.error, self.stop, self.halted = unlike_an_end(error), self.offset, True
            self.progress = max(self.runner.failed_path, self.runner.progress) if self.step >= 0 else ()

    cdef void spare_explanations(self) noexcept:
        if self.text is not None:
            self.text.terse = len(self.account.explained) >= self.account.to_explain


cdef object pull_next(PyObject *loop):
    return (<RecordLoop>loop).pull(False)


def unlike_an_end(error):
    """An error that can pass through a loop over records."""
    if not isinstance(error, StopIteration):
        return error
    replacement = RuntimeError("the function raised StopIteration")  # as a generator would
    replacement.__cause__ = error
    return replacement
