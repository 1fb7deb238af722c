"""The loop over one batch's records that calls a chain's functions, and meets the bad records."""

cimport cython
from cpython.bool cimport bool
from cpython.bytes cimport PyBytes_AS_STRING
from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE
from libc.stdint cimport uint64_t
from posix.time cimport clock_gettime, clockid_t, timespec

from blockalloc.allocator.atomics cimport ba_store_relaxed
from blockalloc.allocator.mapping cimport Mapping
from blockalloc.formats.text.splitter cimport Records, byte_ptr

import itertools
import types

from blockalloc.core import errors
from blockalloc.steps import base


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
    object PyObject_CallOneArg(PyObject *function, object argument)


cdef enum:
    EACH, FILTER, OTHER  # the kinds of step

cdef object END = object()
cdef object COROUTINE = types.CoroutineType
cdef frozenset ALWAYS_TRUE = frozenset([COROUTINE, types.GeneratorType, types.AsyncGeneratorType])


cdef inline long long nanoseconds() noexcept:
    cdef timespec now
    clock_gettime(BA_CHEAP_CLOCK, &now)
    return now.tv_sec * 1_000_000_000LL + now.tv_nsec


@cython.final
cdef class RecordLoop:
    """An iterator of what `steps` make of `records`.

    Those lie in [start, stop) of their file, and have `record_bytes` each unless they are text. The loop may end
    early, by lowering `stop`: once its time is up, or before a bad record that is not to be skipped.
    A record's depth is the number of filters that have kept it.
    """

    cdef object records
    cdef Records text                # the same, if they are text
    cdef tuple functions
    cdef bytes kinds
    cdef list depths                 # by step: of a record that has come through it
    cdef long long start, record_bytes, deadline
    cdef readonly long long stop
    cdef readonly long long offset   # of the latest record
    cdef readonly long long following
    cdef readonly bint in_hand       # the latest record is in a step, or is the one that was handed out last
    cdef readonly long long given    # records that have come through the steps
    cdef readonly list first_good    # by depth, for those that a good record has reached: its offset
    cdef readonly list leading       # by depth: the bad records that reached it before that one
    cdef readonly list skipped       # the start and stop of each bad record
    cdef readonly list errors        # the start, stop, depth and error of those that were to be explained
    cdef readonly object error       # of the record at `stop`
    cdef readonly bint met_poison
    cdef bint skips
    cdef Py_ssize_t explained
    cdef Py_ssize_t depth            # of the latest record
    cdef dict poison
    cdef set left_out
    cdef object peeked
    cdef list ready                  # reversed: what the latest record gave, if a step gave several
    cdef list settled                # reversed
    cdef Mapping words
    cdef uint64_t *watched
    cdef uint64_t unwatched[2]

    def __cinit__(self, records, long long start, long long stop, long long record_bytes, steps):
        self.records, self.text = records, records if isinstance(records, Records) else None
        self.start, self.following, self.stop, self.record_bytes = start, start, stop, record_bytes
        self.kinds = bytes([{base.Each: EACH, base.Filter: FILTER}.get(type(step), OTHER) for step in steps])
        self.functions = tuple([s.apply if kind == OTHER else s.function for s, kind in zip(steps, self.kinds)])
        self.depths, self.ready = list(itertools.accumulate([step.drops for step in steps])), []
        self.peeked, self.watched = END, self.unwatched
        self.skipped, self.errors, self.first_good, self.leading = [], [], [], [0] * (1 + max(self.depths, default=0))

    def skip_bad(self, Py_ssize_t explained):
        """Leave bad records out, and keep the errors of the first `explained`. The others are cheaper.

        The first error of a later depth is kept too, if no good record has come so far.
        """
        self.skips, self.explained = True, explained
        self.spare_explanations()

    def repeat(self, set left_out not None):
        """Give what an earlier loop gave, which skipped these offsets. Any other error is raised as it comes."""
        self.left_out = left_out

    def watch(self, Mapping words not None, size_t index, dict poison):
        """Keep a word at 2 * offset + 1 while a record is in a step, and one higher after. The next has its depth.

        `poison` has an error and a depth, by offset, for each record that no step may be given.
        """
        self.words, self.poison = words, poison or None
        if self.functions:
            self.watched = words.word(index + 1) - 1

    def limit_time(self, double seconds):
        self.deadline = nanoseconds() + <long long>(seconds * 1e9)

    def end_here(self):
        """Leave the records that have not been read for another batch."""
        self.stop = min(self.stop, self.following)

    def peek(self):
        """Whether there is a first record."""
        self.peeked = self.compute()
        self.in_hand = False
        return self.peeked is not END

    def settle(self, bint keep):
        """Compute the rest, so that `stop` and the bad records are final. Returns what is still to be handed out."""
        if self.settled is None:
            rest = [] if self.peeked is END else [self.peeked]
            self.peeked = END
            while (record := self.compute()) is not END:
                if keep:
                    rest.append(record)
            self.settled, self.watched = rest[::-1], self.unwatched
        return self.settled[::-1]

    def __iter__(self):
        return self

    def __next__(self):
        if self.peeked is not END:
            record, self.peeked, self.in_hand = self.peeked, END, True
        elif self.settled is None:
            record = self.compute()
        else:
            record = self.settled.pop() if self.settled else END
        if record is END:
            raise StopIteration
        return record

    cdef inline object compute(self):
        while True:
            try:
                return self.next_wanted()
            except Exception as error:
                ba_store_relaxed(self.watched, 2 * self.offset + 2)
                self.reject(error)
            except SystemExit as error:
                self.skips = False
                self.reject(errors.ExitInFunctionError.replacing(error))

    cdef object next_wanted(self):
        # Ordering: relaxed. The watched word publishes nothing else, and is read on a timer or after a death.
        cdef PyObject *read
        while not self.ready and self.following < self.stop:
            if self.deadline and self.following > self.start and nanoseconds() > self.deadline:
                self.stop = self.following
                break
            self.in_hand = True
            self.depth = 0
            read = PyIter_Next(self.records)
            self.find_record()
            if read == NULL:
                raise_pending()
                self.following = self.stop
                break
            record = take_reference(read)
            if self.left_out is not None and self.offset in self.left_out:
                continue
            if self.poison is not None and self.offset in self.poison:
                self.met_poison, self.deadline = True, 1  # so that it is reported before the next death
                error, self.depth = self.poison.pop(self.offset)
                if self.text is not None:
                    errors.fault_of(error)._replace(rest=f": {errors.shown(self.text.record())}").attach_to(error)
                raise error
            ba_store_relaxed(self.watched + 1, 0)
            ba_store_relaxed(self.watched, 2 * self.offset + 1)
            record = self.through_steps(record, 0)
            ba_store_relaxed(self.watched, 2 * self.offset + 2)
            while len(self.first_good) <= self.depth:
                self.first_good.append(self.offset)
            if record is not END:
                self.given += 1
                return record
            self.ready.reverse()
        if self.ready:
            self.given += 1
            return self.ready.pop()
        self.in_hand = False
        return END

    cdef inline object through_steps(self, record, Py_ssize_t first):
        # What the steps from `first` on make of a record; END if that is nothing, or has been added to `ready`.
        cdef char *kinds = PyBytes_AS_STRING(self.kinds)
        cdef Py_ssize_t step
        for step in range(first, PyTuple_GET_SIZE(self.functions)):
            result = PyObject_CallOneArg(PyTuple_GET_ITEM(self.functions, step), record)
            if type(result) is COROUTINE or (kinds[step] == FILTER and type(result) is not bool and is_lazy(result)):
                self.skips = False
                raise never_run(result)
            if kinds[step] == EACH:
                record = result
            elif kinds[step] == OTHER:
                return self.expand(result, step)
            elif result:
                self.deepen(step)
            else:
                return END
        return record

    cdef object expand(self, records, Py_ssize_t step):
        for record in records:
            self.deepen(step)
            if (record := self.through_steps(record, step + 1)) is not END:
                self.ready.append(record)
        return END

    cdef inline int deepen(self, Py_ssize_t step) except -1:
        self.depth = max(self.depth, <Py_ssize_t>self.depths[step])
        ba_store_relaxed(self.watched + 1, self.depth)  # ordering: as in next_wanted
        return 0

    cdef inline void find_record(self) noexcept:
        if self.text is None:
            self.offset, self.following = self.following, min(self.following + self.record_bytes, self.stop)
        else:
            self.offset = self.start + self.text.current
            self.following = self.start + (self.text.at - <byte_ptr>self.text.view.buf)

    cdef reject(self, error):
        self.ready = []
        if self.left_out is not None:
            if self.offset not in self.left_out:
                raise unlike_an_end(error)
        elif self.skips and type(error).__name__ != "BdbQuit":  # leaving a debugger says nothing of the record
            self.skipped.append((self.offset, self.record_stop()))
            for depth in range(len(self.first_good), self.depth + 1):
                self.leading[depth] += 1
            if len(self.errors) < self.explained or self.met_poison or (self.depth and self.is_first_at_depth()):
                self.errors.append((self.offset, self.record_stop(), self.depth, error))
                self.spare_explanations()
        else:
            self.skipped.append((self.offset, self.record_stop()))
            self.error, self.stop = unlike_an_end(error), self.offset

    cdef bint is_first_at_depth(self) except -1:
        return self.depth >= len(self.first_good) and self.leading[self.depth] == 1

    cdef long long record_stop(self) noexcept:
        if self.text is None:
            return self.following
        return self.start + (self.text.record_end() - <byte_ptr>self.text.view.buf)

    cdef void spare_explanations(self) noexcept:
        if self.text is not None:
            self.text.terse = len(self.errors) >= self.explained


cdef bint is_lazy(result) except -1:
    return type(result) in ALWAYS_TRUE


cdef never_run(result):
    if type(result) is types.GeneratorType:
        return TypeError("the `filter` function gave a generator, which is always true; return True or False")
    if type(result) is COROUTINE:
        result.close()  # or Python would warn of it too
    return TypeError(f"the function gave what an `async def` does, which a scan cannot await; {errors.ASYNC_REMEDY}")


cdef unlike_an_end(error):
    if not isinstance(error, StopIteration):
        return error
    replacement = RuntimeError("the function raised StopIteration")  # as a generator would
    replacement.__cause__ = error
    return replacement
