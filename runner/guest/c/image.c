/* Takes an image of this process, and rewinds the process to it. `guest/image.py` calls this.
 *
 * The writable memory is copied to a file in memory, which is then mapped privately in its place.
 * A page that has been written since is one that the file no longer backs, and `pagemap` shows
 * those. Rewinding copies them back. Both steps run on a stack of their own, outside the image.
 *
 * This keeps honest code from seeing an earlier attempt. It confines nothing.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#define SMALLEST_PAGE 4096
#define MAX_MAPPINGS 4096
#define MAX_MAPS_TEXT (512 << 10)
#define MAX_PAGES (1 << 20)
#define ENTRIES 8192 /* of `pagemap`, in one read */
#define MAX_DIRTY_BYTES (16 << 20) /* with more, it is quicker to map the file again */
#define MAX_ENDING (2 << 20)
#define MAX_DESCRIPTORS 64
#define HEAP_SLACK (2 << 20)
#define REWINDS_BETWEEN_REMAPS 1000 /* so that pages which only one attempt wrote are let go */
#define THREAD_WAITS 200
#define THREAD_WAIT_MICROSECONDS 100

/* Bits of an entry in `pagemap`. */
#define PRESENT (1ULL << 63)
#define SWAPPED (1ULL << 62)
#define OF_A_FILE (1ULL << 61)

enum kind {
    READ_ONLY,
    REPLACED, /* the image's file is mapped in its place */
    STACK,    /* it is copied to the file, but stays as it is, so that it can grow */
    WIPED,    /* a fork would find zeros here, as in glibc's state for `getrandom` */
};

struct mapping {
    char *start;
    char *end;
    off_t offset; /* in the image's file */
    int protection;
    int is_anonymous;
    enum kind kind;
};

/* What the kernel keeps for a process and the seccomp filter lets it change. No timer is here,
 * since the filter allows none. */
struct facts {
    unsigned long actions[NSIG][4];
    stack_t signal_stack;
    struct rlimit limits[RLIM_NLIMITS];
    mode_t umask;
    ino_t folder;
    struct { dev_t device; ino_t inode; int flags; } descriptors[MAX_DESCRIPTORS];
};

static struct {
    ucontext_t marked;
    ucontext_t aside;
    long verdict; /* what `hookrunner_mark` returns */
    long page_size;
    int image, pagemap, maps, smaps, statm, channel;
    uint64_t kept_descriptors; /* a bit for each */
    struct facts facts;
    long heap_end;
    long faults;
    long extent[2];
    long rewinds;

    size_t mapping_count;
    struct mapping mappings[MAX_MAPPINGS];
    char maps_text[MAX_MAPS_TEXT];
    char maps_now[MAX_MAPS_TEXT];
    uint64_t entries[ENTRIES];

    /* The pages that any attempt has written, and what the image has for each. */
    size_t dirty_count;
    char *dirty[MAX_DIRTY_BYTES / SMALLEST_PAGE];
    char is_dirty[MAX_PAGES];
    _Alignas(SMALLEST_PAGE) char originals[MAX_DIRTY_BYTES];

    size_t ending_size;
    size_t claim_size;
    char ending[MAX_ENDING];
    char stack[128 << 10];
} *own;

/* Reading and writing. Each gives whether it succeeded. */

static int write_all(int fd, const char *data, size_t size) {
    while (size) {
        ssize_t written = write(fd, data, size);
        if (written <= 0) return 0;
        data += written;
        size -= written;
    }
    return 1;
}

static int read_text(int fd, char *text, size_t room) {
    size_t size = 0;
    ssize_t more;
    while ((more = pread(fd, text + size, room - 1 - size, size)) > 0) size += more;
    text[size] = '\0';
    return more == 0 && size < room - 1;
}

/* The sizes of the address space, and of its writable part. */
static int read_extent(long extent[2]) {
    char text[256];
    ssize_t size = pread(own->statm, text, sizeof text - 1, 0);
    if (size <= 0) return 0;
    text[size] = '\0';
    return sscanf(text, "%ld %*d %*d %*d %*d %ld", &extent[0], &extent[1]) == 2;
}

