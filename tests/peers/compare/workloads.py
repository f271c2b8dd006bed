"""The work that every contender is given: a Lazuli spec, and the simulator to make it on."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml  # type: ignore[import-untyped]

Json = dict[str, Any]

EXAMPLES = Path(__file__).parents[3] / "examples"
HUB = "/subscriptions/99999999-9999-9999-9999-999999999999/resourceGroups/hub-rg"
HOME = {
    "subscriptionId": "11111111-1111-1111-1111-111111111111",
    "resourceGroup": "bench",
    "location": "westeurope",
}
QUICK = ("--operation-time", "1s", "--throttle", "off")
RECORDED = ("--throttle", "on")
# The number of the run is the seed, so that every contender meets the same durations.
VARIED = (*RECORDED, "--vary", "{run}", "--latency", "100ms")
NAMES = ("nics", "spread", "dns", "shop", "tenant")
NICS_PER_VNET = 5
# The only one that CAPZ can write.
TTL = 300


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    spec: Json
    simulator_flags: tuple[str, ...] = QUICK
    # The bodies of the resources that are there beforehand, by id.
    given: dict[str, Json] = field(default_factory=dict)
    # OpenTofu's configuration, where it is not made from the spec.
    configuration: Path | None = None
    is_deleted: bool = False

    @property
    def takes_minutes(self) -> bool:
        return self.simulator_flags != QUICK


def workloads(size: int) -> dict[str, Workload]:
    vnets, records = max(size // NICS_PER_VNET, 1), max(size // 2, 1)
    made = [
        Workload("nics", f"{size} NICs in one subnet", nics(size, 1)),
        Workload("spread", f"{size} NICs over {vnets} vnets", nics(size, vnets)),
        Workload("dns", f"A zone, a link and {records} records", zone(records)),
        Workload("shop", "The example stack", example("shop"), VARIED),
        Workload(
            "tenant",
            "The whole tenant",
            example("tenant"),
            RECORDED,
            given=hub(),
            configuration=Path(__file__).parents[1] / "tenant.tf",
            is_deleted=True,
        ),
    ]
    return {workload.name: workload for workload in made}


def example(name: str) -> Json:
    spec: Json = yaml.safe_load((EXAMPLES / f"{name}.yaml").read_text())["spec"]
    return spec


def hub() -> dict[str, Json]:
    network, ranges = (
        f"{HUB}/providers/Microsoft.Network",
        {"addressSpace": {"addressPrefixes": ["10.0.0.0/20"]}},
    )
    return {
        HUB: {"location": "westeurope"},
        f"{network}/virtualNetworks/hub": {"location": "westeurope", "properties": ranges},
        f"{network}/privateDnsZones/privatelink.westeurope.azmk8s.io": {"location": "global"},
    }


def vnet(number: int) -> Json:
    return {
        "name": f"vnet{number}",
        "addressPrefixes": [f"10.{number}.0.0/16"],
        # azurerm locks a subnet by its bare name, so a shared name would put all its NICs in one queue.
        "subnets": [{"name": f"subnet{number}", "addressPrefix": f"10.{number}.0.0/20"}],
    }


def nics(count: int, vnets: int) -> Json:
    return HOME | {
        "virtualNetworks": [vnet(n) for n in range(vnets)],
        "networkInterfaces": [
            {"name": f"nic{n}", "subnet": f"vnet{n % vnets}/subnet{n % vnets}"} for n in range(count)
        ],
    }


def zone(count: int) -> Json:
    records = [
        {"name": f"host{n}", "type": "A", "ttl": TTL, "values": [f"10.0.{n // 256}.{n % 256}"]}
        for n in range(count)
    ]
    links = [{"name": "main", "virtualNetwork": "vnet0"}]
    return HOME | {
        "virtualNetworks": [vnet(0)],
        "privateDnsZones": [{"name": "bench.internal", "links": links, "records": records}],
    }
