/* Notes what an app's import reads that differs from one attempt to the next.
 *
 * A snapshot loads this before libc, so these functions take the place of libc's, also for the
 * native code of packages. Each calls the real one. `guest/purity.py` reads the notes.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdarg.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/types.h>

#define MAX_NOTES 64
#define WALL_CLOCK 0
#define PROCESS_CPU_CLOCK 2
#define THREAD_CPU_CLOCK 3
#define NANOSECONDS 1000000000
#define COARSE_WALL_CLOCK 5
#define FOR_HASH_KEYS 4 /* GRND_INSECURE, as Rust's hash maps ask. No value shows such keys. */
#define BEYOND_REAL_IDS (1 << 22)

enum reading { CLOCK = 1, RANDOM, PROCESS_ID };

struct {
    long is_on;
    /* A library that keeps random state, as OpenSSL does, draws anew when it finds that its
     * process ID has changed. So if an import is given a false ID, each attempt draws anew. */
    long gives_false_id;
    long count;
    struct { long reading; const char *file; } notes[MAX_NOTES];
} hookrunner_watch;

/* The nanoseconds of CPU time that earlier attempts used, which an attempt's clocks leave out:
 * that of the process, and that of one thread. */
long hookrunner_cpu_before;
_Thread_local long hookrunner_own_cpu_before;

static void note(enum reading reading, void *caller) {
    Dl_info found = {.dli_fname = ""};
    long count = hookrunner_watch.count;
    if (reading != CLOCK) dladdr(caller, &found);
    for (long i = 0; i < count; i++) {
        int is_same_file = hookrunner_watch.notes[i].file == found.dli_fname;
        if (is_same_file && hookrunner_watch.notes[i].reading == reading) return;
    }
    if (count == MAX_NOTES) return;
    hookrunner_watch.notes[count].reading = reading;
    hookrunner_watch.notes[count].file = found.dli_fname;
    hookrunner_watch.count = count + 1;
}

/* These are macros since each needs its caller's return address, or a variable of its own. */
#define NOTE(reading) \
    if (hookrunner_watch.is_on) note(reading, __builtin_return_address(0))
#define FIND_REAL(name) \
    static __typeof__(name) *real; \
    if (!real) real = dlsym(RTLD_NEXT, #name)

int clock_gettime(clockid_t clock, struct timespec *now) {
    FIND_REAL(clock_gettime);
    if (clock == WALL_CLOCK || clock == COARSE_WALL_CLOCK) NOTE(CLOCK);
    int failed = real(clock, now);
    if ((clock == PROCESS_CPU_CLOCK || clock == THREAD_CPU_CLOCK) && !failed) {
        long before = clock == THREAD_CPU_CLOCK ? hookrunner_own_cpu_before : hookrunner_cpu_before;
        long used = now->tv_sec * NANOSECONDS + now->tv_nsec - before;
        *now = (struct timespec){used / NANOSECONDS, used % NANOSECONDS};
    }
    return failed;
}

int gettimeofday(void *now, void *zone) {
    FIND_REAL(gettimeofday);
    NOTE(CLOCK);
    return real(now, zone);
}

time_t time(time_t *now) {
    FIND_REAL(time);
    NOTE(CLOCK);
    return real(now);
}

ssize_t getrandom(void *data, size_t size, unsigned flags) {
    FIND_REAL(getrandom);
    if (size && !(flags & FOR_HASH_KEYS)) NOTE(RANDOM);
    return real(data, size, flags);
}

int getentropy(void *data, size_t size) {
    FIND_REAL(getentropy);
    NOTE(RANDOM);
    return real(data, size);
}

int open64(const char *path, int flags, ...) {
    FIND_REAL(open64);
    va_list rest;
    va_start(rest, flags);
    mode_t mode = va_arg(rest, mode_t);
    va_end(rest);
    if (hookrunner_watch.is_on && !strcmp(path, "/dev/urandom")) NOTE(RANDOM);
    return real(path, flags, mode);
}

int open(const char *path, int flags, ...) __attribute__((alias("open64")));

long syscall(long number, ...) {
    FIND_REAL(syscall);
    long given[6];
    va_list rest;
    va_start(rest, number);
    for (int i = 0; i < 6; i++) given[i] = va_arg(rest, long);
    va_end(rest);
    if (number == SYS_getrandom && given[1] && !(given[2] & FOR_HASH_KEYS)) NOTE(RANDOM);
    return real(number, given[0], given[1], given[2], given[3], given[4], given[5]);
}

pid_t getpid(void) {
    FIND_REAL(getpid);
    NOTE(PROCESS_ID);
    return real() + (hookrunner_watch.gives_false_id ? BEYOND_REAL_IDS : 0);
}