static void read_facts(struct facts *facts) {
    struct stat status = {0};
    memset(facts, 0, sizeof *facts);
    for (int signal = 1; signal < NSIG; signal++) {
        int is_glibcs = signal >= __SIGRTMIN && signal < SIGRTMIN; /* set by each first thread */
        if (!is_glibcs) syscall(SYS_rt_sigaction, signal, NULL, facts->actions[signal], NSIG / 8);
    }
    sigaltstack(NULL, &facts->signal_stack);
    for (int limit = 0; limit < RLIM_NLIMITS; limit++) getrlimit(limit, &facts->limits[limit]);
    facts->limits[RLIMIT_AS].rlim_cur = 0; /* each attempt sets these two */
    facts->limits[RLIMIT_CPU].rlim_cur = 0;
    facts->umask = umask(0);
    umask(facts->umask);
    stat(".", &status);
    facts->folder = status.st_ino;
    for (int fd = 0; fd < MAX_DESCRIPTORS; fd++) {
        if (!(own->kept_descriptors >> fd & 1) || fstat(fd, &status)) continue;
        facts->descriptors[fd].device = status.st_dev;
        facts->descriptors[fd].inode = status.st_ino;
        facts->descriptors[fd].flags = fcntl(fd, F_GETFL);
    }
}

/* A thread that was joined may take a moment more to leave the kernel. */
static int has_one_thread(void) {
    struct stat threads;
    for (int waits = 0; waits < THREAD_WAITS; waits++) {
        if (stat("/proc/self/task", &threads)) return 0;
        if (threads.st_nlink == 3) return 1; /* two links are the folder's own */
        usleep(THREAD_WAIT_MICROSECONDS);
    }
    return 0;
}

static int is_written(uint64_t entry) {
    return entry & SWAPPED || (entry & PRESENT && !(entry & OF_A_FILE));
}

/* Call `visit` for each run of a mapping's pages that this process has written. */
static int each_written_run(struct mapping *mapping, int visit(struct mapping *, char *, size_t)) {
    size_t page_size = own->page_size;
    for (char *start = mapping->start; start < mapping->end; start += ENTRIES * page_size) {
        size_t count = MIN((mapping->end - start) / page_size, ENTRIES);
        ssize_t size = count * sizeof(uint64_t);
        off_t place = (uintptr_t)start / page_size * sizeof(uint64_t);
        if (pread(own->pagemap, own->entries, size, place) != size) return 0;
        for (size_t i = 0; i < count; i++) {
            size_t first = i;
            while (i < count && is_written(own->entries[i])) i++;
            char *run = start + first * page_size;
            if (i > first && !visit(mapping, run, (i - first) * page_size)) return 0;
        }
    }
    return 1;
}

/* Taking the image. */

static int add_mapping(const char *line) {
    char access[5];
    unsigned long start, end, inode;
    if (strstr(line, "[vsyscall]")) return 1; /* it lies beyond the address space */
    if (sscanf(line, "%lx-%lx %4s %*x %*s %lu", &start, &end, access, &inode) != 4) return 0;
    int is_writable = access[1] == 'w';
    if (own->mapping_count == MAX_MAPPINGS || (is_writable && access[3] != 'p')) return 0;
    own->mappings[own->mapping_count++] = (struct mapping){
        .start = (char *)start,
        .end = (char *)end,
        .protection = PROT_READ | PROT_WRITE | (access[2] == 'x' ? PROT_EXEC : 0),
        .is_anonymous = inode == 0,
        .kind = !is_writable ? READ_ONLY : strstr(line, "[stack]") ? STACK : REPLACED,
    };
    return 1;
}

static int list_mappings(void) {
    char *text = own->originals; /* which is not in use yet */
    if (!read_text(own->smaps, text, MAX_DIRTY_BYTES)) return 0;
    for (char *line; (line = strsep(&text, "\n")) && *line;) {
        if (strchr("0123456789abcdef", *line)) {
            if (!add_mapping(line)) return 0;
        } else if (!strncmp(line, "VmFlags:", 8) && strstr(line, " wf")) {
            struct mapping *last = &own->mappings[own->mapping_count - 1];
            if (last->kind == REPLACED) last->kind = WIPED;
        }
    }
    return 1;
}

static int save(struct mapping *mapping, char *start, size_t size) {
    lseek(own->image, mapping->offset + (start - mapping->start), SEEK_SET);
    return write_all(own->image, start, size);
}

static int map_image_over(struct mapping *mapping) {
    size_t size = mapping->end - mapping->start;
    int flags = MAP_PRIVATE | MAP_FIXED;
    void *at = mmap(mapping->start, size, mapping->protection, flags, own->image, mapping->offset);
    return at != MAP_FAILED;
}

