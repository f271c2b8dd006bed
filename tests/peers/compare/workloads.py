"""The work that every contender is given: a Lazuli spec, and the simulator to make it on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml  # type: ignore[import-untyped]

Json = dict[str, Any]

SHOP = Path(__file__).parents[3] / "examples/shop.yaml"
HOME = {
    "subscriptionId": "11111111-1111-1111-1111-111111111111",
    "resourceGroup": "bench",
    "location": "westeurope",
}
QUICK = ("--operation-time", "1s", "--throttle", "off")
NAMES = ("nics", "spread", "dns", "shop")
NICS_PER_VNET = 5
# The only one that CAPZ can write.
TTL = 300


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    spec: Json
    simulator_flags: tuple[str, ...] = QUICK

    @property
    def takes_minutes(self) -> bool:
        return self.simulator_flags != QUICK


def workloads(size: int) -> dict[str, Workload]:
    vnets, records = max(size // NICS_PER_VNET, 1), max(size // 2, 1)
    made = [
        Workload("nics", f"{size} NICs in one subnet", nics(size, 1)),
        Workload("spread", f"{size} NICs over {vnets} vnets", nics(size, vnets)),
        Workload("dns", f"A zone, a link and {records} records", zone(records)),
        Workload("shop", "The example stack", yaml.safe_load(SHOP.read_text())["spec"], ("--throttle", "on")),
    ]
    return {workload.name: workload for workload in made}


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
