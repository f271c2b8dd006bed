"""One contender on one workload, once."""

import json
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness.process import binary, serving
from harness.simulator import Simulator

from . import go_peers, lazuli, opentofu
from .programs import Steps
from .verify import left_behind, problems
from .workloads import NAMES, Json, Workload


@dataclass(frozen=True)
class Contender:
    name: str
    title: str
    run: Callable[[Workload, Simulator, Path], Steps]
    workloads: tuple[str, ...] = NAMES
    takes_minutes: bool = False

    def can_do(self, workload: Workload) -> bool:
        return workload.name in self.workloads


CONTENDERS = {
    contender.name: contender
    for contender in [
        Contender("lazuli", "Lazuli", lazuli.run),
        Contender("up", "`lazuli up`", lazuli.run_up, ("nics",)),
        Contender("opentofu", "OpenTofu", opentofu.run, takes_minutes=True),
        Contender("capz", "CAPZ's services", partial(go_peers.run, "capz"), ("nics", "spread", "dns")),
        Contender(
            "script", "Bare script", partial(go_peers.run, "script"), ("nics", "spread", "dns", "shop")
        ),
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
    seconds_to_delete: float | None
    calls_to_delete: int | None


def arm_calls(simulator: Simulator) -> list[Json]:
    return [request for request in simulator.requests() if request["type"] not in ("token", "metadata")]


class Cell:
    """After `run`, it has a result or a failure."""

    def __init__(self, workload: Workload, contender: Contender, number: int) -> None:
        self.workload, self.contender, self.number = workload, contender, number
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
            return self._simulator is not None and any(
                it["method"] == "PUT" for it in self._simulator.requests()
            )
        except OSError:
            # The simulator has stopped, so the cell is about to end.
            return False

    def _measure(self, folder: Path) -> Result:
        folder.mkdir(parents=True)
        ca_file = folder / "ca.pem"
        flags = ["--listen", "127.0.0.1:0", "--ca-out", str(ca_file)]
        flags += [flag.format(run=self.number) for flag in self.workload.simulator_flags]
        command = [binary("lazuli-arm-sim"), *flags]
        with serving(command, {}, folder / "simulator.log", r"listening on https://(\S+)") as address:
            simulator = self._simulator = Simulator(address, ca_file)
            for path, body in self.workload.given.items():
                simulator.control("PUT", f"resources{path}", body)
            try:
                with closing(self.contender.run(self.workload, simulator, folder)) as steps:
                    return self._follow(steps, simulator)
            finally:
                seen = {"requests": simulator.requests(), "breaches": simulator.control("GET", "breaches")}
                (folder / "arm.json").write_text(json.dumps(seen))

    def _follow(self, steps: Steps, simulator: Simulator) -> Result:
        before = simulator.control("GET", "resources")
        usage = next(steps)
        # At once, before an operation that the contender did not wait for can end.
        resources, calls = simulator.control("GET", "resources"), arm_calls(simulator)
        if found := list(problems(self.workload.spec, resources)):
            raise RuntimeError(f"{len(found)} resources are not as declared: {found[0]}")
        deletion = next(steps) if self.workload.is_deleted else None
        if deletion and (left := left_behind(before, simulator.control("GET", "resources"))):
            raise RuntimeError(f"{len(left)} resources were not deleted: {left[0]}")
        writes = [call for call in calls if call["method"] in ("PUT", "PATCH", "DELETE")]
        return Result(
            seconds=usage.seconds,
            seconds_to_first_write=writes[0]["timeMs"] / 1000 - usage.started_unix,
            calls=len(calls),
            writes=len(writes),
            polls=sum(call["poll"] for call in calls),
            peak_mib=usage.peak_mib,
            nats_mib=usage.nats_mib,
            breaches=dict(Counter(breach["kind"] for breach in simulator.control("GET", "breaches"))),
            seconds_to_delete=deletion.seconds if deletion else None,
            calls_to_delete=len(arm_calls(simulator)) - len(calls) if deletion else None,
        )
