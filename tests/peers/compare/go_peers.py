"""The programs in tests/peers/go."""

import json
from pathlib import Path

from harness.simulator import Simulator

from .programs import Steps, installed, measure
from .workloads import Workload


def run(program: str, workload: Workload, simulator: Simulator, folder: Path) -> Steps:
    given = folder / "spec.json"
    given.write_text(json.dumps(workload.spec))
    settings = {"SIMULATOR_URL": simulator.url, "SSL_CERT_FILE": simulator.ca_file}
    yield measure([str(installed(f"bin/{program}"))], settings, folder / f"{program}.log", given)
