"""Measures Lazuli beside its peers, on the simulator at time scale 1."""

import argparse
import json
import os
import shutil
import sys
from collections.abc import Iterable

from harness.isolation import require_loopback_only

from .cells import CONTENDERS, Cell
from .programs import installed
from .report import row, table
from .schedule import run_all
from .workloads import NAMES, workloads

# Each vnet takes one 10.N.0.0/16.
LARGEST_SIZE = 1000


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/peers/run", description=__doc__)

    def some_of(flag: str, names: Iterable[str]) -> None:
        parser.add_argument(flag, nargs="+", choices=list(names), default=list(names), help="default: all")

    some_of("--contenders", CONTENDERS)
    some_of("--workloads", NAMES)
    parser.add_argument("--size", type=int, default=100, help="NICs, and half as many records; default: 100")
    parser.add_argument("--runs", type=int, default=3, help="runs of each cell, for medians; default: 3")
    given = parser.parse_args()
    if not 1 <= given.size <= LARGEST_SIZE or given.runs < 1:
        parser.error(f"--size must be 1 to {LARGEST_SIZE}, and --runs at least 1")
    return given


def main() -> int:
    given = arguments()
    require_loopback_only()
    chosen = [workload for name, workload in workloads(given.size).items() if name in given.workloads]
    contenders = [contender for name, contender in CONTENDERS.items() if name in given.contenders]
    cells = [
        Cell(workload, contender, number)
        for workload in chosen
        # Contenders take turns, so that a busy spell does not fall on one alone.
        for number in range(1, given.runs + 1)
        for contender in contenders
        if contender.can_do(workload)
    ]
    logs, results = installed("logs"), installed("results.json")
    shutil.rmtree(logs, ignore_errors=True)
    results.unlink(missing_ok=True)
    run_all(cells, logs)

    rows = [
        row(workload, contender, cells)
        for workload in chosen
        for contender in contenders
        if contender.can_do(workload)
    ]
    results.write_text(json.dumps({"binaries": os.environ["LAZULI_BIN_DIR"], "rows": rows}, indent=2) + "\n")
    print(table(rows))
    print(f"Every run is in {results}, and its logs are in {logs}", file=sys.stderr)
    breached = any(
        cell.contender.name in ("lazuli", "up") and cell.result and cell.result.breaches for cell in cells
    )
    return 1 if breached or any(cell.failure for cell in cells) else 0


if __name__ == "__main__":
    sys.exit(main())
