"""Holds what a contender left in the simulator against the spec, so that a failed run cannot look fast."""

from collections.abc import Iterator

from .workloads import Json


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
        yield path, {"kubernetesVersion": cluster["kubernetesVersion"]}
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


def problems(spec: Json, resources: list[Json]) -> Iterator[str]:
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