static int save_memory(void) {
    struct stat file;
    off_t offset = 0;
    if (fstat(own->image, &file) || !list_mappings()) return 0;
    for (size_t i = 0; i < own->mapping_count; i++) {
        struct mapping *mapping = &own->mappings[i];
        size_t size = mapping->end - mapping->start;
        if (mapping->start == (char *)own) mapping->kind = READ_ONLY;
        if (mapping->kind == READ_ONLY) continue;
        mapping->offset = offset;
        offset += size + own->page_size; /* the gap keeps the kernel from merging mappings */
        if (offset > file.st_size || offset / own->page_size > MAX_PAGES) return 0;
        if (mapping->kind == WIPED) continue;
        /* Anonymous pages that were never written stay holes in the file. */
        int is_saved = mapping->is_anonymous ? each_written_run(mapping, save)
                                             : save(mapping, mapping->start, size);
        if (!is_saved || (mapping->kind == REPLACED && !map_image_over(mapping))) return 0;
    }
    return 1;
}

static void take_image(void) {
    for (int fd = 0; fd < MAX_DESCRIPTORS; fd++) {
        if (fcntl(fd, F_GETFD) >= 0) own->kept_descriptors |= 1ULL << fd;
    }
    read_facts(&own->facts);
    own->heap_end = syscall(SYS_brk, 0);
    int is_taken = has_one_thread() && save_memory() && read_extent(own->extent) &&
                   read_text(own->maps, own->maps_text, MAX_MAPS_TEXT);
    own->verdict = is_taken ? 0 : -1;
    setcontext(&own->marked);
}

/* Rewinding. */

static int close_new_descriptors(void) {
    unsigned first = 0;
    for (unsigned fd = 0; fd < MAX_DESCRIPTORS; fd++) {
        if (!(own->kept_descriptors >> fd & 1)) continue;
        if (first < fd && syscall(SYS_close_range, first, fd - 1, 0)) return 0;
        first = fd + 1;
    }
    return syscall(SYS_close_range, first, ~0U, 0) == 0;
}

static int has_same_facts(void) {
    struct facts now;
    read_facts(&now);
    return !memcmp(&now, &own->facts, sizeof now);
}

static int has_same_mappings(void) {
    return read_text(own->maps, own->maps_now, MAX_MAPS_TEXT) &&
           !strcmp(own->maps_now, own->maps_text);
}

static void unmap_what_is_new(void) {
    char *gap = NULL;
    syscall(SYS_brk, own->heap_end);
    for (size_t i = 0; i < own->mapping_count; i++) {
        if (gap < own->mappings[i].start) munmap(gap, own->mappings[i].start - gap);
        gap = own->mappings[i].end;
    }
}

static int note_dirty(struct mapping *mapping, char *start, size_t size) {
    for (char *page = start; page < start + size; page += own->page_size) {
        off_t offset = mapping->offset + (page - mapping->start);
        size_t used = own->dirty_count * own->page_size;
        if (own->is_dirty[offset / own->page_size]) continue;
        if (used == MAX_DIRTY_BYTES) return 0;
        if (pread(own->image, own->originals + used, own->page_size, offset) <= 0) return 0;
        own->is_dirty[offset / own->page_size] = 1;
        own->dirty[own->dirty_count++] = page;
    }
    return 1;
}

static int find_dirty_pages(void) {
    for (size_t i = 0; i < own->mapping_count; i++) {
        struct mapping *mapping = &own->mappings[i];
        if (mapping->kind != READ_ONLY && !each_written_run(mapping, note_dirty)) return 0;
    }
    return 1;
}

/* This drops every written page, and brings back what an attempt has unmapped. */
static int map_image_again(void) {
    for (size_t i = 0; i < own->mapping_count; i++) {
        struct mapping *mapping = &own->mappings[i];
        if (mapping->kind == READ_ONLY) continue;
        size_t pages = (mapping->end - mapping->start) / own->page_size;
        memset(own->is_dirty + mapping->offset / own->page_size, 0, pages);
        if (mapping->kind == REPLACED && !map_image_over(mapping)) return 0;
    }
    own->dirty_count = 0;
    return has_same_mappings() && find_dirty_pages();
}

/* A page cannot be written for the first time without a fault. So with no fault since the last
 * rewind began, and an address space of the same extent, the list of dirty pages still holds. */
static int may_have_new_pages(void) {
    struct rusage usage;
    long extent[2];
    long faults_before = own->faults;
    if (getrusage(RUSAGE_SELF, &usage) || !read_extent(extent)) return 1;
    own->faults = usage.ru_minflt + usage.ru_majflt;
    return own->faults != faults_before || memcmp(extent, own->extent, sizeof extent);
}

