"""Lazuli as it is deployed: NATS and five services that are ready before the stack arrives."""

import json
import re
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from harness.nats_server import server_binary
from harness.process import binary
from harness.simulator import Simulator
from harness.wait import until

from .memory import peak_mib
from .programs import LIMIT_SECONDS, Usage, measure, started
from .workloads import Json

SERVICES = ("coordinator", "network", "nic", "private-dns", "managed-cluster")


def said(log: Path, pattern: str) -> re.Match[str]:
    return until(f"{pattern!r} in {log}", lambda: re.search(pattern, log.read_text()))


def run(spec: Json, simulator: Simulator, folder: Path) -> Usage:
    manifest = folder / "stack.json"
    stack = {"apiVersion": "lazuli.dev/v1", "kind": "Stack", "metadata": {"name": "bench"}, "spec": spec}
    manifest.write_text(json.dumps(stack))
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
        services = []
        for name in SERVICES:
            log = folder / f"{name}.log"
            service = started([binary(f"lazuli-{name}")], simulator.settings() | bus, log)
            services.append(running.enter_context(service))
            said(log, "is active")

        apply = [binary("lazuli"), "apply", "-f", str(manifest), "--wait", "--timeout", f"{LIMIT_SECONDS}s"]
        usage = measure(apply, bus, folder / "apply.log")
        peaks = [peak_mib(service.pid) for service in services]
        if not all(peaks):
            raise RuntimeError(f"a service has ended; see {folder}")
        return replace(usage, peak_mib=sum(peaks), nats_mib=peak_mib(nats.pid))
