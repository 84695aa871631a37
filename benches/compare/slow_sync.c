/* Preloaded, this makes each sync take SYNC_DELAY_MS milliseconds longer. */

#define _GNU_SOURCE
#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int slow_sync(long call, int fd) {
    long milliseconds = atol(getenv("SYNC_DELAY_MS"));
    struct timespec left = {milliseconds / 1000, milliseconds % 1000 * 1000000};
    while (nanosleep(&left, &left) != 0 && errno == EINTR) {
    }
    return syscall(call, fd);
}

int fsync(int fd) { return slow_sync(SYS_fsync, fd); }

int fdatasync(int fd) { return slow_sync(SYS_fdatasync, fd); }
