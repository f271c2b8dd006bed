"""Long cells wait on clocks, so they run side by side. Short ones run in turn meanwhile."""

import sys
import threading
import time
from pathlib import Path

from .cells import Cell

# A contender is at its busiest until its first requests are out.
SETTLING_SECONDS = 1


def run_all(cells: list[Cell], folder: Path) -> None:
    """Long cells start in the order given."""
    threads = []
    for cell in cells:
        if cell.takes_minutes:
            threads.append(threading.Thread(target=run_and_tell, args=[cell, folder]))
            threads[-1].start()
            while not (cell.ended.wait(0.5) or cell.has_written()):
                pass
            time.sleep(SETTLING_SECONDS)
    for cell in cells:
        if not cell.takes_minutes:
            run_and_tell(cell, folder)
    for thread in threads:
        thread.join()


def run_and_tell(cell: Cell, folder: Path) -> None:
    cell.run(folder)
    outcome = f"{cell.result.seconds:.2f} s" if cell.result else cell.failure
    sys.stderr.write(f"{time.strftime('%T')} {cell.name}: {outcome}\n")
