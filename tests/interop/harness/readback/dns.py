"""Zones, links and record sets."""

from typing import Any

from ..stack.common import Spec
from .common import Place, Readings, attributes, common, placed, tags, without


def zone(place: Place, item: Spec) -> Readings:
    client = place.sdk.dns
    model = client.private_zones.get(place.group, item["name"])
    yield "", without(item, "links", "records"), placed(model, item)
    for child in item["links"]:
        link = client.virtual_network_links.get(place.group, model.name, child["name"])
        seen = attributes(link, "registration_enabled", "resolution_policy") | {
            "virtualNetwork": place.references.name(link.virtual_network.id),
            "tags": tags(link),
        }
        yield f"/links/{link.name}", child, common(link, child) | seen
    for child in item.get("records", []):
        record = client.record_sets.get(place.group, model.name, child["type"], child["name"])
        seen = {
            "type": record.type.rpartition("/")[2],
            "ttl": record.ttl,
            "values": sorted(values(record)),
            "valueFrom": place.references.sources.get(",".join(values(record))),
        }
        yield f"/records/{record.name}/{child['type']}", child, common(record, child) | seen


def values(record: Any) -> list[str]:
    return [
        *(a.ipv4_address for a in record.a_records or []),
        *(aaaa.ipv6_address for aaaa in record.aaaa_records or []),
        *([record.cname_record.cname] if record.cname_record else []),
        *(f"{mx.preference} {mx.exchange}" for mx in record.mx_records or []),
        *(ptr.ptrdname for ptr in record.ptr_records or []),
        *(f"{srv.priority} {srv.weight} {srv.port} {srv.target}" for srv in record.srv_records or []),
        *("".join(txt.value) for txt in record.txt_records or []),
    ]
