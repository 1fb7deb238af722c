"""The heads of WARC records and HTTP messages: a first line, fields, and an empty line."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.unicode cimport PyUnicode_DecodeLatin1, PyUnicode_DecodeUTF8
from libc.string cimport memchr, memcmp
from posix.strings cimport strncasecmp

ctypedef const char *text_ptr


def read_head(bytes data not None, Py_ssize_t start):
    """The fields of the head that begins there, each with its name by that in lower case; and where the body begins.

    The values of a name that repeats are joined by commas. What is not UTF-8 is taken for Latin-1.
    """
    cdef text_ptr base = data, stop = base + len(data)
    cdef text_ptr line = next_line(base + min(max(start, 0), len(data)), stop), following, colon
    cdef dict fields = {}
    cdef str name, key, value
    while line < stop and not is_empty(line, stop):
        following = next_line(line, stop)
        colon = <text_ptr>memchr(line, c":", following - line)
        value = "" if colon == NULL else trimmed(colon + 1, following)
        while following < stop and (following[0] == c" " or following[0] == c"\t"):  # a folded line
            value = f"{value} {trimmed(following, next_line(following, stop))}".strip(" ")
            following = next_line(following, stop)
        if colon != NULL:
            name = trimmed(line, colon)
            if (earlier := fields.get(key := name.lower())) is None:
                fields[key] = name, value
            else:
                fields[key] = earlier[0], f"{earlier[1]}, {value}"
        line = following
    return fields, next_line(line, stop) - base


def whole_records(const unsigned char[::1] view not None):
    """The WARC records that the view begins with, as far as they are regular and another follows; and their length."""
    cdef list records = []
    if not view.shape[0]:
        return records, 0
    cdef text_ptr base = <text_ptr>&view[0], stop = base + view.shape[0], start = base, line
    cdef Py_ssize_t length
    while True:
        line, length = next_line(start, stop), -1
        while line < stop and not is_empty(line, stop):
            if length < 0 and stop - line > 40 and not strncasecmp(line, b"content-length", 14):
                if (length := stated_length(line + 14)) < 0:
                    return records, start - base
            line = next_line(line, stop)
        line = next_line(line, stop)
        if length < 0 or stop - line < length + 9 or memcmp(line + length, b"\r\n\r\nWARC/", 9):
            return records, start - base
        records.append(PyBytes_FromStringAndSize(start, line + length - start))
        start = line + length + 4


cdef inline Py_ssize_t stated_length(text_ptr at) noexcept:
    """What ": 123" and CRLF say, or -1. There are 26 bytes at least."""
    cdef Py_ssize_t length = 0, index = 2
    while index < 12 and c"0" <= at[index] <= c"9":
        length, index = 10 * length + at[index] - 48, index + 1
    return -1 if index == 2 or memcmp(at, b": ", 2) or memcmp(at + index, b"\r\n", 2) else length


cdef inline text_ptr next_line(text_ptr at, text_ptr stop) noexcept:
    cdef text_ptr end = <text_ptr>memchr(at, c"\n", stop - at)
    return stop if end == NULL else end + 1


cdef inline bint is_empty(text_ptr line, text_ptr stop) noexcept:
    return line[0] == c"\n" or (line[0] == c"\r" and stop - line > 1 and line[1] == c"\n")


cdef inline bint is_space(char byte) noexcept:
    return byte == c" " or byte == c"\t" or byte == c"\r" or byte == c"\n"


cdef str trimmed(text_ptr start, text_ptr stop):
    while start < stop and is_space(start[0]):
        start += 1
    while start < stop and is_space((stop - 1)[0]):
        stop -= 1
    try:
        return PyUnicode_DecodeUTF8(start, stop - start, NULL)
    except UnicodeDecodeError:
        return PyUnicode_DecodeLatin1(start, stop - start, NULL)
