"""Lazuli, with NATS, ready before the stack arrives."""

import json
import re
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from harness.nats_server import server_binary
from harness.process import binary
from harness.simulator import Simulator
from harness.wait import until

from .memory import peak_mib, tree
from .programs import LIMIT_SECONDS, Steps, measure, started
from .workloads import Workload

SERVICES = ("coordinator", "network", "nic", "private-dns", "managed-cluster")


def said(log: Path, pattern: str) -> re.Match[str]:
    return until(f"{pattern!r} in {log}", lambda: re.search(pattern, log.read_text()))


def run(workload: Workload, simulator: Simulator, folder: Path) -> Steps:
    """Each service is a process, as in the chart."""
    with ExitStack() as running:
        server = [
            server_binary(),
            "--addr",
            "127.0.0.1",
            "--port",
            "-1",
            "--jetstream",
            "--store_dir",
            "store",
        ]
        nats = running.enter_context(started(server, {}, folder / "nats.log"))
        address = said(folder / "nats.log", r"client connections on (\S+)\n(?s:.*)Server is ready")[1]
        bus = {"NATS_URL": f"nats://{address}"}
        key = folder / "secret-key"
        key.write_text("k" * 32)
        settings = simulator.settings() | bus | {"LAZULI_SECRET_KEY_FILE": str(key)}
        services = []
        for name in SERVICES + (("resources",) if "resources" in workload.spec else ()):
            log = folder / f"{name}.log"
            services.append(running.enter_context(started([binary(f"lazuli-{name}")], settings, log)).pid)
            said(log, "is active")
        yield from steps(workload, bus, folder, services, [nats.pid])


def run_up(workload: Workload, simulator: Simulator, folder: Path) -> Steps:
    """`lazuli up` has all services in one process, and starts NATS."""
    home, log = {"LAZULI_DATA_DIR": str(folder / "data"), "HOME": str(folder)}, folder / "up.log"
    settings = simulator.settings() | home | {"NATS_SERVER_BIN": server_binary()}
    with started([binary("lazuli"), "up"], settings, log) as up:
        bus = home | {"NATS_URL": said(log, r"export NATS_URL=(\S+)\n")[1]}
        servers = [pid for pid in tree(up.pid) if Path(f"/proc/{pid}/comm").read_text() == "nats-server\n"]
        yield from steps(workload, bus, folder, [up.pid], servers)


def steps(
    workload: Workload, bus: dict[str, str], folder: Path, services: list[int], nats: list[int]
) -> Steps:
    manifest = folder / "stack.json"
    header = {"apiVersion": "lazuli.dev/v1", "kind": "Stack", "metadata": {"name": "bench"}}
    # PyYAML reads an api-version as a date.
    manifest.write_text(json.dumps(header | {"spec": workload.spec}, default=str))
    for verb, *arguments in (["apply", "-f", str(manifest)], ["delete", "bench"]):
        command = [binary("lazuli"), verb, *arguments, "--wait", "--timeout", f"{LIMIT_SECONDS}s"]
        usage = measure(command, bus, folder / f"{verb}.log")
        peaks = [peak_mib(service) for service in services]
        if not all(peaks):
            raise RuntimeError(f"a service has ended; see {folder}")
        yield replace(usage, peak_mib=sum(peaks), nats_mib=sum(map(peak_mib, nats)))
