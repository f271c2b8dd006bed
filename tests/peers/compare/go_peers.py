"""The programs in tests/peers/go."""

import json
from pathlib import Path

from harness.simulator import Simulator

from .programs import Usage, installed, measure
from .workloads import Json


def run(program: str, spec: Json, simulator: Simulator, folder: Path) -> Usage:
    given = folder / "spec.json"
    given.write_text(json.dumps(spec))
    settings = {"SIMULATOR_URL": simulator.url, "SSL_CERT_FILE": simulator.ca_file}
    return measure([str(installed(f"bin/{program}"))], settings, folder / f"{program}.log", given)
