"""Values into entries, and entries back into records. entries.pxd has their layout."""

cimport cython
from cpython.buffer cimport PyBUF_ANY_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_GET_SIZE
from cpython.object cimport PyObject
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport uint32_t
from libc.string cimport memcpy

from blockalloc.core.integers cimport as_int64
from blockalloc.core.weights cimport Scale
from blockalloc.formats.pieces cimport JSON_LINE, NO_LINE, PLAIN_LINE, Line, LineFinder
from blockalloc.formats.text.splitter cimport Records
from blockalloc.sinks.exchange.growable cimport Growable, byte_ptr, extend, put, take_natural
from blockalloc.sinks.exchange.plaindata cimport load_plain, put_plain

import json
import pickle

from blockalloc.core.errors import BlockallocError
from blockalloc.core.pickling import RecordPickler
from blockalloc.core.results import with_more_room
from blockalloc.formats.json.format import fast_parser, parse_irregular
from blockalloc.sinks.fold import combine_checked
from blockalloc.steps.base import NeverSkipped


cdef enum:
    LONG_PICKLE = 16 << 10  # after which the pickler's memo may be too large to clear for each record
    MOST_GROWTH = 64  # of a record's size, when it is loaded
    LEAST_LOADED_BYTES = 32 << 20  # that a group may take, however little `memory` is

cdef object dump = pickle.Pickler.dump, loads = pickle.loads, parse_json = None


@cython.final
cdef class ValueWriter:
    def __cinit__(self):
        self.classes, self.chunks = {}, []

    cdef int put_value(self, Growable *out, value) except -1:
        cdef long long integer
        cdef double real
        cdef type kind = type(value)
        if kind is str:
            encoded = (<str>value).encode("utf-8", "surrogatepass")
            put(out, PyBytes_AS_STRING(encoded), PyBytes_GET_SIZE(encoded))
            return TEXT
        if kind is bytes:
            put(out, PyBytes_AS_STRING(value), PyBytes_GET_SIZE(value))
            return BYTES
        if kind is float:
            real = value
            put(out, &real, 8)
            return REAL
        if as_int64(<PyObject *>value, &integer):
            put(out, &integer, 8)
            return INTEGER
        return PLAIN_DATA if put_plain(out, value) else self.put_pickle(out, value)

    cdef int put_extra(self, Growable *out, value) except -1:
        cdef Py_ssize_t start = out.size
        extend(out, 4)
        cdef int kind = self.put_value(out, value)
        cdef uint32_t size = out.size - start - 4
        memcpy(out.data + start, &size, 4)
        return kind

    cdef int put_pickle(self, Growable *out, value) except -1:
        cdef Py_ssize_t start = out.size
        cdef Py_buffer view
        pickler, self.pickler = self.pickler, None  # one that has failed is not used again
        try:
            if pickler is None:
                pickler = RecordPickler(self.chunks.append, self.classes)
            try:
                dump(pickler, value)
            except RecursionError:
                self.chunks.clear()
                with_more_room(RecordPickler(self.chunks.append, self.classes).dump, value)
        except Exception as error:
            self.chunks.clear()
            error.add_note(
                "A record must be pickled to be sorted, shuffled, deduplicated, grouped or aggregated. "
                "Give plain data, such as a list rather than a generator"
            )
            raise
        for chunk in self.chunks:
            PyObject_GetBuffer(chunk, &view, PyBUF_ANY_CONTIGUOUS)
            try:
                put(out, view.buf, view.len)
            finally:
                PyBuffer_Release(&view)
        self.chunks.clear()
        if out.size - start < LONG_PICKLE:
            pickler.clear_memo()
            self.pickler = pickler
        return PICKLE


cdef object load(int kind, Field field):
    global parse_json
    cdef long long integer
    cdef double real
    if kind == TEXT or kind == TEXT_LINE:
        return PyUnicode_DecodeUTF8(<char *>field.data, field.size, "surrogatepass")
    if kind == PLAIN_DATA:
        return load_plain(field.data)
    if kind == INTEGER:
        memcpy(&integer, field.data, 8)
        return integer
    if kind == REAL:
        memcpy(&real, field.data, 8)
        return real
    data = field.data[:field.size]
    if kind == JSON_TEXT:
        if parse_json is None:
            parse_json = fast_parser()[0]
        try:
            return parse_json(data)
        except (ValueError, RecursionError):
            return parse_irregular(data)
    return loads(data) if kind == PICKLE else data


