"""The SDK reads back what Lazuli made."""

import pytest

from harness.models import MODELS, fields
from harness.schema import defined, used
from harness.stack import FULL, revisions

# These steer Lazuli, and put nothing of their own in a request.
STEERING = {"managementPolicies", "paused", "existing", "adopt", "protect", "dependsOn", "ignore"}


def test_the_stack_uses_every_field_that_reaches_azure():
    reaching = {field for field in defined("StackSpec") if field.partition(".")[2] not in STEERING}
    assert reaching - set(used("StackSpec", FULL)) == {"PrivateDnsZone.extraProperties"}
    # That one has no valid use, for as long as this holds.
    zone = fields(MODELS["privatednszones"])
    assert {field.is_read_only for name, field in zone.items() if name.startswith("properties.")} == {True}


@pytest.mark.parametrize("revision", [name for name, _ in revisions()])
def test_every_declared_value_is_read_back(history, revision):
    items = history.items[revision]
    seen = {path: {name: seen[name] for name in declared} for path, (declared, seen) in items.items()}
    assert seen == {path: declared for path, (declared, _) in items.items()}


def test_removed_fields_are_cleared(history):
    items = history.items["parents cleared"]
    _, nic = items["networkInterfaces/bastion"]
    assert (nic["privateIpAddress"], nic["dnsServers"]) == (None, [])
    assert (nic["enableIpForwarding"], nic["acceleratedNetworking"]) == (False, False)
    _, pool = items["managedClusters/shop/work"]
    assert pool["autoScaling"] is None


def test_the_zone_lists_the_declared_records_and_its_soa(history):
    listed = sorted(record.id.partition("shop.internal/")[2] for record in history.records)
    assert listed == ["A/bastion", "A/db", "AAAA/db", "SOA/@"]


def test_kubeconfigs_are_those_that_the_sdk_gets(history):
    expected = [credentials.kubeconfigs[0].value.decode() for credentials in history.credentials]
    assert history.kubeconfigs == expected


def test_deleting_the_stack_leaves_nothing(history):
    assert history.left == []


def test_lazuli_breaks_no_rule(history):
    assert history.breaches == []