/* All that can fail. Afterwards, only the pages that are listed differ from the image. */
static int restore_mappings(void) {
    int is_remap_due = ++own->rewinds % REWINDS_BETWEEN_REMAPS == 0;
    if (!may_have_new_pages() && !is_remap_due) return 1;
    unmap_what_is_new();
    int is_listed = !is_remap_due && has_same_mappings() && find_dirty_pages();
    return is_listed || map_image_again();
}

static void rewind_to_image(void) {
    if (has_one_thread() && close_new_descriptors() && has_same_facts() && restore_mappings()) {
        /* The result goes first, so that the host stores it while the pages are copied. */
        if (!write_all(own->channel, own->ending, own->ending_size)) _exit(0);
        memset(own->ending, 0, own->ending_size);
        for (size_t i = 0; i < own->dirty_count; i++) {
            memcpy(own->dirty[i], own->originals + i * own->page_size, own->page_size);
        }
        own->verdict = 1;
        setcontext(&own->marked);
    }
    write_all(own->channel, own->ending + own->claim_size, own->ending_size - own->claim_size);
    _exit(0);
}

/* What Python calls. */

static void prepare_aside(void (*work)(void)) {
    own->aside.uc_stack = (stack_t){.ss_sp = own->stack, .ss_size = sizeof own->stack};
    sigfillset(&own->aside.uc_sigmask); /* a handler would write to memory as it is copied */
    makecontext(&own->aside, work, 0);
}

/* Have the heap hold free room, so that a small attempt needs no new mapping. */
static void leave_room_in_heap(void) {
    mallopt(M_MMAP_THRESHOLD, 2 * HEAP_SLACK);
    mallopt(M_TRIM_THRESHOLD, 4 * HEAP_SLACK);
    void *volatile room = malloc(HEAP_SLACK);
    free(room);
    mallopt(M_MMAP_THRESHOLD, HEAP_SLACK / 2);
}

static void seed_libc(void) {
    unsigned seeds[2];
    if (getentropy(seeds, sizeof seeds)) _exit(1);
    srandom(seeds[0]);
    srand48(seeds[1]);
}

/* Returns 0 once the image is taken, and then 1 after each rewind. Returns -1 if it cannot be
 * taken, and the process can go on without. The descriptors are as `guest/image.py` lists them. */
int hookrunner_mark(int channel, int image, int pagemap, int maps, int smaps, int statm) {
    long page_size = sysconf(_SC_PAGESIZE);
    leave_room_in_heap();
    /* The pages with no access on both sides keep this a mapping of its own. */
    char *room = mmap(NULL, sizeof *own + 2 * page_size, 0, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED) return -1;
    if (mprotect(room + page_size, sizeof *own, PROT_READ | PROT_WRITE)) return -1;
    own = (void *)(room + page_size);
    own->page_size = page_size;
    own->channel = channel;
    own->image = image;
    own->pagemap = pagemap;
    own->maps = maps;
    own->smaps = smaps;
    own->statm = statm;
    getcontext(&own->aside);
    prepare_aside(take_image);
    swapcontext(&own->marked, &own->aside);
    seed_libc();
    return own->verdict;
}

/* Rewind, and send `ending` to the host. Its first `claim_size` bytes say that the process has
 * rewound. If it cannot, it sends the rest and exits. Returns only if `ending` is too long. */
int hookrunner_rewind(const char *ending, size_t size, size_t claim_size) {
    if (size > MAX_ENDING) return 0;
    memcpy(own->ending, ending, size);
    own->ending_size = size;
    own->claim_size = claim_size;
    prepare_aside(rewind_to_image);
    return setcontext(&own->aside);
}

/* Takes the place of libc's. Allocators such as jemalloc expect zeros in the pages that they have
 * given up, but the image's would come back as they were. They cope with this refusal, since
 * locked memory gets it too. */
int madvise(void *start, size_t size, int advice) {
    for (size_t i = 0; own && advice == MADV_DONTNEED && i < own->mapping_count; i++) {
        struct mapping *mapping = &own->mappings[i];
        int overlaps = (char *)start < mapping->end && mapping->start < (char *)start + size;
        if (mapping->kind == REPLACED && overlaps) {
            errno = EINVAL;
            return -1;
        }
    }
    return syscall(SYS_madvise, start, size, advice);
}
