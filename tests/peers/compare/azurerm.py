"""A spec as azurerm's resources, in OpenTofu's JSON syntax. Each waits only for what it refers to."""

from collections import defaultdict
from collections.abc import Iterator

from .workloads import TTL, Json

Blocks = Iterator[tuple[str, Json]]

GROUP = "${azurerm_resource_group.group.name}"
# In JSON, an inline subnet must spell out every attribute.
UNSET_IN_SUBNET = dict.fromkeys(
    [
        "id",
        "default_outbound_access_enabled",
        "delegation",
        "private_endpoint_network_policies",
        "private_link_service_network_policies_enabled",
        "route_table_id",
        "security_group",
        "service_endpoint_policy_ids",
        "service_endpoints",
    ]
)


def resources(spec: Json) -> Json:
    tags = spec.get("tags", {})
    found: Json = defaultdict(dict)
    found["azurerm_resource_group"]["group"] = {
        "name": spec["resourceGroup"],
        "location": spec["location"],
        "tags": tags,
    }
    in_group = {"resource_group_name": GROUP, "tags": tags}
    in_region = in_group | {"location": spec["location"]}
    for key, blocks, common in [
        ("virtualNetworks", vnet_blocks, in_region),
        ("networkInterfaces", nic_blocks, in_region),
        ("privateDnsZones", zone_blocks, in_group),
        ("managedClusters", cluster_blocks, in_region),
    ]:
        for item in spec.get(key, []):
            for kind, block in blocks(item, common):
                found[f"azurerm_{kind}"][label(block["name"])] = block
    return found


def label(name: str) -> str:
    return name.replace(".", "_")


def attribute(kind: str, name: str, key: str) -> str:
    return f"${{azurerm_{kind}.{label(name)}.{key}}}"


def subnet_id(reference: str) -> str:
    vnet, subnet = reference.split("/")
    return f"{attribute('virtual_network', vnet, 'id')}/subnets/{subnet}"


def vnet_blocks(vnet: Json, common: Json) -> Blocks:
    """Subnets go inline, which saves an operation for each."""
    subnets = [
        UNSET_IN_SUBNET | {"name": subnet["name"], "address_prefixes": [subnet["addressPrefix"]]}
        for subnet in vnet["subnets"]
    ]
    block = {"name": vnet["name"], "address_space": vnet["addressPrefixes"], "subnet": subnets}
    yield "virtual_network", common | block


def nic_blocks(nic: Json, common: Json) -> Blocks:
    address = nic.get("privateIpAddress")
    block = {
        "name": nic["name"],
        "tags": common["tags"] | nic.get("tags", {}),
        "dns_servers": nic.get("dnsServers"),
        "ip_forwarding_enabled": nic.get("enableIpForwarding"),
        # A configuration's author knows the size, and need not look it up as Lazuli does.
        "accelerated_networking_enabled": "vmSize" in nic,
        "ip_configuration": {
            "name": "primary",
            "subnet_id": subnet_id(nic["subnet"]),
            "private_ip_address_allocation": "Static" if address else "Dynamic",
            "private_ip_address": address,
        },
    }
    yield "network_interface", common | block


def zone_blocks(zone: Json, common: Json) -> Blocks:
    name = attribute("private_dns_zone", zone["name"], "name")
    yield "private_dns_zone", common | {"name": zone["name"]}
    for link in zone["links"]:
        vnet = attribute("virtual_network", link["virtualNetwork"], "id")
        block = {"name": link["name"], "private_dns_zone_name": name, "virtual_network_id": vnet}
        yield "private_dns_zone_virtual_network_link", common | block
    for record in zone["records"]:
        nic = record.get("valueFrom", "").removeprefix("networkInterfaces/")
        values = [attribute("network_interface", nic, "private_ip_address")] if nic else record["values"]
        block = {"name": record["name"], "zone_name": name, "ttl": record.get("ttl", TTL), "records": values}
        yield "private_dns_a_record", common | block


def cluster_blocks(cluster: Json, common: Json) -> Blocks:
    """The provider takes one pool with the cluster, and the others after it."""
    first, *others = cluster["agentPools"]
    block = {
        "name": cluster["name"],
        "dns_prefix": cluster["name"],
        "identity": {"type": "SystemAssigned"},
        "default_node_pool": pool_block(first),
    }
    yield "kubernetes_cluster", common | block
    parent = {"kubernetes_cluster_id": attribute("kubernetes_cluster", cluster["name"], "id")}
    for pool in others:
        yield "kubernetes_cluster_node_pool", pool_block(pool) | parent | {"mode": pool["mode"]}


def pool_block(pool: Json) -> Json:
    bounds = pool.get("autoScaling", {})
    return {
        "name": pool["name"],
        "vm_size": pool["vmSize"],
        "node_count": pool.get("count", bounds.get("minCount")),
        "vnet_subnet_id": subnet_id(pool["subnet"]) if "subnet" in pool else None,
        "auto_scaling_enabled": bool(bounds),
        "min_count": bounds.get("minCount"),
        "max_count": bounds.get("maxCount"),
    }
