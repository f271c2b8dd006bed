"""The stack's zones, links and record sets."""

from ..sdk import LOCATION
from .common import ELSEWHERE, Spec, find, remove

AKS_ZONE = f"privatelink.{LOCATION}.azmk8s.io"

ZONES: list[Spec] = [
    {
        "name": "shop.internal",
        "tags": {"tier": "dns"},
        "links": [
            {"name": "main", "virtualNetwork": "main", "registrationEnabled": True, "tags": {"role": "link"}},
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
            {"name": "*.apps", "type": "CNAME", "values": ["db.shop.internal"]},
            {"name": "@", "type": "MX", "values": ["10 mail.shop.internal", "20 spare.shop.internal"]},
            {"name": "4", "type": "PTR", "values": ["db.shop.internal"]},
            {"name": "_sql._tcp", "type": "SRV", "values": ["1 2 5432 db.shop.internal"]},
            # The first is longer than one string of DNS may be.
            {"name": "@", "type": "TXT", "values": ["key=" + "k" * 300, "v=spf1 -all"]},
            {"name": "bastion", "type": "A", "valueFrom": "networkInterfaces/bastion"},
            {"name": "web", "type": "AAAA", "valueFrom": "networkInterfaces/web"},
            {"name": "api", "type": "CNAME", "valueFrom": "managedClusters/shop"},
            {"name": "inner", "type": "CNAME", "valueFrom": "managedClusters/inner"},
        ],
    },
    {
        "name": "far.internal",
        **ELSEWHERE,
        "links": [{"name": "far", "virtualNetwork": "far", "extraProperties": {"registrationEnabled": True}}],
    },
    {
        "name": AKS_ZONE,
        "links": [{"name": "main", "virtualNetwork": "main", "resolutionPolicy": "NxDomainRedirect"}],
    },
]

CHANGED_RECORDS: dict[tuple[str, str], Spec] = {
    ("db", "A"): {"ttl": 30, "values": ["10.1.1.6"]},
    ("db", "AAAA"): {"values": ["fd00::5", "fd00::6"]},
    ("*.apps", "CNAME"): {"values": ["bastion.shop.internal"]},
    ("@", "MX"): {"values": ["5 mail.shop.internal"]},
    ("4", "PTR"): {"values": ["a.shop.internal", "b.shop.internal"]},
    ("_sql._tcp", "SRV"): {"values": ["1 2 5433 db.shop.internal", "3 4 5432 spare.shop.internal"]},
    ("@", "TXT"): {"values": ["v=spf1 mx -all"]},
}


def change_children(spec: Spec) -> None:
    for record in find(spec["privateDnsZones"], "shop.internal")["records"]:
        record.update(CHANGED_RECORDS.get((record["name"], record["type"]), {}))


def clear_children(spec: Spec) -> None:
    shop, far, aks = spec["privateDnsZones"]
    remove(shop["links"][0], "registrationEnabled", "tags")
    remove(shop["records"][0], "extraProperties")
    remove(far["links"][0], "extraProperties")
    remove(aks["links"][0], "resolutionPolicy")


def clear_zones(spec: Spec) -> None:
    remove(find(spec["privateDnsZones"], "shop.internal"), "tags")
