"""Builds the seccomp filters: a snapshot's allow-list, and what each run gives up on top."""

import errno
import fcntl
import mmap
import os
import socket
import termios
from functools import cache
from typing import Any

# fmt: off
_ALWAYS = (
    "read", "write", "readv", "writev", "pread64", "close", "lseek", "getdents64", "dup", "dup2",
    "dup3", "fstat", "stat", "lstat", "newfstatat", "statx", "access", "faccessat", "faccessat2",
    "readlink", "readlinkat", "getcwd", "chdir",
    "munmap", "mremap", "mprotect", "brk", "madvise", "futex",
    "rt_sigaction", "rt_sigprocmask", "rt_sigreturn", "sigaltstack", "restart_syscall",
    "clock_gettime", "clock_getres", "gettimeofday", "time", "clock_nanosleep", "nanosleep",
    "times", "getrusage", "getrandom", "uname", "capget", "sched_yield", "sched_getaffinity",
    "getpid", "getppid", "gettid", "getuid", "geteuid", "getgid", "getegid",
    "poll", "ppoll", "select", "pselect6", "epoll_create1", "epoll_ctl", "epoll_wait",
    "epoll_pwait", "sendto", "recvfrom", "getsockname", "getpeername", "shutdown",
    "getsockopt", "recvmsg", "pipe", "pipe2", "eventfd2",
    "set_robust_list", "rseq", "exit", "exit_group",
)
# With a folder to write in. Landlock decides where; nothing here changes a mode or makes a link.
_WITH_FILES = (
    "mkdir", "mkdirat", "unlink", "unlinkat", "rmdir", "rename", "renameat", "renameat2",
    "ftruncate", "pwrite64", "fsync", "fdatasync",
    "landlock_create_ruleset", "landlock_add_rule", "landlock_restrict_self",
)
# fmt: on
_SNAPSHOT_ONLY = ("wait4", "prctl")
_NAMESPACE_FLAGS = 0x7E020000
_CLONE_FILES = 0x400
_CLONE_THREAD = 0x10000
_UNNAMED_FILE = 0o20000000  # the bit of O_TMPFILE
_ALL_BITS = 0xFFFFFFFF
_SOCKET_TYPE_BITS = 0xF


def _library() -> Any:
    import pyseccomp

    return pyseccomp


def _add(rules: Any, action: int, name: str, *conditions: Any) -> None:
    seccomp = _library()
    if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) != -1:  # an older library may lack one
        rules.add_rule(action, name, *conditions)


def _export(rules: Any) -> bytes:
    """Through a pipe, which holds the largest filter. The temporary folder may be full."""
    reading, writing = os.pipe()
    with open(reading, "rb") as exported:
        with open(writing, "wb") as file:
            rules.export_bpf(file)
        return exported.read()


