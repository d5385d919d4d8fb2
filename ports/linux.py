"""What only Linux can do. Elsewhere each function does nothing, or says that it could not, and its caller goes on."""

import fcntl
import math
import os
import signal
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

IS_LINUX = os.uname().sysname == "Linux"

SHARES_BOUND_PORT = IS_LINUX
"""Whether a socket may listen on a port that another has bound and does not listen on."""

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """A descendant whose parent has died becomes this process's child, where it would have become init's."""
    if IS_LINUX:
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def release_free_memory() -> None:
    """Gives the C heap's free pages back to the kernel. Only glibc keeps them, and only it has this call."""
    if IS_LINUX:
        import ctypes

        with suppress(AttributeError):
            ctypes.CDLL(None).malloc_trim(0)


def kill_group_when_closed(pipe: int) -> bool:
    """Has the kernel kill this process's group when the pipe's other end closes."""
    if IS_LINUX:
        fcntl.fcntl(pipe, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)
    return IS_LINUX


def schedule_as_batch(batch: bool) -> None:
    """A batch thread that wakes waits its turn, and does not take a core from another."""
    if IS_LINUX:
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH if batch else os.SCHED_OTHER, os.sched_param(0))


def allocate(file: int, start: int, length: int) -> bool:
    """Gives a file disk blocks without writing them. Raises `OSError` if there are too few."""
    if IS_LINUX:
        os.posix_fallocate(file, start, length)
    return IS_LINUX


def memory_file() -> int | None:
    """A file that needs no disk. Some builds of Python, such as conda-forge's, cannot make one."""
    return os.memfd_create("recloser") if hasattr(os, "memfd_create") else None


def boot_id() -> str | None:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip() if IS_LINUX else None


def allowed_cores(root: Path = Path("/")) -> int | None:
    """The cores that this process may run on, or its control group's CPU quota, rounded up, if that is less."""
    return min([len(os.sched_getaffinity(0)), *_cpu_quotas(root)]) if IS_LINUX else None


def _cpu_quotas(root: Path) -> Iterator[int]:
    """Every group above this one limits it too. A container may see its own group as the top one."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            own = Path(path.lstrip("/"))
            for group in (own, *own.parents):
                with suppress(OSError, ValueError):  # no quota is a missing file, or `max`
                    quota_us, period_us = _read_quota(root / "sys/fs/cgroup" / controllers / group)
                    if quota_us > 0:
                        yield math.ceil(quota_us / period_us)


def _read_quota(group: Path) -> Iterator[int]:
    names = ["cpu.max"] if (group / "cpu.max").exists() else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
    return (int(word) for name in names for word in (group / name).read_text().split())
