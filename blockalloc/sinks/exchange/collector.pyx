"""From the records that a stage gives to entries."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_GET_SIZE
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcmp

from blockalloc.formats.pieces cimport JSON_LINE, NO_LINE, Line, LineFinder, RecordCursor
from blockalloc.sinks.exchange.buffer cimport RunBuffer
from blockalloc.sinks.exchange.entries cimport (
    ABSENT, BYTES, BYTES_LINE, JSON_TEXT, TEXT, TEXT_LINE, Entry, Field, Header, ValueWriter, origin_of,
)
from blockalloc.sinks.exchange.growable cimport Growable, begin, byte_ptr, put, put_natural, put_word, release
from blockalloc.sinks.exchange.keyhash cimport mix, stable_hash

from xxhash import xxh3_64_intdigest


cdef enum:
    DIGEST_BYTES = 16


@cython.final
cdef class Collector:
    """One worker's entries. `plan` is a writers.EntryPlan."""

    cdef readonly RunBuffer entries
    cdef readonly RunBuffer digests  # for `unique`, whose `entries` have only their positions as keys
    cdef readonly ValueWriter values
    cdef readonly dict first_of_tag  # for `sort`: the first entry of each type of key
    cdef Growable position, origin
    cdef uint64_t seed
    cdef bint shuffles, keeps_records, is_traced, by_origin, notes_tags
    cdef int latest_tag

    def __cinit__(self, plan):
        begin(&self.position)
        begin(&self.origin)
        self.entries, self.values, self.first_of_tag, self.latest_tag = RunBuffer(), ValueWriter(), {}, -1
        self.digests = RunBuffer() if plan.deduplicates else None
        self.shuffles, self.seed = plan.seed is not None, xxh3_64_intdigest((plan.seed or "").encode())
        self.keeps_records, self.is_traced, self.by_origin = plan.keeps_records, plan.is_traced, plan.by_origin
        self.notes_tags = plan.notes_tags

    def __dealloc__(self):
        release(&self.position)
        release(&self.origin)

    def add_records(
        self, records, RecordCursor cursor not None, const unsigned char[::1] buffer not None, long long start,
        long long part, LineFinder finder, bint has_paths,
    ):
        """Add what a Keyer gave, or for a shuffle the records themselves. The others are as for ChainLayout.lines.

        With a `finder`, the records are as they were read. Unless it `has_paths`, an offset is all of a place.
        """
        cdef long long offset
        cdef Line line = Line(NULL, 0)
        cdef int line_kind = NO_LINE
        for keyed in records:
            offset = cursor.offset
            if finder is not None or self.is_traced:
                line.size = cursor.following - offset
                if not start <= offset < offset + line.size <= start + buffer.shape[0]:
                    raise IndexError(f"the record at {offset} is not in the batch")
                line.data = &buffer[offset - start]
            self.locate(part, offset, cursor.place() if has_paths else None, <Entry>line.data)
            if finder is not None:
                line_kind = finder.find(&line)
            self.add(keyed, line, line_kind)

    def add_pairs(self, dict pairs not None):
        """Add partial values, under the hashes of their keys."""
        cdef Growable *out = &self.entries.out
        cdef Header header = Header(0, 8, 0, 0, 0, 0)
        for key, value in pairs.items():
            self.entries.begin_entry()
            put_word(out, mix(stable_hash(key)), 8)
            header.extra_kind = self.values.put_extra(out, key)
            header.kind = self.values.put_value(out, value)
            self.entries.end_entry(header)

    cdef int locate(self, long long part, long long offset, tuple place, Entry source) except -1:
        # An origin is left empty where it is the position.
        cdef Field origin
        cdef Growable *traced = &self.position if self.by_origin else &self.origin
        self.position.size = self.origin.size = 0
        if self.is_traced:
            origin = origin_of(source)
            put(traced, origin.data, origin.size)
        if not (self.is_traced and self.by_origin):
            put_natural(&self.position, part)
            put_natural(&self.position, offset if place is None else place[0])
        for index in range(1, 0 if place is None else len(place)):
            put_natural(&self.position, place[index])
            if self.origin.size:
                put_natural(&self.origin, place[index])
        return 0

    cdef int add(self, keyed, Line line, int line_kind) except -1:
        cdef RunBuffer entries = self.entries
        cdef Growable *out = &entries.out
        cdef Header header = Header(0, 0, self.position.size, self.origin.size, ABSENT, ABSENT)
        entries.begin_entry()
        cdef Py_ssize_t key_start = out.size
        if self.shuffles:
            record = keyed
            put_word(out, self.rank(&self.origin if self.origin.size else &self.position), 8)
        else:
            key, record = (<tuple?>keyed)[0], (<tuple>keyed)[1]
            if self.digests is None:
                put(out, PyBytes_AS_STRING(<bytes?>key), PyBytes_GET_SIZE(key))
            else:
                self.add_digests(key)
        put(out, self.position.data, self.position.size)
        header.key_size = out.size - key_start
        cdef int tag = out.data[key_start]
        cdef bint is_new_tag = self.notes_tags and tag != self.latest_tag and tag not in self.first_of_tag
        self.latest_tag = tag
        if entries.cutoff is not None and not is_new_tag and out.data[key_start:out.size] > entries.cutoff:
            return 0
        put(out, self.origin.data, self.origin.size)
        if not self.shuffles and len(<tuple>keyed) > 2:
            header.extra_kind = self.values.put_extra(out, (<tuple>keyed)[2])
        if self.keeps_records:
            self.put_record(&header, record, line, line_kind)
        if is_new_tag:
            header.size = out.size - entries.started
            self.first_of_tag[tag] = (<byte_ptr>&header)[:sizeof(Header)] + out.data[key_start:out.size]
        return entries.end_entry(header)

    cdef int put_record(self, Header *header, record, Line line, int line_kind) except -1:
        cdef Growable *out = &self.entries.out
        cdef Py_ssize_t start = out.size
        cdef uint32_t size = line.size
        if line_kind == JSON_LINE:
            header.kind = JSON_TEXT
            return put(out, line.data, line.size)
        header.kind = self.values.put_value(out, record)
        if line_kind == NO_LINE or header.extra_kind:
            return 0
        if header.kind in (BYTES, TEXT) and out.size - start == size and memcmp(out.data + start, line.data, size) == 0:
            header.kind = BYTES_LINE if header.kind == BYTES else TEXT_LINE
            return 0
        out.size, header.extra_kind = start, BYTES_LINE
        put(out, &size, 4)
        put(out, line.data, line.size)
        return self.values.put_value(out, record)

    cdef int add_digests(self, bytes digests) except -1:
        cdef Py_ssize_t index, size = self.position.size
        for index in range(len(digests) // DIGEST_BYTES):
            self.digests.begin_entry()
            put(&self.digests.out, PyBytes_AS_STRING(digests) + index * DIGEST_BYTES, DIGEST_BYTES)
            put(&self.digests.out, self.position.data, size)
            self.digests.end_entry(Header(0, DIGEST_BYTES + size, size, 0, ABSENT, ABSENT))
        return 0

    cdef inline uint64_t rank(self, Growable *origin) noexcept:
        # A record's place in the shuffle. Users keep seeds, so this may not change.
        cdef uint64_t bits = self.seed, word = 0
        cdef Py_ssize_t index
        for index in range(origin.size):
            word = word << 8 | origin.data[index]
            if index % 8 == 7:
                bits, word = mix(bits ^ word) + self.seed, 0
        return mix(mix(bits ^ word) + self.seed + origin.size)
