"""azure-mgmt-privatedns on the simulator: zones, links and record sets."""

import pytest
from azure.core.exceptions import HttpResponseError, ResourceExistsError, ResourceNotFoundError
from azure.mgmt.privatedns import models
from azure.mgmt.privatedns.models import PrivateZone, RecordSet, SubResource, VirtualNetworkLink

from harness.sdk import LOCATION

ZONE = ("rg", "shop.internal")
RECORDS = {
    "A": ("a_records", [models.ARecord(ipv4_address="10.0.0.4")]),
    "AAAA": ("aaaa_records", [models.AaaaRecord(ipv6_address="fd00::4")]),
    "CNAME": ("cname_record", models.CnameRecord(cname="other.internal")),
    "MX": ("mx_records", [models.MxRecord(preference=10, exchange="mail.internal")]),
    "PTR": ("ptr_records", [models.PtrRecord(ptrdname="host.internal")]),
    "SRV": ("srv_records", [models.SrvRecord(priority=1, weight=2, port=443, target="host.internal")]),
    "TXT": ("txt_records", [models.TxtRecord(value=["one", "two"])]),
}


@pytest.fixture
def zone(sdk):
    return sdk.dns.private_zones.begin_create_or_update(
        *ZONE, PrivateZone(location="global"), if_none_match="*"
    ).result()


def test_zone_life_cycle(sdk, zone):
    zones = sdk.dns.private_zones
    assert (zone.provisioning_state, zone.number_of_record_sets) == ("Succeeded", 1)
    updated = zones.begin_update(*ZONE, PrivateZone(tags={"a": "1"}), if_match=zone.etag).result()
    assert updated.tags == {"a": "1"}
    assert [found.id for found in zones.list()] == [zone.id]

    zones.begin_delete(*ZONE, if_match=updated.etag).result()
    with pytest.raises(ResourceNotFoundError) as caught:
        zones.get(*ZONE)
    assert caught.value.error.code == "ResourceNotFound"
    with pytest.raises(ResourceNotFoundError) as caught:
        sdk.dns.record_sets.get(*ZONE, "A", "db")
    assert caught.value.error.code == "ParentResourceNotFound"


def test_link_life_cycle(sdk, zone):
    links = sdk.dns.virtual_network_links
    network = {"location": LOCATION, "address_space": {"address_prefixes": ["10.0.0.0/16"]}}
    vnet = sdk.network.virtual_networks.begin_create_or_update("rg", "main", network).result()
    body = VirtualNetworkLink(
        location="global", virtual_network=SubResource(id=vnet.id), registration_enabled=False
    )
    link = links.begin_create_or_update(*ZONE, "main", body).result()
    assert (link.virtual_network.id, link.virtual_network_link_state) == (vnet.id, "Completed")

    link.registration_enabled = True
    assert links.begin_update(*ZONE, "main", link, if_match=link.etag).result().registration_enabled
    assert [found.id for found in links.list(*ZONE)] == [f"{zone.id}/virtualNetworkLinks/main"]
    with pytest.raises(ResourceExistsError) as caught:
        sdk.dns.private_zones.begin_delete(*ZONE)
    assert caught.value.error.code == "CannotDeleteResource"

    links.begin_delete(*ZONE, "main").result()
    assert list(links.list(*ZONE)) == []


@pytest.mark.parametrize("kind", RECORDS)
@pytest.mark.usefixtures("zone")
def test_record_life_cycle(sdk, kind):
    records, (attribute, value) = sdk.dns.record_sets, RECORDS[kind]
    made = records.create_or_update(*ZONE, kind, "db", RecordSet(ttl=60, **{attribute: value}))
    assert (getattr(made, attribute), made.fqdn, made.is_auto_registered) == (
        value,
        "db.shop.internal.",
        False,
    )

    records.update(*ZONE, kind, "db", RecordSet(ttl=30, metadata={"a": "1"}), if_match=made.etag)
    read = records.get(*ZONE, kind, "db")
    assert (getattr(read, attribute), read.ttl, read.metadata) == (value, 30, {"a": "1"})
    assert [found.id for found in records.list_by_type(*ZONE, kind)] == [made.id]
    assert sorted(found.name for found in records.list(*ZONE)) == ["@", "db"]

    records.delete(*ZONE, kind, "db", if_match=read.etag)
    with pytest.raises(ResourceNotFoundError):
        records.get(*ZONE, kind, "db")


@pytest.mark.usefixtures("zone")
def test_the_soa_record_changes_but_stays(sdk):
    records = sdk.dns.record_sets
    soa = records.get(*ZONE, "SOA", "@")
    soa.soa_record.minimum_ttl = 99
    assert records.create_or_update(*ZONE, "SOA", "@", soa).soa_record.minimum_ttl == 99
    with pytest.raises(HttpResponseError) as caught:
        records.delete(*ZONE, "SOA", "@")
    assert caught.value.status_code == 400


@pytest.mark.parametrize("precondition", [{"if_match": "stale"}, {"if_none_match": "*"}], ids=str)
@pytest.mark.usefixtures("zone")
def test_a_precondition_fails_at_once_on_a_record_and_later_on_a_zone(sdk, precondition):
    records, addresses = sdk.dns.record_sets, RECORDS["A"][1]
    records.create_or_update(*ZONE, "A", "db", RecordSet(ttl=60, a_records=addresses))
    with pytest.raises(HttpResponseError) as caught:
        records.create_or_update(*ZONE, "A", "db", RecordSet(ttl=30, a_records=addresses), **precondition)
    assert (caught.value.status_code, caught.value.error.code) == (412, "PreconditionFailed")
    assert records.get(*ZONE, "A", "db").ttl == 60

    body = PrivateZone(location="global", tags={"a": "1"})
    poller = sdk.dns.private_zones.begin_create_or_update(*ZONE, body, **precondition)
    with pytest.raises(HttpResponseError) as caught:
        poller.result()
    assert caught.value.error.code == "PreconditionFailed"
    assert not sdk.dns.private_zones.get(*ZONE).tags
