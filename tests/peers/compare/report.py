"""The medians of each contender's runs, as JSON and as a Markdown table."""

from dataclasses import asdict
from statistics import median

from .cells import Cell, Contender
from .workloads import Json, Workload

COLUMNS = ("Workload", "Contender", "Seconds", "ARM calls", "Peak MiB", "Breaches")


def row(workload: Workload, contender: Contender, cells: list[Cell]) -> Json:
    """A row with any failure has no medians."""
    own = [cell for cell in cells if cell.workload is workload and cell.contender is contender]
    runs = [asdict(cell.result) for cell in own if cell.result]
    failures = [cell.failure for cell in own if cell.failure]
    return {
        "workload": workload.title,
        "simulator": " ".join(workload.simulator_flags),
        "contender": contender.title,
        "median": medians(runs) if runs and not failures else None,
        "runs": runs,
        "failures": failures,
    }


def medians(runs: list[Json]) -> Json:
    counted = [run | {"breaches": sum(run["breaches"].values())} for run in runs]
    return {
        key: median(run[key] for run in counted) for key, value in counted[0].items() if value is not None
    }


def table(rows: list[Json]) -> str:
    lines = [list(COLUMNS), ["---", "---", "--:", "--:", "--:", "--:"]]
    lines += [[row["workload"], row["contender"], *figures(row)] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def figures(row: Json) -> list[str]:
    if not (middle := row["median"]):
        return ["failed", "", "", ""]
    nats = f" (and NATS {middle['nats_mib']:.0f})" if "nats_mib" in middle else ""
    kinds = sorted({kind for run in row["runs"] for kind in run["breaches"]})

    def with_deletion(key: str, style: str) -> str:
        deletion = middle.get(f"{key}_to_delete")
        return f"{middle[key]:{style}}" + (f" ({deletion:{style}} to delete)" if deletion else "")

    return [
        with_deletion("seconds", ".2f"),
        with_deletion("calls", "g"),
        f"{middle['peak_mib']:.0f}{nats}",
        f"{middle['breaches']:g}" + (f" ({', '.join(kinds)})" if kinds else ""),
    ]
