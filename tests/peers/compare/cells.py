"""One contender on one workload, once."""

import json
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness.process import binary, serving
from harness.simulator import Simulator

from . import go_peers, lazuli, opentofu
from .programs import Usage
from .verify import problems
from .workloads import Json, Workload


@dataclass(frozen=True)
class Contender:
    name: str
    title: str
    run: Callable[[Json, Simulator, Path], Usage]
    makes_clusters: bool = True
    takes_minutes: bool = False

    def can_do(self, workload: Workload) -> bool:
        return self.makes_clusters or "managedClusters" not in workload.spec


CONTENDERS = {
    contender.name: contender
    for contender in [
        Contender("lazuli", "Lazuli", lazuli.run),
        Contender("opentofu", "OpenTofu", opentofu.run, takes_minutes=True),
        Contender("capz", "CAPZ's services", partial(go_peers.run, "capz"), makes_clusters=False),
        Contender("script", "Bare script", partial(go_peers.run, "script")),
    ]
}


@dataclass(frozen=True)
class Result:
    seconds: float
    seconds_to_first_write: float
    calls: int
    writes: int
    polls: int
    peak_mib: float
    nats_mib: float | None
    breaches: dict[str, int]


class Cell:
    """After `run`, it has a result or a failure."""

    def __init__(self, workload: Workload, contender: Contender, number: int) -> None:
        self.workload, self.contender = workload, contender
        self.name = f"{workload.name}-{contender.name}-{number}"
        self.takes_minutes = workload.takes_minutes or contender.takes_minutes
        self.result: Result | None = None
        self.failure: str | None = None
        self.ended = threading.Event()
        self._simulator: Simulator | None = None

    def run(self, parent: Path) -> None:
        try:
            self.result = self._measure(parent / self.name)
        # One failure must not cost the other cells their twenty minutes.
        except Exception as error:
            self.failure = f"{type(error).__name__}: {error}"
        finally:
            self.ended.set()

    def has_written(self) -> bool:
        try:
            return self._simulator is not None and self._simulator.control("GET", "status")["resources"] > 0
        except OSError:
            # The simulator has stopped, so the cell is about to end.
            return False

    def _measure(self, folder: Path) -> Result:
        folder.mkdir(parents=True)
        ca_file = folder / "ca.pem"
        flags = ["--listen", "127.0.0.1:0", "--ca-out", str(ca_file), *self.workload.simulator_flags]
        command = [binary("lazuli-arm-sim"), *flags]
        with serving(command, {}, folder / "simulator.log", r"listening on https://(\S+)") as address:
            simulator = self._simulator = Simulator(address, ca_file)
            try:
                usage = self.contender.run(self.workload.spec, simulator, folder)
                # At once, before an operation that the contender did not wait for can end.
                resources = simulator.control("GET", "resources")
            finally:
                requests, breaches = simulator.requests(), simulator.control("GET", "breaches")
                (folder / "arm.json").write_text(json.dumps({"requests": requests, "breaches": breaches}))
        if found := list(problems(self.workload.spec, resources)):
            raise RuntimeError(f"{len(found)} resources are not as declared: {found[0]}")
        calls = [request for request in requests if request["type"] not in ("token", "metadata")]
        writes = [call for call in calls if call["method"] in ("PUT", "PATCH", "DELETE")]
        return Result(
            seconds=usage.seconds,
            seconds_to_first_write=writes[0]["timeMs"] / 1000 - usage.started_unix,
            calls=len(calls),
            writes=len(writes),
            polls=sum(call["poll"] for call in calls),
            peak_mib=usage.peak_mib,
            nats_mib=usage.nats_mib,
            breaches=dict(Counter(breach["kind"] for breach in breaches)),
        )
