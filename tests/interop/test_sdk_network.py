"""azure-mgmt-network on the simulator: vnets, subnets and NICs."""

import pytest
from azure.core.exceptions import HttpResponseError, ResourceExistsError, ResourceNotFoundError
from azure.mgmt.network.models import (
    AddressSpace,
    NetworkInterface,
    NetworkInterfaceIPConfiguration,
    Subnet,
    TagsObject,
    VirtualNetwork,
)

from harness.sdk import LOCATION
from harness.wait import until


def begin_vnet(sdk):
    space, subnet = (
        AddressSpace(address_prefixes=["10.0.0.0/16"]),
        Subnet(name="a", address_prefix="10.0.0.0/24"),
    )
    body = VirtualNetwork(location=LOCATION, address_space=space, subnets=[subnet])
    return sdk.network.virtual_networks.begin_create_or_update("rg", "main", body)


def make_nic(sdk, name, subnet, **address):
    configuration = NetworkInterfaceIPConfiguration(name="first", subnet=Subnet(id=subnet.id), **address)
    body = NetworkInterface(location=LOCATION, ip_configurations=[configuration])
    return sdk.network.network_interfaces.begin_create_or_update("rg", name, body).result()


@pytest.fixture
def vnet(sdk):
    return begin_vnet(sdk).result()


def test_vnet_life_cycle(sdk, simulator, vnet):
    vnets = sdk.network.virtual_networks
    assert (vnet.provisioning_state, vnet.subnets[0].provisioning_state) == ("Succeeded", "Succeeded")

    vnet.address_space.address_prefixes.append("10.1.0.0/16")
    updated = vnets.begin_create_or_update("rg", "main", vnet).result()
    assert updated.address_space.address_prefixes == ["10.0.0.0/16", "10.1.0.0/16"]
    assert [subnet.name for subnet in updated.subnets] == ["a"]
    assert updated.etag != vnet.etag

    # The PATCH starts an operation, for which the SDK has no poller. The hold shows it on any machine.
    simulator.control("POST", "holds", {"type": "virtualNetworks"})
    tagged = vnets.update_tags("rg", "main", TagsObject(tags={"a": "1"}))
    assert (tagged.tags, tagged.provisioning_state) == ({"a": "1"}, "Updating")
    simulator.control("DELETE", "holds")
    until("the PATCH to end", lambda: vnets.get("rg", "main").provisioning_state == "Succeeded")
    assert [found.id for found in vnets.list("rg")] == [found.id for found in vnets.list_all()] == [vnet.id]

    vnets.begin_delete("rg", "main").result()
    with pytest.raises(ResourceNotFoundError) as caught:
        vnets.get("rg", "main")
    assert caught.value.error.code == "ResourceNotFound"


def test_subnet_life_cycle(sdk, vnet):
    subnets = sdk.network.subnets
    subnet = subnets.begin_create_or_update("rg", "main", "b", Subnet(address_prefix="10.0.2.0/24")).result()
    assert (subnet.id, subnet.provisioning_state) == (f"{vnet.id}/subnets/b", "Succeeded")
    subnet.address_prefix = "10.0.2.0/23"
    assert subnets.begin_create_or_update("rg", "main", "b", subnet).result().address_prefix == "10.0.2.0/23"
    assert [found.name for found in subnets.list("rg", "main")] == ["a", "b"]

    subnets.begin_delete("rg", "main", "b").result()
    with pytest.raises(ResourceNotFoundError) as caught:
        subnets.get("rg", "main", "b")
    assert caught.value.error.code == "NotFound"


def test_nic_life_cycle(sdk, vnet):
    nics = sdk.network.network_interfaces
    # The answer to a DELETE depends on the name.
    names = ["a", "b", "c", "d"]
    made = [make_nic(sdk, name, vnet.subnets[0]) for name in names]
    assert [nic.ip_configurations[0].private_ip_address for nic in made] == [
        f"10.0.0.{n}" for n in range(4, 8)
    ]

    made[0].enable_ip_forwarding = True
    updated = nics.begin_create_or_update("rg", "a", made[0]).result()
    assert (updated.enable_ip_forwarding, updated.ip_configurations[0].private_ip_address) == (
        True,
        "10.0.0.4",
    )
    assert nics.update_tags("rg", "b", TagsObject(tags={"a": "1"})).tags == {"a": "1"}
    assert [nic.name for nic in nics.list("rg")] == names
    assert len(sdk.network.subnets.get("rg", "main", "a").ip_configurations) == len(names)

    for poller in [nics.begin_delete("rg", name) for name in names]:
        poller.result()
    assert list(nics.list_all()) == []


def test_what_is_in_use_is_refused(sdk, vnet):
    address = {"private_ip_allocation_method": "Static", "private_ip_address": "10.0.0.9"}
    make_nic(sdk, "first", vnet.subnets[0], **address)
    with pytest.raises(HttpResponseError) as caught:
        make_nic(sdk, "second", vnet.subnets[0], **address)
    assert (caught.value.status_code, caught.value.error.code) == (400, "PrivateIPAddressInUse")
    with pytest.raises(HttpResponseError) as caught:
        sdk.network.subnets.begin_delete("rg", "main", "a")
    assert (caught.value.status_code, caught.value.error.code) == (400, "InUseSubnetCannotBeDeleted")


def test_only_the_current_etag_writes(sdk, vnet):
    vnets = sdk.network.virtual_networks
    vnet.tags = {"a": "1"}
    assert vnets.begin_create_or_update(
        "rg", "main", vnet, headers={"If-Match": vnet.etag}
    ).result().tags == {"a": "1"}
    vnet.tags = {"a": "2"}
    with pytest.raises(HttpResponseError) as caught:
        vnets.begin_create_or_update("rg", "main", vnet, headers={"If-Match": vnet.etag})
    assert (caught.value.status_code, caught.value.error.code) == (412, "PreconditionFailed")


def test_a_write_during_an_operation_is_refused_and_refereed(sdk, simulator):
    simulator.control("POST", "holds", {"type": "virtualNetworks"})
    poller = begin_vnet(sdk)
    with pytest.raises(ResourceExistsError) as caught:
        sdk.network.subnets.begin_create_or_update("rg", "main", "b", Subnet(address_prefix="10.0.1.0/24"))
    assert caught.value.error.code == "AnotherOperationInProgress"
    simulator.control("DELETE", "holds")
    assert poller.result().provisioning_state == "Succeeded"
    assert [breach["kind"] for breach in simulator.take_breaches()] == ["writeDuringOperation"]


def test_a_failed_operation_raises_from_the_poller(sdk, simulator):
    simulator.control("POST", "faults", {"effect": {"kind": "failOperation", "code": "InternalServerError"}})
    poller = begin_vnet(sdk)
    with pytest.raises(HttpResponseError) as caught:
        poller.result()
    assert caught.value.error.code == "InternalServerError"
    assert sdk.network.virtual_networks.get("rg", "main").provisioning_state == "Failed"
