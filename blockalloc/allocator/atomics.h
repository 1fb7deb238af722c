/* Atomics on 64-bit words in shared memory. Each name carries its memory order. */
#ifndef BLOCKALLOC_ATOMICS_H
#define BLOCKALLOC_ATOMICS_H

#include <stdint.h>

/* An emulated atomic takes a lock that is private to its process, and so guards nothing between processes. */
#if __GCC_ATOMIC_LLONG_LOCK_FREE != 2
#error "blockalloc needs lock-free 64-bit atomics"
#endif

#define ba_load_relaxed(word) __atomic_load_n(word, __ATOMIC_RELAXED)
#define ba_load_acquire(word) __atomic_load_n(word, __ATOMIC_ACQUIRE)
#define ba_store_relaxed(word, value) __atomic_store_n(word, value, __ATOMIC_RELAXED)
#define ba_store_release(word, value) __atomic_store_n(word, value, __ATOMIC_RELEASE)
#define ba_fetch_add_relaxed(word, value) __atomic_fetch_add(word, value, __ATOMIC_RELAXED)
#define ba_fetch_add_acq_rel(word, value) __atomic_fetch_add(word, value, __ATOMIC_ACQ_REL)
#define ba_exchange_acquire(word, value) __atomic_exchange_n(word, value, __ATOMIC_ACQUIRE)

/* On failure, *expected receives the word's value. */
#define ba_cas_relaxed(word, expected, value) \
    __atomic_compare_exchange_n(word, expected, value, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED)
#define ba_cas_acq_rel(word, expected, value) \
    __atomic_compare_exchange_n(word, expected, value, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)

static inline void ba_cpu_pause(void) {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ __volatile__("isb");
#endif
}

#endif
