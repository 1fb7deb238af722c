"""The one place where steps are called record by record, and where what becomes of each record is counted.

An item goes through the steps until it ends: a filter drops it, a step raises on it, its expansion is used up, or it
comes out of the last. Only those ends are counted. Each happens once, however often the way to it is gone again.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM
from libc.stdint cimport uint64_t
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

from blockalloc.allocator.atomics cimport ba_store_relaxed
from blockalloc.allocator.mapping cimport Mapping

import types

from blockalloc.core import errors
from blockalloc.steps import base


cdef extern from *:
    """
    #define BA_SAME(reference) (reference)
    static inline PyObject *ba_call(PyObject *function, PyObject *argument) {
        PyObject *arguments[2] = {NULL, argument};  /* with room for a bound method's self */
        size_t count = 1 | PY_VECTORCALL_ARGUMENTS_OFFSET;
        if (PyCFunction_CheckExact(function) && PyCFunction_GET_FLAGS(function) == METH_O)
            return PyCFunction_GET_FUNCTION(function)(PyCFunction_GET_SELF(function), argument);
        return PyObject_Vectorcall(function, arguments + 1, count, NULL);
    }
    """
    object take_reference "BA_SAME"(PyObject *reference)
    PyObject *PyIter_Next(object iterator) except? NULL
    object call "ba_call"(PyObject *function, object argument)
    bint PyCoro_CheckExact(object value)


cdef enum:
    EACH, FILTER, OTHER  # the kinds of step

cdef enum:
    RECORD, PART, STEP, PATH_LENGTH, PATH  # a Watch's words

ENDED = object()  # what run() gives for an item that did not come out
MORE = object()  # what it takes, to carry on with the innermost expansion

cdef object ended = ENDED, more = MORE, COROUTINE = types.CoroutineType


cdef inline double now() noexcept:
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return time.tv_sec + time.tv_nsec * 1e-9


cdef void *zeros(size_t count) except NULL:
    cdef void *memory = PyMem_Calloc(count + 1, 8)
    if memory == NULL:
        raise MemoryError
    return memory


cdef Py_ssize_t *depths_of(steps) except NULL:
    # By step, and then for the output: the depth of a record that reaches it.
    cdef list drops = [step.drops for step in steps]
    cdef Py_ssize_t *depths = <Py_ssize_t *>zeros(len(drops))
    for index in range(len(drops)):
        depths[index + 1] = depths[index] + (drops[index] is True)
    return depths


@cython.final
cdef class Watch:
    """Shared words that say which item is in which step, in case it hangs or crashes. `read` is the caller's side.

    Ordering: relaxed. They publish nothing else, and are read on a timer or after a death.
    """

    WORDS = 20

    def __cinit__(self, Mapping mapping=None, size_t index=0):
        self.mapping = mapping
        self.words = &self.unshared[0]
        if mapping is not None:
            self.words = mapping.word(index + 19) - 19

    cpdef point_at(self, long long part, tuple path):
        cdef Py_ssize_t level
        ba_store_relaxed(self.words + PART, part)
        ba_store_relaxed(self.words + PATH_LENGTH, min(len(path), 16))
        for level in range(min(len(path), 16)):
            ba_store_relaxed(self.words + PATH + level, <uint64_t>path[level])

    cdef void forget_path(self) noexcept:
        ba_store_relaxed(self.words + PATH_LENGTH, 0)

    cpdef void enter(self, long long offset) noexcept:
        ba_store_relaxed(self.words + RECORD, 2 * offset + 1)

    cpdef void leave(self) noexcept:
        ba_store_relaxed(self.words + RECORD, (self.words[<int>RECORD] + 1) & ~<uint64_t>1)

    cpdef void name_step(self, uint64_t step, uint64_t depth, bint several) noexcept:
        ba_store_relaxed(self.words + STEP, step << 32 | depth << 1 | <uint64_t>several)

    @staticmethod
    def read(Mapping mapping not None, size_t index):
        """A word that is odd while an item is in a step, then the part, offset, path, step, depth and `several`."""
        record, part, step, length, *path = [mapping.load(index + word) for word in range(20)]
        return record, part, record // 2, tuple(path[:length]), step >> 32, (step & 0xFFFFFFFF) >> 1, step & 1 == 1


@cython.final
@cython.internal
cdef class Expansion:
    cdef object items
    cdef Py_ssize_t step
    cdef long long index  # of the item that was asked for last
    cdef long long skip   # items that an earlier run has dealt with


@cython.final
cdef class Runner:
    """Takes one item at a time through steps [first, last), depth first."""

    def __cinit__(self, tuple steps not None, Py_ssize_t first, Py_ssize_t last, Watch watch not None, bint timed):
        if not 0 <= first <= last <= len(steps):
            raise IndexError(f"steps {first}-{last} of {len(steps)}")
        self.kinds = bytes([{base.Each: EACH, base.Filter: FILTER}.get(type(step), OTHER) for step in steps])
        self.functions = tuple([s.apply if kind == OTHER else s.function for s, kind in zip(steps, self.kinds)])
        self.first, self.last, self.watch = first, last, watch
        self.stack, self.base, self.progress = [], (), ()
        self.depths = depths_of(steps)
        if timed:
            self.seconds = <double *>zeros(len(steps))

    def __dealloc__(self):
        PyMem_Free(self.depths)
        PyMem_Free(self.seconds)

    cpdef begin(self, tuple path, tuple progress, list poison):
        """The next item has this `path`. All before `progress` in its record is done, and is passed over."""
        self.base, self.progress, self.poison = path, progress, poison

    cpdef object run(self, record, long long offset):
        """What comes out for an item of the record at `offset`, or for MORE while there is a `stack`; or ENDED.

        It raises for a bad one.
        """
        cdef bint failed = True
        self.watch.enter(offset)
        try:  # `finally` costs a good item nothing, unlike `except`
            record = self.through_steps(record)
            failed = False
        finally:
            self.watch.leave()
            if failed:
                self.failed_path = self.path()
                if self.stack and (<Expansion>self.stack[len(self.stack) - 1]).step == self.step:
                    self.stack.pop()  # the expansion itself raised
        return record

    cdef inline object through_steps(self, record):
        cdef char *kinds = PyBytes_AS_STRING(self.kinds)
        cdef Py_ssize_t step = self.first
        cdef bint is_plain = self.poison is None and self.seconds == NULL
        if record is more:
            if (record := self.next_item()) is ended:
                return record
            step = self.step + 1
        while step < self.last:
            self.step = step
            self.watch.name_step(step, self.depths[step], False)
            result = call(PyTuple_GET_ITEM(self.functions, step), record) if is_plain else self.call_checked(record)
            if kinds[step] == EACH:
                record = result
                if PyCoro_CheckExact(result):
                    base.refuse_unawaited(result)
            elif kinds[step] == OTHER:
                self.expand(result)
                if (record := self.next_item()) is ended:
                    return record
            elif not (result is True or (result is not False and is_kept(result))):
                return ended
            step += 1
        self.step = step
        return record

    cdef object call_checked(self, record):
        cdef double began = now()
        if self.poison is not None:
            self.check_poison()
        try:
            return self.functions[self.step](record)
        finally:
            if self.seconds != NULL:
                self.seconds[self.step] += now() - began

    cdef expand(self, records):
        cdef Expansion expansion = Expansion.__new__(Expansion)
        expansion.items, expansion.step, expansion.index = iter(records), self.step, -1
        if self.progress:
            expansion.skip = items_done(self.path(), self.progress)
        self.stack.append(expansion)

    cdef object next_item(self):
        cdef Expansion top = self.stack[len(self.stack) - 1]
        cdef Py_ssize_t level = min(len(self.base) + len(self.stack), 16)
        cdef PyObject *found
        cdef double began = now() if self.seconds != NULL else 0
        self.step = top.step
        self.watch.name_step(top.step, self.depths[top.step], False)
        ba_store_relaxed(self.watch.words + PATH_LENGTH, level)  # ordering: as for any of a Watch's words
        try:
            while True:
                top.index += 1
                ba_store_relaxed(self.watch.words + PATH + level - 1, top.index)
                if self.poison is not None:
                    self.check_poison()
                if (found := PyIter_Next(top.items)) == NULL:
                    self.stack.pop()
                    ba_store_relaxed(self.watch.words + PATH_LENGTH, level - 1)
                    return ended
                item = take_reference(found)
                if top.index >= top.skip:
                    return item
        finally:
            if self.seconds != NULL:
                self.seconds[top.step] += now() - began

    cdef int check_poison(self) except -1:
        if (error := poison_error(self.poison, self.step, self.path())) is not None:
            self.met_poison = True
            raise error
        return 0

    cpdef tuple path(self):
        """Of the latest item."""
        if not self.stack:
            return self.base
        if len(self.stack) == 1 and not self.base:
            return ((<Expansion>self.stack[0]).index,)
        return self.base + tuple([(<Expansion>expansion).index for expansion in self.stack])

    cpdef tuple next_path(self):
        """Of the item that MORE would ask for. All before it has ended."""
        path = list(self.path())
        path[len(path) - 1] += 1
        return max(tuple(path), self.progress)

    def take_seconds(self):
        """By step, since the last call; None unless it is timed."""
        if self.seconds == NULL:
            return None
        seconds = [self.seconds[step] for step in range(len(self.kinds))]
        for step in range(len(self.kinds)):
            self.seconds[step] = 0
        return seconds


cdef bint is_kept(verdict) except -1:
    kind = type(verdict)
    if kind is COROUTINE or kind is GENERATOR or kind is ASYNC_GENERATOR:
        return base.is_kept(verdict)
    return True if verdict else False


cdef object GENERATOR = types.GeneratorType, ASYNC_GENERATOR = types.AsyncGeneratorType


def items_done(tuple path not None, tuple progress not None):
    """How many items of the expansion of the item at `path` lie wholly before `progress`."""
    return progress[len(path)] if len(progress) > len(path) and progress[:len(path)] == path else 0


def poison_error(list poison not None, Py_ssize_t step, tuple path not None):
    """The error of that item in that step, if it has hung or kept crashing there."""
    for entry in poison:
        if entry.step == step and entry.path == path and entry.error is not None:
            return entry.error
    return None


def judge(error):
    """The error to show for one that a step raised, and whether it may be skipped."""
    if isinstance(error, base.NeverSkipped):
        return error.args[0], False
    if isinstance(error, SystemExit):
        return errors.ExitInFunctionError.replacing(error), False
    return error, isinstance(error, Exception) and type(error).__name__ != "BdbQuit"  # that is leaving a debugger


@cython.final
cdef class Account:
    """What became of some items, which it is told of in order. It keeps the errors of the first `to_explain`."""

    def __cinit__(self, tuple steps not None, Py_ssize_t to_explain):
        self.steps, self.to_explain = len(steps), to_explain
        self.depths, self.ended = depths_of(steps), <long long *>zeros(len(steps))
        self.bad, self.leading = [0] * self.steps, [0] * (1 + self.depths[self.steps])
        self.first_good, self.explained = [], []

    def __dealloc__(self):
        PyMem_Free(self.depths)
        PyMem_Free(self.ended)

    cpdef int end(self, long long offset, Py_ssize_t step, long long count) except -1:
        """Count good items of the record at `offset`, which ended at that step, or came out if it is past the last."""
        if not 0 <= step <= self.steps:
            raise IndexError(f"step {step} of {self.steps}")
        if step == self.steps:
            self.given += count
        else:
            self.ended[step] += count
        while len(self.first_good) <= self.depths[step]:
            self.first_good.append(offset)
        return 0

    cpdef reject(self, place, Py_ssize_t step, error, bint urgent):
        """Count a bad one. A negative `step` says that it did not parse."""
        if step >= self.steps:
            raise IndexError(f"step {step} of {self.steps}")
        cdef Py_ssize_t depth = self.depths[max(step, 0)], reached
        self.skipped += 1
        self.urgent |= urgent
        if step >= 0:
            self.ended[step] += 1
            self.bad[step] += 1
        for reached in range(len(self.first_good), depth + 1):
            self.leading[reached] += 1
        is_first_there = depth and depth >= len(self.first_good) and self.leading[depth] == 1
        if len(self.explained) < self.to_explain or urgent or is_first_there:
            self.explained.append((place, depth, step, error))

    cpdef bint has_ended(self) noexcept:
        cdef Py_ssize_t step
        for step in range(self.steps):
            if self.ended[step]:
                return True
        return False

    cpdef list take_ended(self):
        """By step: how many items have ended there since the last call."""
        counts = [self.ended[step] for step in range(self.steps)]
        for step in range(self.steps):
            self.ended[step] = 0
        return counts
