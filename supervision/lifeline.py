"""Ties the node's processes, which are one process group, to the launcher's life."""

import mmap
import os
import select
import signal
import time
from contextlib import suppress

from recloser.ports import linux

_GUARD = "trap '' HUP INT TERM; read line; kill -s KILL 0"


class Lifeline:
    """A pipe that only the launcher can write to. When it closes, the node's whole process group is killed.

    The kernel does that where it can, and elsewhere a shell that waits on the pipe. Neither needs the node's help, so
    this also ends a process that is frozen or stuck in a loop.
    """

    def __init__(self) -> None:
        self._read, self._write = os.pipe()
        self._session = os.getsid(0)
        self._armed = False
        self._group = memoryview(mmap.mmap(-1, 4)).cast("i")
        """The group's id, or 0. It is in shared memory, since only a child learns it."""
        self._admin = memoryview(mmap.mmap(-1, 4)).cast("i")
        """Likewise the pid of the group's first process."""
        os.register_at_fork(after_in_child=self._in_child)

    def end_admin(self) -> None:
        """Thespian's admin is only needed to start the node supervisor, and would hold megabytes from then on."""
        if admin := self._admin[0]:
            self._admin[0] = 0
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(admin, signal.SIGKILL)
                os.waitpid(admin, 0)

    def end_group(self) -> None:
        """Returns once no process of the node is left, so none can write or send beside its successor."""
        if (group := self._group[0]) and _kill(group):
            with suppress(ChildProcessError):
                while True:
                    os.waitpid(-group, 0)
            while _kill(group) and _has_live_member(group):  # where orphans do not fall to the launcher
                time.sleep(0.005)
        self._group[0] = self._admin[0] = 0

    def _in_child(self) -> None:
        if self._write >= 0:
            os.close(self._write)
            self._write = -1
        if not self._armed and os.getsid(0) != self._session:  # Thespian's admin has made the group
            self._armed = True
            self._group[0] = os.getpgrp()
            self._admin[0] = os.getpid()
            if not linux.kill_group_when_closed(self._read):
                as_input = (os.POSIX_SPAWN_DUP2, self._read, 0)
                os.posix_spawn("/bin/sh", ["sh", "-c", _GUARD], {}, file_actions=[as_input])
            if select.select([self._read], [], [], 0)[0]:
                os._exit(1)


def _kill(group: int) -> bool:
    """Whether the group had a process. macOS refuses to signal one that has only zombies."""
    try:
        os.killpg(group, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _has_live_member(group: int) -> bool:
    import psutil

    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getpgid(pid) == group and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                return True
    return False
