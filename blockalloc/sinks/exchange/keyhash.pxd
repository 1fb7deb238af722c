# The partition, below `fanout`, that holds `key` and every key equal to it, in any process.
cdef Py_ssize_t partition_of(key, int level, Py_ssize_t fanout) except -1
