"""An environment that somebody made with the SDK, before they had Lazuli."""

from azure.mgmt.containerservice import models as aks
from azure.mgmt.network import models as net
from azure.mgmt.privatedns import models as dns
from azure.mgmt.resource.resources.v2024_11_01.models import ResourceGroup

from .sdk import LOCATION, SUBSCRIPTION, Sdk
from .simulator import Simulator

GROUP = "rg"
ZONE = "shop.internal"
SIZE = "Standard_D2s_v5"
NETWORK = f"/subscriptions/{SUBSCRIPTION}/resourceGroups/{GROUP}/providers/Microsoft.Network"
NODES = f"{NETWORK}/virtualNetworks/main/subnets/nodes"
FIREWALL = f"{NETWORK}/networkSecurityGroups/firewall"
FAR_AWAY = f"{NETWORK}/virtualNetworks/far"


def build(sdk: Sdk, simulator: Simulator) -> None:
    sdk.resource.resource_groups.create_or_update(GROUP, ResourceGroup(location=LOCATION, tags={"cost": "7"}))
    simulator.control("PUT", f"resources{FIREWALL}", {})
    for part in (networks, interfaces, zone, cluster):
        part(sdk)


def networks(sdk: Sdk) -> None:
    nodes = net.Subnet(name="nodes", address_prefix="10.1.0.0/22")
    data = net.Subnet(
        name="data",
        address_prefix="10.1.4.0/24",
        network_security_group=net.NetworkSecurityGroup(id=FIREWALL),
        service_endpoints=[net.ServiceEndpointPropertiesFormat(service="Microsoft.Storage")],
    )
    for name, location, prefix, subnets in [
        ("main", LOCATION, "10.1.0.0/16", [nodes, data]),
        ("hub", LOCATION, "10.2.0.0/16", []),
        ("far", "northeurope", "10.3.0.0/16", []),
    ]:
        space = net.AddressSpace(address_prefixes=[prefix])
        vnet = net.VirtualNetwork(location=location, address_space=space, subnets=subnets, tags={"n": "007"})
        sdk.network.virtual_networks.begin_create_or_update(GROUP, name, vnet).result()
    for near, far in [("main", "hub"), ("hub", "main")]:
        remote = net.SubResource(id=f"{NETWORK}/virtualNetworks/{far}")
        peering = net.VirtualNetworkPeering(remote_virtual_network=remote, allow_forwarded_traffic=True)
        sdk.network.virtual_network_peerings.begin_create_or_update(GROUP, near, far, peering).result()


def interfaces(sdk: Sdk) -> None:
    def configuration(
        name: str, is_primary: bool, address: str | None
    ) -> net.NetworkInterfaceIPConfiguration:
        return net.NetworkInterfaceIPConfiguration(
            name=name,
            primary=is_primary,
            subnet=net.Subnet(id=NODES),
            private_ip_address=address,
            private_ip_allocation_method="Static" if address else "Dynamic",
        )

    for name, configurations in [
        ("bastion", [configuration("ipconfig1", True, "10.1.0.10")]),
        ("web", [configuration("first", True, None), configuration("second", False, "10.1.0.20")]),
    ]:
        nic = net.NetworkInterface(location=LOCATION, ip_configurations=configurations)
        sdk.network.network_interfaces.begin_create_or_update(GROUP, name, nic).result()


def zone(sdk: Sdk) -> None:
    sdk.dns.private_zones.begin_create_or_update(GROUP, ZONE, dns.PrivateZone(location="global")).result()
    vnet = dns.SubResource(id=f"{NETWORK}/virtualNetworks/main")
    link = dns.VirtualNetworkLink(location="global", virtual_network=vnet, registration_enabled=False)
    sdk.dns.virtual_network_links.begin_create_or_update(GROUP, ZONE, "main", link).result()
    service = dns.SrvRecord(priority=1, weight=2, port=443, target="db.shop.internal")
    for kind, name, records in [
        ("A", "db", dns.RecordSet(a_records=[dns.ARecord(ipv4_address="10.1.4.4")], metadata={"by": "sdk"})),
        ("AAAA", "db", dns.RecordSet(aaaa_records=[dns.AaaaRecord(ipv6_address="fd00::4")])),
        ("CNAME", "www", dns.RecordSet(cname_record=dns.CnameRecord(cname="db.shop.internal"))),
        ("MX", "@", dns.RecordSet(mx_records=[dns.MxRecord(preference=10, exchange="db.shop.internal")])),
        ("SRV", "_https._tcp", dns.RecordSet(srv_records=[service])),
        ("TXT", "note", dns.RecordSet(txt_records=[dns.TxtRecord(value=['v=1 "a" ', "b"])])),
    ]:
        records.ttl = 60
        sdk.dns.record_sets.create_or_update(GROUP, ZONE, kind, name, records)


def cluster(sdk: Sdk) -> None:
    system = aks.ManagedClusterAgentPoolProfile(
        name="system", mode="System", count=1, vm_size=SIZE, vnet_subnet_id=NODES
    )
    body = aks.ManagedCluster(
        location=LOCATION,
        dns_prefix="shop",
        kubernetes_version="1.33",
        identity=aks.ManagedClusterIdentity(type="SystemAssigned"),
        agent_pool_profiles=[system],
    )
    sdk.aks.managed_clusters.begin_create_or_update(GROUP, "shop", body).result()
    work = aks.AgentPool(mode="User", count=2, vm_size=SIZE, vnet_subnet_id=NODES, node_labels={"a": "b"})
    work.enable_auto_scaling, work.min_count, work.max_count = True, 1, 4
    sdk.aks.agent_pools.begin_create_or_update(GROUP, "shop", "work", work).result()
