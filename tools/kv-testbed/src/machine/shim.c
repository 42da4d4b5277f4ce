// Preloaded into each process of a `Machine`. It shifts the wall clock, replaces some files in
// /proc, bounds the machine's disk, and notes how to undo each write there until the file is synced.
//
// It makes system calls itself, because allocators call these functions before `dlsym` can work.

#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#define NANOS 1000000000LL

static char state[PATH_MAX / 2], disk[PATH_MAX];
// Two words: how far the clock is ahead, then the size of the disk or -1.
static const volatile int64_t *dials;
static int (*fast_clock)(clockid_t, struct timespec *);

static int open_file(const char *path, int flags, mode_t mode) {
    return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

// A test must not pass because its fault was never simulated.
static void require(int succeeded, const char *what) {
    if (!succeeded) {
        fprintf(stderr, "the simulated machine cannot %s: %s\n", what, strerror(errno));
        abort();
    }
}

__attribute__((constructor)) static void boot(void) {
    const char *state_folder = getenv("KV_MACHINE_STATE"), *disk_folder = getenv("KV_MACHINE_DISK");
    require(state_folder && disk_folder, "find its folders");
    snprintf(state, sizeof state, "%s", state_folder);
    snprintf(disk, sizeof disk, "%s/", disk_folder);
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/dials", state);
    int file = open_file(path, O_RDONLY, 0);
    void *lead = mmap(NULL, 2 * sizeof *dials, PROT_READ, MAP_SHARED, file, 0);
    require(lead != MAP_FAILED, "read its clock");
    close(file);
    dials = lead;
    fast_clock = dlsym(RTLD_NEXT, "clock_gettime");
}

// The wall clock

static int64_t lead(void) { return dials ? *dials : 0; }

static struct timespec shifted(struct timespec time, int64_t by) {
    int64_t nanos = time.tv_nsec + by % NANOS + NANOS;
    return (struct timespec){time.tv_sec + by / NANOS + nanos / NANOS - 1, nanos % NANOS};
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = fast_clock ? fast_clock(clock, time) : syscall(SYS_clock_gettime, clock, time);
    if (result == 0 && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE))
        *time = shifted(*time, lead());
    return result;
}

int gettimeofday(struct timeval *restrict time, void *restrict zone) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    *time = (struct timeval){now.tv_sec, now.tv_nsec / 1000};
    if (zone) memset(zone, 0, sizeof(struct timezone));
    return 0;
}

time_t time(time_t *seconds) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    if (seconds) *seconds = now.tv_sec;
    return now.tv_sec;
}

// The kernel reads a deadline by the true clock, so a thread on a slow machine would spin. A
// condition does not tell which clock it uses, but no machine has been up for thirty years.
int pthread_cond_timedwait(pthread_cond_t *restrict condition, pthread_mutex_t *restrict mutex,
                           const struct timespec *restrict deadline) {
    int on_wall = deadline->tv_sec > 1000000000;
    struct timespec until = on_wall ? shifted(*deadline, -lead()) : *deadline;
    return pthread_cond_clockwait(condition, mutex, on_wall ? CLOCK_REALTIME : CLOCK_MONOTONIC,
                                  &until);
}

// The boot id, the uptime and the mounts

// The file in the state folder that stands for `path`, if any may.
static const char *stand_in(const char *path) {
    if (strcmp(path, "/proc/sys/kernel/random/boot_id") == 0) return "boot_id";
    if (strcmp(path, "/proc/self/timens_offsets") == 0) return "timens_offsets";
    return strcmp(path, "/proc/self/mountinfo") == 0 ? "mountinfo" : NULL;
}

int open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int creates = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;
    mode_t mode = creates ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    if (!*state || !stand_in(path)) return open_file(path, flags, mode);
    char own[PATH_MAX];
    snprintf(own, sizeof own, "%s/%s", state, stand_in(path));
    return open_file(access(own, F_OK) == 0 ? own : path, flags, mode);
}

int open64(const char *path, int flags, ...) __attribute__((alias("open")));

// The disk

