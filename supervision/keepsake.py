"""The conf of the last reload, in memory that outlasts the node supervisor.

A rebuilt node runs by it, and not by the files, which may be half edited.
"""

import os

import attrs
import msgpack

from recloser.supervision.conf.sources import Sources


class Keepsake:
    def __init__(self) -> None:
        self._file = os.memfd_create("conf")

    def keep(self, sources: Sources) -> None:
        data = msgpack.packb(attrs.astuple(sources, recurse=False), unicode_errors="replace")
        os.ftruncate(self._file, 0)
        os.pwrite(self._file, data, 0)

    def take(self) -> Sources | None:
        try:
            return Sources(*msgpack.unpackb(os.pread(self._file, os.fstat(self._file).st_size, 0)))
        except ValueError:  # there was no reload, or the supervisor died in the middle of one
            return None
