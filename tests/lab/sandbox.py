"""Namespaces that own nothing of the host: its addresses, firewall, sysctls, cgroups and mounts stay as they are."""

import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
# The host's IDs that the sandbox's users have. Its root is nobody on the host.
FIRST_ID = 100_000
PATIENCE_SECONDS = 300


def run(*command: str | Path, text: str | None = None, cwd: Path | None = None, **variables: str) -> str:
    """What a command that must succeed prints."""
    env = {**os.environ, **variables}
    done = subprocess.run(command, input=text or "", cwd=cwd, env=env, text=True, capture_output=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def until(what: str, look: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := look()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited in vain until {what}")
        time.sleep(0.5)
    return found


def children(pid: int) -> list[int]:
    """None once it has ended."""
    found = subprocess.run(["pgrep", "--parent", str(pid)], text=True, capture_output=True, check=False)
    return [int(child) for child in found.stdout.split()]


class Sandbox:
    """Its first process reads a pipe from this one, so everything in it ends when this one does, however that is."""

    def __init__(self, folder: Path, path: str) -> None:
        self.folder = folder
        self._environment = ["env", "-i", f"--chdir={folder}", f"PATH={path}", f"HOME={folder}"]
        self._users = subprocess.Popen(["unshare", "--user", "--net", "cat"], stdin=subprocess.PIPE)
        process = Path(f"/proc/{self._users.pid}")
        until("there is a user namespace", lambda: not (process / "ns/user").samefile("/proc/self/ns/user"))
        for kind in ("uid_map", "gid_map"):
            (process / kind).write_text(f"0 {FIRST_ID} 65536")
        enter = ["nsenter", f"--target={self._users.pid}", "--user", "--net"]
        first = ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child", "cat"]
        self._first = subprocess.Popen([*enter, *first], stdin=subprocess.PIPE)
        self.pid = until("there is a PID namespace", lambda: children(self._first.pid))[0]
        until("it has its /proc", lambda: Path(f"/proc/{self.pid}/comm").read_text() == "cat\n")

    def inside(self, *command: str | Path) -> list[str]:
        enter = ["nsenter", f"--target={self.pid}", "--user", "--net", "--mount", "--pid"]
        return [*enter, *self._environment, *map(str, command)]

    def on_network(self, *command: str | Path) -> list[str]:
        """For a command that reads the host's files, but can reach only the sandbox's addresses."""
        return ["nsenter", f"--target={self.pid}", "--net", *map(str, command)]

    def start(self, name: str, *command: str | Path) -> subprocess.Popen[bytes]:
        """Its standard input stays open until the caller closes it."""
        with (self.folder / f"{name}.log").open("ab") as log:
            return subprocess.Popen(self.inside(*command), stdin=subprocess.PIPE, stdout=log, stderr=log)

    def processes(self, parent: int | None = None) -> list[int]:
        """By their IDs on the host."""
        below = children(parent or os.getpid())
        return below + [pid for child in below for pid in self.processes(child)]

    def close(self) -> None:
        for process in (self._first, self._users):
            process.communicate()
