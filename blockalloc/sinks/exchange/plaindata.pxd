# A value is a tag, then a count if it has members or text, then its content. Checkpoints keep runs: none of this may
# change. Numbers are in the machine's byte order.

from libc.stdint cimport uint32_t
from libc.string cimport memcpy

from blockalloc.sinks.exchange.growable cimport Growable, byte_ptr

cdef enum:  # the tags
    NONE_TAG, FALSE_TAG, TRUE_TAG, INT32_TAG, INT64_TAG, FLOAT_TAG
    TEXT_TAG, BYTES_TAG, LIST_TAG, TUPLE_TAG, DICT_TAG
    UINT16S_TAG  # a list of such ints, as tokens often are, with no tag for each

cdef enum:
    LONG_COUNT = 255  # a count is a byte, or this and then four


cdef inline void take(byte_ptr *at, void *target, size_t size) noexcept:
    memcpy(target, at[0], size)
    at[0] += size


cdef inline unsigned char take_tag(byte_ptr *at) noexcept:
    cdef unsigned char tag = at[0][0]
    at[0] += 1
    return tag


cdef inline uint32_t take_count(byte_ptr *at) noexcept:
    cdef uint32_t count = take_tag(at)
    if count == LONG_COUNT:
        take(at, &count, sizeof(count))
    return count


cdef bint put_plain(Growable *out, value) except -1
cdef object load_plain(byte_ptr data)
