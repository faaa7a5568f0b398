// Preloaded into vastfs. SYNC_FAULT names a file that holds "skip TEXT" or "fail TEXT". While it exists, a sync of any
// file with TEXT in its path does nothing, and reports success or EIO.
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int sync_or_not(long call, int descriptor) {
    char link[64], path[4096] = "", action[8] = "", text[256] = "";
    FILE *orders = fopen(getenv("SYNC_FAULT"), "re");
    if (!orders) return syscall(call, descriptor);
    int words = fscanf(orders, "%7s %255s", action, text);
    fclose(orders);
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (words != 2 || readlink(link, path, sizeof path - 1) < 0 || !strstr(path, text)) return syscall(call, descriptor);
    if (strcmp(action, "skip") == 0) return 0;
    errno = EIO;
    return -1;
}

int fsync(int descriptor) { return sync_or_not(SYS_fsync, descriptor); }
int fdatasync(int descriptor) { return sync_or_not(SYS_fdatasync, descriptor); }
