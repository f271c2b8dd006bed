"""Resident memory, from /proc."""

import re
from contextlib import suppress
from pathlib import Path


def peak_mib(pid: int) -> float:
    """The most that a process has held so far; 0 once it has ended."""
    with suppress(FileNotFoundError, ProcessLookupError):
        if found := re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text()):
            return int(found[1]) / 1024
    return 0


def tree(pid: int) -> list[int]:
    """A process and its living descendants."""
    children: list[str] = []
    with suppress(FileNotFoundError, ProcessLookupError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(FileNotFoundError, ProcessLookupError):
                children += (thread / "children").read_text().split()
    return [pid, *(descendant for child in children for descendant in tree(int(child)))]
