"""Reads a stack through the SDK's typed attributes, and gives it in the manifest's own terms."""

from collections.abc import Iterator
from typing import Any

from .models import fields
from .sdk import Sdk
from .simulator import Simulator
from .stack import Spec


def read_stack(simulator: Simulator, spec: Spec) -> dict[str, tuple[Spec, Spec]]:
    """For each item's path, what is declared and what the SDK sees. Declared tags include the stack's."""
    items = {}
    for path, declared, seen in Reader(simulator, spec).items():
        if "tags" in seen:
            declared = declared | {"tags": spec.get("tags", {}) | declared.get("tags", {})}
        items[path] = (declared, seen)
    return items


class Reader:
    def __init__(self, simulator: Simulator, spec: Spec) -> None:
        self.simulator = simulator
        self.spec = spec
        self.home = Sdk(simulator, spec["subscriptionId"])
        # From ARM ids and addresses back to the manifest's ways of referring to them.
        self.references: dict[str, str] = {}

    def items(self) -> Iterator[tuple[str, Spec, Spec]]:
        readers = {
            "virtualNetworks": self.vnet,
            "networkInterfaces": self.nic,
            "privateDnsZones": self.zone,
            "managedClusters": self.cluster,
        }
        group = self.home.resource.resource_groups.get(self.spec["resourceGroup"])
        yield "group", without(self.spec, *readers), placed(group, {})
        for name, read in readers.items():
            for item in self.spec[name]:
                sdk = Sdk(self.simulator, item["subscriptionId"]) if "subscriptionId" in item else self.home
                for path, declared, seen in read(sdk, item.get("resourceGroup", group.name), item):
                    yield f"{name}/{item['name']}{path}", declared, seen

    def located(self, item: Spec, *children: str) -> Spec:
        return without(item, *children) | {"location": self.spec["location"]}

    def vnet(self, sdk: Any, group: str, item: Spec) -> Iterator[tuple[str, Spec, Spec]]:
        vnet = sdk.network.virtual_networks.get(group, item["name"])
        self.references[vnet.id.lower()] = vnet.name
        yield (
            "",
            self.located(item, "subnets"),
            placed(vnet, item) | {"addressPrefixes": vnet.address_space.address_prefixes},
        )
        for child in item["subnets"]:
            subnet = sdk.network.subnets.get(group, vnet.name, child["name"])
            self.references[subnet.id.lower()] = f"{vnet.name}/{subnet.name}"
            yield f"/{subnet.name}", child, common(subnet, child) | {"addressPrefix": subnet.address_prefix}

    def nic(self, sdk: Any, group: str, item: Spec) -> Iterator[tuple[str, Spec, Spec]]:
        nic = sdk.network.network_interfaces.get(group, item["name"])
        (primary,) = nic.ip_configurations
        self.references[primary.private_ip_address] = f"networkInterfaces/{nic.name}"
        is_static = primary.private_ip_allocation_method == "Static"
        seen = {
            "subnet": self.references[primary.subnet.id.lower()],
            "privateIpAddress": primary.private_ip_address if is_static else None,
            "dnsServers": nic.dns_settings.dns_servers,
            "enableIpForwarding": nic.enable_ip_forwarding,
            "acceleratedNetworking": nic.enable_accelerated_networking,
        }
        # A NIC has no size in Azure; the one that the stack names has accelerated networking.
        implied = {"acceleratedNetworking": True} if "vmSize" in item else {}
        yield "", self.located(item, "vmSize") | implied, placed(nic, item) | seen

    def zone(self, sdk: Any, group: str, item: Spec) -> Iterator[tuple[str, Spec, Spec]]:
        zone = sdk.dns.private_zones.get(group, item["name"])
        yield "", without(item, "links", "records"), placed(zone, item)
        for child in item["links"]:
            link = sdk.dns.virtual_network_links.get(group, zone.name, child["name"])
            seen: Spec = {
                "virtualNetwork": self.references[link.virtual_network.id.lower()],
                "tags": tags(link),
            }
            yield f"/{link.name}", child, common(link, child) | seen
        for child in item.get("records", []):
            record = sdk.dns.record_sets.get(group, zone.name, child["type"], child["name"])
            values = [entry.ipv4_address for entry in record.a_records or []]
            values += [entry.ipv6_address for entry in record.aaaa_records or []]
            seen = {
                "type": record.type.rpartition("/")[2],
                "ttl": record.ttl,
                "values": sorted(values),
                "valueFrom": self.references.get(",".join(values)),
            }
            yield f"/{record.name}/{child['type']}", child, common(record, child) | seen

    def cluster(self, sdk: Any, group: str, item: Spec) -> Iterator[tuple[str, Spec, Spec]]:
        cluster = sdk.aks.managed_clusters.get(group, item["name"])
        seen = {"kubernetesVersion": minor(cluster.current_kubernetes_version)}
        yield "", self.located(item, "agentPools"), placed(cluster, item) | seen
        for child in item["agentPools"]:
            pool = sdk.aks.agent_pools.get(group, cluster.name, child["name"])
            bounds = {"minCount": pool.min_count, "maxCount": pool.max_count}
            seen_pool = {
                "mode": pool.mode,
                "vmSize": pool.vm_size,
                "count": pool.count,
                "subnet": pool.vnet_subnet_id and self.references[pool.vnet_subnet_id.lower()],
                "autoScaling": bounds if pool.enable_auto_scaling else None,
                "kubernetesVersion": minor(pool.current_orchestrator_version),
                "tags": tags(pool),
            }
            yield f"/{pool.name}", child, common(pool, child) | seen_pool


def common(model: Any, item: Spec) -> Spec:
    return {"name": model.name, "extraProperties": raw(model, item.get("extraProperties", {}), "properties.")}


def placed(model: Any, item: Spec) -> Spec:
    _, _, subscription, _, group, *_ = model.id.split("/")
    place = {"subscriptionId": subscription, "resourceGroup": group, "location": model.location}
    return common(model, item) | place | {"tags": tags(model)}


def raw(value: Any, shape: Any, flattened: str = "") -> Any:
    """The parts of `value` that `shape` names by their wire names."""
    if not isinstance(shape, dict) or value is None:
        return value
    if isinstance(value, dict):
        return {key: value.get(key) for key in shape}
    known = fields(type(value))
    return {key: raw(getattr(value, known[flattened + key].attribute), inner) for key, inner in shape.items()}


def tags(model: Any) -> dict[str, str]:
    return {key: value for key, value in (model.tags or {}).items() if not key.startswith("lazuli_")}


def minor(version: str) -> str:
    return version.rpartition(".")[0]


def without(item: Spec, *names: str) -> Spec:
    return {name: value for name, value in item.items() if name not in names}
