"""Reads the manual's pages, and follows a guide as its reader would."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.harness.node import until

ROOT = Path(__file__).parents[2]
FENCE = re.compile(r"```(\w+)\n(.*?)```", re.DOTALL)
ENV = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def page(name, heading=None):
    """The text of `docs/<name>.md`, or of one of its second-level sections."""
    text = (ROOT / "docs" / f"{name}.md").read_text()
    return text.split(f"\n## {heading}\n")[1].split("\n## ")[0] if heading else text


def blocks(text, kind):
    return [block for found, block in FENCE.findall(text) if found == kind]


def files_of(text):
    """The blocks whose first line is a file's name."""
    return dict(re.findall(r"```(?:yaml|python)\n# (\S+)\n(.*?)```", text, re.DOTALL))


def missing(shown, output):
    """The lines of `shown` that are not in `output`. Columns may be of any width, and `...` is any text."""
    lines = [" ".join(line.split()) for line in output.splitlines()]
    patterns = {line: re.escape(" ".join(line.split())).replace(r"\.\.\.", ".*") for line in shown.splitlines() if line}
    return [line for line, pattern in patterns.items() if not any(re.fullmatch(pattern, own) for own in lines)]


def with_free_ports(text):
    with ExitStack() as held:
        free = {
            port: str(held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1])
            for port in ("8420", "8421", "9000")
        }
    text = re.sub(r"^recloser serve(?!.*--listen)", r"\g<0> --listen 127.0.0.1:8420", text, flags=re.MULTILINE)
    return re.sub(r"\b(8420|8421|9000)\b", lambda found: free[found[0]], text)


class Reader:
    """Saves a guide's files, runs its `sh` blocks, and compares their output with the `text` block that follows.

    A `shell` block has placeholders, and is left out. A block that starts with `sleep` only reads, so it is repeated
    until its output is right.
    """

    def __init__(self, folder):
        self._notes = folder / "reader"
        self._notes.mkdir()
        self.folder = folder / "work"
        self.folder.mkdir()
        self._env = dict(ENV)
        self._groups = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for group in self._groups:
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)

    def follow(self, text):
        found = FENCE.findall(with_free_ports(text))
        for (kind, block), (next_kind, shown) in zip(found, [*found[1:], ("", "")], strict=True):
            if kind == "sh":
                self._type(block, shown if next_kind == "text" else "")
            elif named := re.match(r"# (\S+)\n", block):
                file = self.folder / named[1]
                file.parent.mkdir(exist_ok=True)
                file.write_text(block)

    def logged(self, name, pattern):
        return re.findall(pattern, (self.folder / name).read_text(), re.MULTILINE)

    def _type(self, script, shown):
        if script.startswith("sleep "):
            until(lambda: not missing(shown, self._run(script.partition("\n")[2])[1]), 60)
            return
        logs = [self.folder / name for name in re.findall(r"> (\S+\.log) .*&$", script, re.MULTILINE)]
        for log in logs:
            log.unlink(missing_ok=True)
        status, output = self._run(script)
        assert (status, missing(shown, output)) == (0, []), script + output
        until(lambda: all(log.exists() and "serving" in log.read_text() for log in logs), 60)

    def _run(self, script):
        """Each block has a shell of its own, which hands its folder and variables on to the next."""
        output, state = self._notes / "output", self._notes / "state"
        with output.open("w") as file:
            command = ["sh", "-eac", f"{script}env -0 > {state}"]
            shell = subprocess.Popen(
                command, cwd=self.folder, env=self._env, stdout=file, stderr=file, start_new_session=True
            )
        if " &\n" in script:
            self._groups.append(shell.pid)
        if shell.wait(120) == 0:
            self._env = dict(pair.split("=", 1) for pair in state.read_text().split("\0") if pair)
            self.folder = Path(self._env["PWD"])
        print(script, output.read_text(), sep="")
        return shell.returncode, output.read_text()
