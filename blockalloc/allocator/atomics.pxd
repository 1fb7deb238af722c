from libc.stdint cimport uint64_t


cdef extern from "atomics.h" nogil:
    uint64_t ba_load_relaxed(uint64_t *word)
    uint64_t ba_load_acquire(uint64_t *word)
    void ba_store_relaxed(uint64_t *word, uint64_t value)
    void ba_store_release(uint64_t *word, uint64_t value)
    uint64_t ba_fetch_add_relaxed(uint64_t *word, uint64_t value)
    uint64_t ba_fetch_add_acq_rel(uint64_t *word, uint64_t value)
    uint64_t ba_exchange_acquire(uint64_t *word, uint64_t value)
    bint ba_cas_relaxed(uint64_t *word, uint64_t *expected, uint64_t value)
    bint ba_cas_acq_rel(uint64_t *word, uint64_t *expected, uint64_t value)
    void ba_cpu_pause()
