/* Linux's I/O hints. Elsewhere they fail with ENOSYS, which callers take as "no such hint". */
#ifndef BLOCKALLOC_HINTS_H
#define BLOCKALLOC_HINTS_H

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#ifdef __linux__
/* Not posix_fallocate: glibc's emulation writes zeros, which can land on another writer's data. */
#define ba_fallocate(fd, offset, length) fallocate(fd, 0, offset, length)
/* No waiting flags: a wait would consume the writeback error that the committer's fsync must see. */
#define ba_start_writeback(fd, offset, length) sync_file_range(fd, offset, length, SYNC_FILE_RANGE_WRITE)
#define ba_sync_file_system(fd) syncfs(fd)
#else
#define ba_fallocate(fd, offset, length) (errno = ENOSYS, -1)
#define ba_start_writeback(fd, offset, length) (errno = ENOSYS, -1)
#define ba_sync_file_system(fd) (errno = ENOSYS, -1)
#endif

#endif
