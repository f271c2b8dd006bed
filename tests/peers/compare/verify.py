"""Holds what a contender left in the simulator against the spec, so that a failed run cannot look fast."""

from collections import Counter
from collections.abc import Iterator

from .workloads import Json

# What tenant.tf leaves out.
VAULT_AND_ITS_PARTS = Counter(
    [
        "microsoft.keyvault/vaults",
        "microsoft.keyvault/vaults/secrets",
        "microsoft.authorization/roleassignments",
        "microsoft.insights/diagnosticsettings",
        "microsoft.network/privateendpoints",
        "microsoft.network/privateendpoints/privatednszonegroups",
    ]
)


def expected(spec: Json) -> Iterator[tuple[str, Json]]:
    """Each resource's id, and properties that it must show."""
    group = f"/subscriptions/{spec['subscriptionId']}/resourceGroups/{spec['resourceGroup']}"
    network = f"{group}/providers/Microsoft.Network"
    yield group, {}
    for vnet in spec.get("virtualNetworks", []):
        path = f"{network}/virtualNetworks/{vnet['name']}"
        yield path, {"addressSpace": {"addressPrefixes": vnet["addressPrefixes"]}}
        for subnet in vnet["subnets"]:
            yield f"{path}/subnets/{subnet['name']}", {}
    addresses = {}
    for nic in spec.get("networkInterfaces", []):
        wiring: Json = {
            "subnet": {"id": f"{network}/virtualNetworks/{nic['subnet'].replace('/', '/subnets/')}"}
        }
        if address := nic.get("privateIpAddress"):
            wiring["privateIPAddress"] = addresses[f"networkInterfaces/{nic['name']}"] = address
        yield f"{network}/networkInterfaces/{nic['name']}", {"ipConfigurations": [{"properties": wiring}]}
    for zone in spec.get("privateDnsZones", []):
        path = f"{network}/privateDnsZones/{zone['name']}"
        yield path, {}
        yield f"{path}/SOA/@", {}
        for link in zone["links"]:
            linked = {"id": f"{network}/virtualNetworks/{link['virtualNetwork']}"}
            yield f"{path}/virtualNetworkLinks/{link['name']}", {"virtualNetwork": linked}
        for record in zone["records"]:
            values = record.get("values") or [addresses[record["valueFrom"]]]
            yield f"{path}/A/{record['name']}", {"aRecords": [{"ipv4Address": value} for value in values]}
    for cluster in spec.get("managedClusters", []):
        path = f"{group}/providers/Microsoft.ContainerService/managedClusters/{cluster['name']}"
        yield path, {}
        for pool in cluster["agentPools"]:
            yield f"{path}/agentPools/{pool['name']}", {"mode": pool["mode"], "vmSize": pool["vmSize"]}


def shows(found: object, wanted: object) -> bool:
    match found, wanted:
        case dict(), dict():
            return all(shows(found.get(key), value) for key, value in wanted.items())
        case list(), list():
            return len(found) == len(wanted) and all(map(shows, found, wanted))
        case _:
            return str(found).lower() == str(wanted).lower()


def type_of(resource: Json) -> str:
    provider, *rest = resource["id"].lower().rpartition("/providers/")[2].split("/")
    return "/".join([provider, *rest[::2]])


def missing_types(spec: Json, resources: list[Json]) -> Iterator[str]:
    """Compares only the number of each type, since contenders choose some names themselves."""
    vnets, zones, network = spec["virtualNetworks"], spec["privateDnsZones"], "microsoft.network"
    wanted = Counter(item["type"].lower() for item in spec["resources"]) + Counter(
        {
            "microsoft.authorization/roleassignments": len(spec["roleAssignments"]),
            "microsoft.containerservice/managedclusters": len(spec["managedClusters"]),
            f"{network}/virtualnetworks/subnets": sum(len(vnet.get("subnets", [])) for vnet in vnets),
            f"{network}/virtualnetworks/virtualnetworkpeerings": sum(len(vnet["peerings"]) for vnet in vnets),
            f"{network}/privatednszones/virtualnetworklinks": sum(len(zone["links"]) for zone in zones),
        }
    )
    made = [
        it
        for it in resources
        if it.get("properties", {}).get("provisioningState", "Succeeded") == "Succeeded"
    ]
    missing = wanted - Counter(map(type_of, made))
    if missing != VAULT_AND_ITS_PARTS:
        yield from (f"{count} of {name} are missing" for name, count in missing.items())


def left_behind(before: list[Json], after: list[Json]) -> list[str]:
    """Azure keeps a deleted vault or workspace for a while, outside any group."""
    known = {resource["id"] for resource in before}
    return [it["id"] for it in after if it["id"] not in known and "/resourcegroups/" in it["id"].lower()]


def problems(spec: Json, resources: list[Json]) -> Iterator[str]:
    if "resources" in spec:
        yield from missing_types(spec, resources)
        return
    found = {resource["id"].lower(): resource["properties"] for resource in resources}
    for path, wanted in expected(spec):
        properties = found.pop(path.lower(), None)
        if properties is None:
            yield f"{path} is missing"
        # A record set has no state.
        elif (state := properties.get("provisioningState", "Succeeded")) != "Succeeded":
            yield f"{path} is {state}"
        elif not shows(properties, wanted):
            yield f"{path} does not show {wanted}"
    for path in found:
        yield f"{path} was not asked for"
