cdef enum:
    NO_LINE    # what a LineFinder says: the record has none that may be copied
    PLAIN_LINE
    JSON_LINE  # the space around it is no part of it

cdef struct Line:
    const unsigned char *data
    Py_ssize_t size


cdef class RecordCursor:
    cdef public long long offset, following  # of the record that was handed out last, and of the next


cdef class LineFinder:
    cdef int kind

    # Narrow the bytes that a record takes up in its batch to its line, and return the kind of that.
    cdef int find(self, Line *line) except -1
