"""Starts the `stretch` program, shows its progress, and passes on an interrupt."""

from __future__ import annotations

import contextlib
import ctypes
import importlib.metadata
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterable

INTERRUPTED = 130
PR_SET_PDEATHSIG = 1
PROGRESS = re.compile(r"[^:]+ \d+/\d+: ")


class StretchError(RuntimeError):
    """The program failed. `status` is 2 for bad input, and 1 for anything else."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


def program() -> str:
    """The one that was installed with this module, or else the one on the PATH."""
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("stretch") or []:
            if file.parts[-2:] == ("bin", "stretch"):
                return str(file.locate())
    found = shutil.which("stretch")
    if found is None:
        raise StretchError("the program `stretch` is not installed")
    return found


class Log:
    """Each line of progress overwrites the last, in a notebook as in a terminal."""

    def __init__(self, is_shown: bool) -> None:
        self.is_shown = is_shown
        self.open_width = 0
        self.error: list[str] = []

    def follow(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.add(line.rstrip("\n"))

    def add(self, line: str) -> None:
        if self.error or line.startswith("error: "):
            self.error.append(line.removeprefix("error: "))
        elif PROGRESS.match(line):
            self.write("\r" + line.ljust(self.open_width))
            self.open_width = len(line)
        else:
            self.end_progress()
            self.write(line + "\n")

    def end_progress(self) -> None:
        if self.open_width:
            self.write("\n")
        self.open_width = 0

    def write(self, text: str) -> None:
        if self.is_shown:
            print(text, end="", file=sys.stderr, flush=True)


def call(arguments: list[str], progress: bool) -> bool:
    """Whether it was interrupted. The first interrupt lets it save, and a second ends it at once."""
    log, prctl = Log(progress), ctypes.CDLL(None).prctl
    with subprocess.Popen(
        [program(), *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        errors="replace",
        # A terminal's Ctrl-C would otherwise reach it twice.
        start_new_session=True,
        # It saves and stops when a notebook's kernel is killed.
        preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGTERM),
    ) as child:
        while child.returncode is None:
            try:
                log.follow(child.stderr or [])
                child.wait()
            except KeyboardInterrupt:
                child.send_signal(signal.SIGINT)
    log.end_progress()
    if child.returncode not in (0, INTERRUPTED, -signal.SIGINT):
        raise StretchError("\n".join(log.error) or f"stretch ended with status {child.returncode}", child.returncode)
    return child.returncode != 0
