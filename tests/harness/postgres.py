"""A real PostgreSQL on loopback, with a synchronous standby if one is wanted."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psycopg

from tests.harness.node import until

_INITDB = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
PROGRAMS = _INITDB and Path(_INITDB).resolve().parent
MISSING = "PostgreSQL is not installed; `bash .ci/run` installs it"

# It refuses to run as root. In the benchmarks' user namespace root is the only user, so it gets a namespace of its own.
_UID_MAP = Path("/proc/self/uid_map")
_IS_ROOT = os.geteuid() == 0
_HAS_ONE_USER = _UID_MAP.exists() and _UID_MAP.read_text().split()[2:] == ["1"]
_USER = "nobody" if _IS_ROOT and not _HAS_ONE_USER else None
_PREFIX = ["unshare", "--map-user=1000", "--map-group=1000"] if _IS_ROOT and _HAS_ONE_USER else []


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def _run(program, *arguments):
    command = [*_PREFIX, PROGRAMS / program, *map(str, arguments)]
    subprocess.run(command, user=_USER, cwd="/", check=True, capture_output=True)


class _Server:
    def __init__(self, folder):
        self.folder = folder
        self.port = free_port()
        self.process = None

    def start(self, *settings):
        settings = f"port={self.port}", "listen_addresses=127.0.0.1", "unix_socket_directories=", *settings
        command = [*_PREFIX, PROGRAMS / "postgres", "-D", self.folder, *(f"--{setting}" for setting in settings)]
        with open(f"{self.folder}.log", "ab") as log:
            self.process = subprocess.Popen(command, user=_USER, cwd="/", stdout=log, stderr=log)
        until(self._answers, 60)

    def _answers(self):
        assert self.process.poll() is None, Path(f"{self.folder}.log").read_text()[-2000:]
        with suppress(psycopg.OperationalError):
            return self.run("SELECT 1")

    def crash(self):
        """With no checkpoint, and no word to its clients or its standby."""
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()

    def run(self, sql, database="postgres"):
        with psycopg.connect(f"postgresql://test@127.0.0.1:{self.port}/{database}", autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None


class Postgres:
    def __init__(self, *, with_standby=False):
        assert PROGRAMS, MISSING
        self._with_standby = with_standby
        self._settings = ["max_connections=200", *["synchronous_standby_names=*"] * with_standby]
        self._numbers = itertools.count()
        self._primary = self._standby = None

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="recloser-postgres-"))
        try:
            if _USER:
                shutil.chown(self._folder, _USER)
            _run("initdb", "-D", self._folder / "first", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-sync")
            self._primary = _Server(self._folder / "first")
            self.start()
            if self._with_standby:
                self._add_standby()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for server in (self._primary, self._standby):
            if server and server.process:
                server.crash()
        shutil.rmtree(self._folder)

    @property
    def port(self):
        return self._primary.port

    def url(self, database, port=None):
        return f"postgresql://test@127.0.0.1:{port or self.port}/{database}"

    def new_database(self):
        name = f"fleet_{next(self._numbers)}"
        self.run(f"CREATE DATABASE {name}")
        return name

    def run(self, sql, database="postgres"):
        return self._primary.run(sql, database)

    def start(self):
        self._primary.start(*self._settings)

    def crash(self):
        self._primary.crash()

    def fail_over(self):
        """The primary is lost with its disk. The standby takes its place, and gets a standby of its own."""
        self.crash()
        shutil.rmtree(self._primary.folder)
        self._primary, self._standby = self._standby, None
        self.run("SELECT pg_promote()")
        self._add_standby()

    def _add_standby(self):
        self._standby = _Server(self._folder / f"standby-{next(self._numbers)}")
        source = "-h", "127.0.0.1", "-p", self.port, "-U", "test"
        _run("pg_basebackup", *source, "-D", self._standby.folder, "-R", "--checkpoint=fast", "--no-sync")
        self._standby.start(*self._settings)
        until(lambda: self.run("SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"), 60)