cdef inline int find_line(Entry entry, Line *line) noexcept:
    cdef Field field
    if entry.extra_kind == BYTES_LINE:
        field = extra_of(entry)
    elif BYTES_LINE <= entry.kind <= JSON_TEXT:
        field = value_of(entry)
    else:
        return NO_LINE
    line.data, line.size = field.data, field.size
    return JSON_LINE if entry.kind == JSON_TEXT else PLAIN_LINE


@cython.final
cdef class EntryLineFinder(LineFinder):
    cdef int find(self, Line *line) except -1:
        return find_line(<Entry>line.data, line)


@cython.final
@cython.no_gc
cdef class Entries(Records):
    """The record of each entry."""

    cdef Py_ssize_t group_bytes
    cdef long long group_limit
    cdef bint parses

    def use(self, Py_ssize_t group_bytes, long long group_limit, bint parses):
        """Entries whose keys share their first `group_bytes` give one record. Unless it `parses`, a line gives None."""
        self.group_bytes, self.parses = group_bytes, parses
        self.group_limit = max(group_limit, <long long>LEAST_LOADED_BYTES)

    def __iter__(self):
        return self

    def __next__(self):
        cdef Entry entry = <Entry>self.begin_record()
        cdef Line line
        self.at = <byte_ptr>entry_after(entry)
        try:
            if self.group_bytes:
                return self.group(entry)
            if self.parses or find_line(entry, &line) == NO_LINE:
                return load(entry.kind, value_of(entry))
        except NeverSkipped:
            raise
        except Exception as error:
            error.add_note("while unpickling a spilled record; give plain data, or define its class in a module")
            raise NeverSkipped(error) from None

    cdef tuple group(self, Entry first):
        cdef list records = [load(first.kind, value_of(first))]
        cdef Entry entry
        cdef Scale scale = None
        cdef long long weight = 0, weighed = 0
        while self.at < self.end and share_prefix(first, entry := <Entry>self.at, self.group_bytes):
            records.append(load(entry.kind, value_of(entry)))
            self.at += entry.size
            if (self.at - <byte_ptr>first) * MOST_GROWTH > self.group_limit:  # so most groups are never weighed
                scale = scale or Scale()
                while weighed < len(records):
                    weight, weighed = weight + scale.weigh(records[weighed]), weighed + 1
                if weight > self.group_limit:
                    raise NeverSkipped(group_too_large((<byte_ptr>first)[:first.size], self.group_limit))
        return load(first.extra_kind, extra_of(first)), records


cdef inline Entry first_entry(const unsigned char[::1] data) except NULL:
    if data.shape[0] < <Py_ssize_t>sizeof(Header) or data.shape[0] < (<Entry>&data[0]).size:
        raise ValueError("no whole entry")
    return <Entry>&data[0]


def origin_in(const unsigned char[::1] data not None):
    """The part and offset in the job's input that the first entry came from."""
    cdef byte_ptr at = origin_of(first_entry(data)).data
    part = take_natural(&at)
    return part, take_natural(&at)


def group_too_large(const unsigned char[::1] data not None, limit):
    """The error for the group that the first entry is in."""
    cdef Entry entry = first_entry(data)
    return BlockallocError(
        f"the group with the key {load(entry.extra_kind, extra_of(entry))!r:.200} does not fit in a worker's share of "
        f"`memory`, which is {limit:,} bytes. Use aggregate() to combine its records, or sort() by that key to go "
        "through them in order; or raise `memory`, or use fewer `workers`"
    )


def shown_in(const unsigned char[::1] data not None):
    """What stands for the first entry's record in a BadRecord, or in a message."""
    cdef Entry entry = first_entry(data)
    cdef Line line
    if find_line(entry, &line) != NO_LINE:
        return line.data[:line.size]
    try:
        record = load(entry.kind, value_of(entry))
        return record if type(record) is bytes else as_text(record).encode(errors="backslashreplace")
    except Exception:
        return b""


cdef str as_text(record):
    try:
        return record if type(record) is str else json.dumps(record) + "\n"
    except (TypeError, ValueError):
        return repr(record)


def combine_entries(const unsigned char[::1] data not None, dict values not None, combine):
    """Merge each entry's value into `values`, under its extra."""
    cdef Entry entry = first_entry(data)
    while <byte_ptr>entry < &data[0] + data.shape[0]:
        key, value, count = load(entry.extra_kind, extra_of(entry)), load(entry.kind, value_of(entry)), len(values)
        earlier = values.setdefault(key, value)
        if len(values) == count:
            is_number = type(earlier) is int or type(earlier) is float
            values[key] = combine(earlier, value) if is_number else combine_checked(combine, earlier, value)
        entry = entry_after(entry)
