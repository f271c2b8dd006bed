"""A stack that uses every field that reaches Azure, and the revisions that change and remove them."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from .sdk import LOCATION, SUBSCRIPTION

Spec = dict[str, Any]

ELSEWHERE = {"subscriptionId": "22222222-2222-2222-2222-222222222222", "resourceGroup": "shared"}

FULL: Spec = {
    "subscriptionId": SUBSCRIPTION,
    "resourceGroup": "shop",
    "location": LOCATION,
    "tags": {"env": "test"},
    "virtualNetworks": [
        {
            "name": "main",
            "addressPrefixes": ["10.1.0.0/16", "10.2.0.0/16"],
            "tags": {"tier": "net"},
            "extraProperties": {"flowTimeoutInMinutes": 10},
            "subnets": [
                {"name": "nodes", "addressPrefix": "10.1.0.0/22"},
                {
                    "name": "spare",
                    "addressPrefix": "10.2.0.0/24",
                    "extraProperties": {"defaultOutboundAccess": False},
                },
                {"name": "hosts", "addressPrefix": "10.2.8.0/24"},
            ],
        },
        {
            "name": "far",
            **ELSEWHERE,
            "addressPrefixes": ["10.9.0.0/16"],
            "subnets": [{"name": "hosts", "addressPrefix": "10.9.0.0/24"}],
        },
    ],
    "networkInterfaces": [
        {
            "name": "bastion",
            "subnet": "main/nodes",
            "privateIpAddress": "10.1.0.10",
            "dnsServers": ["10.1.0.54", "10.1.0.53"],
            "enableIpForwarding": True,
            "acceleratedNetworking": True,
            "tags": {"role": "jump"},
            "extraProperties": {"disableTcpStateTracking": True},
        },
        {"name": "far", **ELSEWHERE, "subnet": "far/hosts", "vmSize": "Standard_D4s_v5"},
    ],
    "privateDnsZones": [
        {
            "name": "shop.internal",
            "tags": {"tier": "dns"},
            "links": [
                {
                    "name": "main",
                    "virtualNetwork": "main",
                    "tags": {"role": "link"},
                    "extraProperties": {"registrationEnabled": True},
                },
            ],
            "records": [
                {
                    "name": "db",
                    "type": "A",
                    "ttl": 60,
                    "values": ["10.1.1.4", "10.1.1.5"],
                    "extraProperties": {"metadata": {"team": "data"}},
                },
                {"name": "db", "type": "AAAA", "values": ["fd00::4"]},
                {"name": "bastion", "type": "A", "valueFrom": "networkInterfaces/bastion"},
            ],
        },
        {"name": "far.internal", **ELSEWHERE, "links": [{"name": "far", "virtualNetwork": "far"}]},
    ],
    "managedClusters": [
        {
            "name": "shop",
            "kubernetesVersion": "1.33",
            "tags": {"tier": "compute"},
            "extraProperties": {"autoUpgradeProfile": {"upgradeChannel": "patch"}},
            "agentPools": [
                {
                    "name": "system",
                    "mode": "System",
                    "vmSize": "Standard_D4s_v5",
                    "count": 3,
                    "subnet": "main/nodes",
                },
                {
                    "name": "work",
                    "mode": "User",
                    "vmSize": "Standard_D2s_v5",
                    "autoScaling": {"minCount": 2, "maxCount": 5},
                    "kubernetesVersion": "1.32",
                    "tags": {"role": "work"},
                    "extraProperties": {"nodeLabels": {"lane": "slow"}},
                },
            ],
        },
        {
            "name": "far",
            **ELSEWHERE,
            "agentPools": [{"name": "system", "mode": "System", "vmSize": "Standard_D2s_v5"}],
        },
    ],
}


def revisions() -> Iterator[tuple[str, Spec]]:
    """Parents and children change apart, so that each write starts from the state before its apply."""
    spec = deepcopy(FULL)
    lists = ("virtualNetworks", "networkInterfaces", "privateDnsZones", "managedClusters")
    vnet, nic, zone, cluster = (spec[name][0] for name in lists)
    subnet, link, (a, aaaa, _) = vnet["subnets"][1], zone["links"][0], zone["records"]
    system, work = cluster["agentPools"]
    yield "created", deepcopy(spec)

    spec["tags"] = {"env": "prod"}
    vnet.update(addressPrefixes=["10.1.0.0/16", "10.2.0.0/15"], extraProperties={"flowTimeoutInMinutes": 20})
    nic.update(subnet="main/hosts", privateIpAddress="10.2.8.10", dnsServers=["10.2.0.53"])
    cluster.update(kubernetesVersion="1.34")
    yield "parents changed", deepcopy(spec)

    subnet.update(addressPrefix="10.2.0.0/23")
    a.update(ttl=30, values=["10.1.1.6"])
    aaaa.update(values=["fd00::5", "fd00::6"])
    system.update(count=2)
    work.update(mode="System", autoScaling={"minCount": 3, "maxCount": 7}, kubernetesVersion="1.33")
    # A pool that comes after its cluster has a request of its own.
    cluster["agentPools"].append(deepcopy(work) | {"name": "late", "mode": "User", "subnet": "main/nodes"})
    yield "children changed", deepcopy(spec)

    for item in (subnet, link, a, work):
        remove(item, "tags", "extraProperties", "autoScaling")
    yield "children cleared", deepcopy(spec)

    for item in (spec, vnet, nic, zone, cluster):
        remove(item, "tags", "extraProperties")
    remove(nic, "privateIpAddress", "dnsServers", "enableIpForwarding", "acceleratedNetworking")
    yield "parents cleared", deepcopy(spec)


def remove(item: Spec, *names: str) -> None:
    for name in names:
        item.pop(name, None)
