# A value is a tag, then a count if it has members or text, then its content. Checkpoints keep runs: none of this may
# change. Numbers are in the machine's byte order.

from blockalloc.sinks.exchange.growable cimport Growable, byte_ptr

cdef enum:  # the tags
    NONE_TAG, FALSE_TAG, TRUE_TAG, INT32_TAG, INT64_TAG, FLOAT_TAG
    TEXT_TAG, BYTES_TAG, LIST_TAG, TUPLE_TAG, DICT_TAG
    UINT16S_TAG  # a list of such ints, as tokens often are, with no tag for each

cdef enum:
    LONG_COUNT = 255  # a count is a byte, or this and then four


cdef bint put_plain(Growable *out, value) except -1
cdef object load_plain(byte_ptr data)
