/* What the queue queue needs of Linux. Elsewhere a waiter polls, and a long batch's memory is kept. */
#ifndef BLOCKALLOC_SLOTS_H
#define BLOCKALLOC_SLOTS_H

#include <fcntl.h>
#include <stdint.h>
#include <time.h>
#include <unistd.h>

#ifdef __linux__
#include <linux/futex.h>
#include <sys/syscall.h>

/* A futex is 32 bits: the low half of our word. */
#define BA_LOW_HALF(word) ((uint32_t *)(word) + (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__))

static inline void ba_sleep_unless_changed(uint64_t *word, uint64_t seen, long nanoseconds) {
    struct timespec timeout = {0, nanoseconds};
    syscall(SYS_futex, BA_LOW_HALF(word), FUTEX_WAIT, (uint32_t)seen, &timeout, NULL, 0);
}

#define ba_wake(word, count) syscall(SYS_futex, BA_LOW_HALF(word), FUTEX_WAKE, count, NULL, NULL, 0)
#define ba_discard(fd, offset, length) fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, length)
#else
#define ba_sleep_unless_changed(word, seen, nanoseconds) usleep(500)
#define ba_wake(word, count) ((void)0)
#define ba_discard(fd, offset, length) ((void)0)
#endif

#endif
