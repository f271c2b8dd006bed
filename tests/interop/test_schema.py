"""The reading of the manifest's definition, on which the demand for every field rests."""

import pytest

from harness.schema import Field, messages, used


def test_options_and_maps_are_read():
    proto = """
message Pool {
  // Not a field = 9;
  repeated string os_types = 1 [(rules) = {
    choices: "Linux Windows"
    if_absent: "See `a[0]`; or https://example.com, b c = 3"
  }];
  map<string, Addon> addons = 2;
}
"""
    fields = {"osTypes": Field("string", False, ["Linux", "Windows"]), "addons": Field("Addon", True, [])}
    assert messages(proto) == {"Pool": fields}


def test_what_cannot_be_read_is_an_error():
    with pytest.raises(ValueError, match="not a field of Pool"):
        messages("message Pool {\n  oneof size { string name = 1; }\n}")


def test_the_entries_of_a_map_count_as_used():
    cluster = {"addons": {"azurepolicy": {"enabled": False, "config": {}}}}
    assert set(used("ManagedCluster", cluster)) == {"ManagedCluster.addons", "Addon.enabled"}
