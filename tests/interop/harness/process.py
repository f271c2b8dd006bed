"""Runs our programs, without the caller's Azure settings or proxies."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .isolation import require_loopback_only
from .wait import PATIENCE_SECONDS, until

# Enough to find the nats-server that was obtained before the network went away.
INHERITED = ("PATH", "HOME", "XDG_CACHE_HOME", "LAZULI_CACHE_DIR", "NATS_SERVER_BIN")


def binary(name: str) -> str:
    return str(Path(os.environ["LAZULI_BIN_DIR"], name))


def environment(**settings: str) -> dict[str, str]:
    return {name: os.environ[name] for name in INHERITED if name in os.environ} | settings


@contextmanager
def serving(command: list[str], settings: dict[str, str], log: Path, address: str) -> Iterator[str]:
    """Yields the first group of the pattern `address`, once the program has printed it."""
    require_loopback_only()
    with log.open("w") as output:
        child = subprocess.Popen(command, env=environment(**settings), stdout=output, stderr=output)

    def announced() -> re.Match[str] | None:
        if child.poll() is not None:
            raise RuntimeError(f"{command[0]} ended:\n{log.read_text()}")
        return re.search(address + r"\n", log.read_text())

    try:
        yield until(f"{command[0]} to serve", announced)[1]
    finally:
        child.terminate()
        try:
            child.wait(PATIENCE_SECONDS)
        finally:
            child.kill()