@cache
def snapshot_filter(files: bool, threads: bool) -> bytes:
    """What a snapshot and its forks may call. With `files`, that includes writing files.

    With `threads` it must be loaded on top of `thread_filter`, which bounds them.
    """
    seccomp = _library()
    rules = seccomp.SyscallFilter(seccomp.ERRNO(errno.EPERM))

    def allow(name: str, *conditions: tuple[int, int, int]) -> None:
        """Allow a system call. Each condition is an argument's position, a mask and a value."""
        masked = [
            seccomp.Arg(position, seccomp.MASKED_EQ, mask, value)
            for position, mask, value in conditions
        ]
        _add(rules, seccomp.ALLOW, name, *masked)

    file_calls = _WITH_FILES if files else ()
    for name in (*_ALWAYS, *file_calls, *_SNAPSHOT_ONLY):
        allow(name)
    allow("clone", (0, _NAMESPACE_FLAGS | _CLONE_THREAD, 0))
    if threads:
        # A thread with descriptors of its own would have a second allowance of them.
        thread = _CLONE_THREAD | _CLONE_FILES
        allow("clone", (0, _NAMESPACE_FLAGS | thread, thread))
    # A filter cannot read the flags of clone3. ENOSYS has libc fall back to clone.
    _add(rules, seccomp.ERRNO(errno.ENOSYS), "clone3")
    for name, flags_position in (("open", 1), ("openat", 2)):
        # Before its third version, Landlock let a read-only open truncate a file.
        allow(name, (flags_position, os.O_ACCMODE | os.O_CREAT | os.O_TRUNC, os.O_RDONLY))
        if files:  # but none without a name, which would be written with no sign in its folder
            allow(name, (flags_position, os.O_ACCMODE | _UNNAMED_FILE, os.O_WRONLY))
            allow(name, (flags_position, os.O_ACCMODE | _UNNAMED_FILE, os.O_RDWR))
    # A datagram pair could still send to any address; a stream pair cannot. asyncio needs one.
    allow("socketpair", (0, _ALL_BITS, socket.AF_UNIX), (1, _SOCKET_TYPE_BITS, socket.SOCK_STREAM))
    # Clients set TCP's options, which a pair lacks, and buffer sizes, which are not theirs to
    # raise. The call succeeds, and does nothing.
    _add(rules, seccomp.ERRNO(0), "setsockopt")
    # A mapping may be shared or anonymous, but not both: such pages stay after they are unmapped,
    # where no memory limit counts them.
    allow("mmap", (3, mmap.MAP_SHARED, 0))
    allow("mmap", (3, mmap.MAP_ANONYMOUS, 0))
    allow(
        "close_range", (2, _ALL_BITS, 0)
    )  # with a flag, a thread could get descriptors of its own
    # Only on process 0, which means the caller itself.
    allow("prlimit64", (0, _ALL_BITS, 0))
    allow("setpriority", (0, _ALL_BITS, os.PRIO_PROCESS), (1, _ALL_BITS, 0))
    # Not F_SETOWN or FIOSETOWN, which would have the kernel signal another process.
    for command in (fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL, fcntl.F_SETFL):
        allow("fcntl", (1, _ALL_BITS, command))
    allow("fcntl", (1, _ALL_BITS, fcntl.F_DUPFD_CLOEXEC))
    if files and threads:
        for name in ("listxattr", "llistxattr"):  # a copy then leaves extended attributes out
            _add(rules, seccomp.ERRNO(errno.ENOTSUP), name)
        for name in ("umask", "fchdir", "statfs", "fstatfs", "flock"):
            allow(name)
        # SQLite locks its file.
        for command in (fcntl.F_GETLK, fcntl.F_SETLK, fcntl.F_SETLKW):
            allow("fcntl", (1, _ALL_BITS, command))
    for request in (termios.FIONREAD, termios.FIONBIO, termios.FIOCLEX, termios.FIONCLEX):
        allow("ioctl", (1, _ALL_BITS, request))
    return _export(rules)


@cache
def run_filter() -> bytes:
    """What each fork adds, to give up the calls that only its snapshot needs."""
    seccomp = _library()
    rules = seccomp.SyscallFilter(seccomp.ALLOW)
    for name in _SNAPSHOT_ONLY:
        _add(rules, seccomp.ERRNO(errno.EPERM), name)
    new_process = seccomp.Arg(0, seccomp.MASKED_EQ, _CLONE_THREAD, 0)
    _add(rules, seccomp.ERRNO(errno.EPERM), "clone", new_process)
    return _export(rules)


@cache
def thread_filter() -> tuple[int, bytes]:
    """The system call that loads it, and a filter that refers each new thread to the host."""
    seccomp = _library()
    rules = seccomp.SyscallFilter(seccomp.ALLOW)
    new_thread = seccomp.Arg(0, seccomp.MASKED_EQ, _CLONE_THREAD, _CLONE_THREAD)
    _add(rules, seccomp.NOTIFY, "clone", new_thread)
    return seccomp.resolve_syscall(seccomp.Arch.NATIVE, "seccomp"), _export(rules)
