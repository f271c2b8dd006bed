"""Runs programs under measurement."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from harness.isolation import require_loopback_only
from harness.process import environment

from .memory import peak_mib, tree

# Twice what the slowest cell takes at the default size, and within a token's life.
LIMIT_SECONDS = 2400
# The kernel keeps each peak, so only growth in a process's last moments can be missed. Samples
# thin out as a run goes on, since many long runs share the machine.
SHORTEST_GAP_SECONDS, LONGEST_GAP_SECONDS = 0.01, 0.25


@dataclass(frozen=True)
class Usage:
    started_unix: float
    seconds: float
    peak_mib: float
    nats_mib: float | None = None


# A contender's run: it creates the workload, and if it is asked for another step, deletes it.
Steps = Generator[Usage, None, None]


def installed(path: str) -> Path:
    """What tests/peers/run has put in place."""
    return Path(os.environ["LAZULI_PEERS_DIR"], path)


@contextmanager
def started(
    command: list[str], settings: dict[str, str], log: Path, given: Path | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs in the log's folder. Whatever is left of it at the end is killed."""
    require_loopback_only()
    with log.open("w") as output, open(given or os.devnull) as source:
        child = subprocess.Popen(
            command, env=environment(**settings), cwd=log.parent, stdin=source, stdout=output, stderr=output
        )
    try:
        yield child
    finally:
        kill(child)
        child.wait()


def kill(child: subprocess.Popen[bytes]) -> None:
    if child.returncode is None:
        for pid in tree(child.pid):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def measure(command: list[str], settings: dict[str, str], log: Path, given: Path | None = None) -> Usage:
    """Runs a program to its end. Its memory is the largest sum of its living processes' peaks."""
    ended, most = threading.Event(), 0.0
    started_unix, start = time.time(), time.monotonic()

    def watch(child: subprocess.Popen[bytes]) -> None:
        nonlocal most
        elapsed = 0.0
        while not ended.wait(min(max(elapsed / 100, SHORTEST_GAP_SECONDS), LONGEST_GAP_SECONDS)):
            most = max(most, sum(map(peak_mib, tree(child.pid))))
            if (elapsed := time.monotonic() - start) > LIMIT_SECONDS:
                kill(child)

    with started(command, settings, log, given) as child:
        threading.Thread(target=watch, args=[child], daemon=True).start()
        try:
            code = child.wait()
            seconds = time.monotonic() - start
        finally:
            ended.set()
    if code != 0:
        raise RuntimeError(f"{Path(command[0]).name} ended with {code}; see {log}")
    return Usage(started_unix, seconds, most)