// What part of a file held before a write; `disk.rs` reads these. Their size divides a page, so
// that SIGKILL cannot tear one.
struct undo {
    uint64_t file_size, offset, length;
    char bytes[1000];
};

// Whether `file` is on the machine's disk. If so, gives its status and the path of its undo log.
static int on_disk(int file, struct stat *status, char log[PATH_MAX]) {
    if (!*disk || fstat(file, status) != 0 || !S_ISREG(status->st_mode)) return 0;
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    require(readlink(link, path, sizeof path - 1) > 0, "name a file");
    snprintf(log, PATH_MAX, "%s/undo/%llu", state, (unsigned long long)status->st_ino);
    return strncmp(path, disk, strlen(disk)) == 0;
}

static ssize_t read_old(int file, struct undo *undo, size_t length) {
    ssize_t got = pread(file, undo->bytes, length, undo->offset);
    if (got >= 0) return got;
    // Only for a file that is open for writing alone, since closing it drops its POSIX locks.
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    int readable = open_file(link, O_RDONLY | O_CLOEXEC, 0);
    got = pread(readable, undo->bytes, length, undo->offset);
    require(got >= 0, "read what is overwritten");
    close(readable);
    return got;
}

// Whether the files at the top of the disk may grow by so many bytes. If not, sets `errno`.
static int has_room(off_t growth) {
    int64_t room = dials[1];
    if (growth <= 0 || room < 0) return 1;
    DIR *folder = opendir(disk);
    require(folder != NULL, "measure its disk");
    struct stat status;
    for (struct dirent *entry; (entry = readdir(folder));)
        if (fstatat(dirfd(folder), entry->d_name, &status, 0) == 0 && S_ISREG(status.st_mode))
            room -= status.st_size;
    closedir(folder);
    errno = ENOSPC;
    return growth <= room;
}

// Says whether the write fits. An offset of -1 stands for the file's own position.
static int before_write(int file, off_t offset, size_t length) {
    struct stat status;
    char path[PATH_MAX];
    if (!on_disk(file, &status, path)) return 1;
    if (fcntl(file, F_GETFL) & O_APPEND) offset = status.st_size;
    if (offset < 0) offset = lseek(file, 0, SEEK_CUR);
    if (!has_room(offset + (off_t)length - status.st_size)) return 0;
    // An empty file may have taken the inode, and so the log, of one that was removed.
    int fresh = status.st_size == 0 ? O_TRUNC : 0;
    int log = open_file(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | fresh, 0600);
    struct undo undo = {.file_size = status.st_size, .offset = offset};
    do {
        size_t part = length < sizeof undo.bytes ? length : sizeof undo.bytes;
        undo.length = undo.offset < undo.file_size ? read_old(file, &undo, part) : 0;
        require(syscall(SYS_write, log, &undo, sizeof undo) == sizeof undo, "note a write");
        undo.offset += undo.length;
        length -= undo.length;
    } while (length > 0 && undo.length > 0);
    close(log);
    return 1;
}

ssize_t write(int file, const void *bytes, size_t length) {
    return before_write(file, -1, length) ? syscall(SYS_write, file, bytes, length) : -1;
}

ssize_t writev(int file, const struct iovec *parts, int count) {
    size_t length = 0;
    for (int part = 0; part < count; part++) length += parts[part].iov_len;
    return before_write(file, -1, length) ? syscall(SYS_writev, file, parts, count) : -1;
}

ssize_t pwrite(int file, const void *bytes, size_t length, off_t offset) {
    if (!before_write(file, offset, length)) return -1;
    return syscall(SYS_pwrite64, file, bytes, length, offset);
}

ssize_t pwrite64(int file, const void *bytes, size_t length, off64_t offset) {
    return pwrite(file, bytes, length, offset);
}

// Forgetting the undo log is all that makes a write last here, so the true disk is spared the sync.
int fsync(int file) {
    struct stat status;
    char log[PATH_MAX];
    if (!on_disk(file, &status, log)) return syscall(SYS_fsync, file);
    require(truncate(log, 0) == 0 || errno == ENOENT, "note a sync");
    return 0;
}

int fdatasync(int file) { return fsync(file); }
