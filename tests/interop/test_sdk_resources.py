"""azure-mgmt-resource on the simulator: groups, tags, lists, and what all types share."""

import pytest
from azure.core.exceptions import ClientAuthenticationError, HttpResponseError, ResourceNotFoundError
from azure.mgmt.resource.resources.v2024_11_01.models import (
    ResourceGroup,
    ResourceGroupPatchable,
    Tags,
    TagsPatchResource,
    TagsResource,
)

from harness.sdk import LOCATION


def test_group_life_cycle(sdk):
    groups = sdk.resource.resource_groups
    assert not groups.check_existence("shop")
    group = groups.create_or_update("shop", ResourceGroup(location=LOCATION, tags={"a": "1"}))
    assert (group.name, group.location, group.properties.provisioning_state) == (
        "shop",
        LOCATION,
        "Succeeded",
    )
    assert groups.check_existence("SHOP")
    assert groups.update("shop", ResourceGroupPatchable(tags={"b": "2"})).tags == {"b": "2"}
    assert sorted(group.name for group in groups.list()) == ["rg", "shop"]

    sdk.dns.private_zones.begin_create_or_update("shop", "shop.internal", {"location": "global"}).result()
    groups.begin_delete("shop").result()
    assert list(sdk.dns.private_zones.list()) == []
    with pytest.raises(ResourceNotFoundError) as caught:
        groups.get("shop")
    assert caught.value.error.code == "ResourceGroupNotFound"


def test_tags_api(sdk):
    tags, scope = sdk.resource.tags, sdk.resource.resource_groups.get("rg").id

    def patch(operation, given):
        body = TagsPatchResource(operation=operation, properties=Tags(tags=given))
        return tags.begin_update_at_scope(scope, body).result().properties.tags

    put = tags.begin_create_or_update_at_scope(scope, TagsResource(properties=Tags(tags={"a": "1"}))).result()
    assert put.properties.tags == {"a": "1"}
    assert patch("Merge", {"b": "2"}) == {"a": "1", "b": "2"}
    assert patch("Delete", {"a": "1"}) == {"b": "2"}
    assert patch("Replace", {"c": "3"}) == {"c": "3"}
    assert sdk.resource.resource_groups.get("rg").tags == {"c": "3"}
    tags.begin_delete_at_scope(scope).result()
    assert not tags.get_at_scope(scope).properties.tags


def test_the_pager_crosses_empty_and_full_pages(sdk, simulator):
    group = sdk.resource.resource_groups.get("rg").id
    names = [f"z{number:03}.internal" for number in range(120)]
    for name in names:
        simulator.control(
            "PUT",
            f"resources{group}/providers/Microsoft.Network/privateDnsZones/{name}",
            {"location": "global"},
        )
    pages = [list(page) for page in sdk.resource.resources.list_by_resource_group("rg").by_page()]
    assert [len(page) for page in pages] == [0, 100, 20]
    assert sorted(resource.name for page in pages for resource in page) == names
    assert sorted(zone.name for zone in sdk.dns.private_zones.list_by_resource_group("rg")) == names


def test_a_group_cannot_move(sdk):
    with pytest.raises(HttpResponseError) as caught:
        sdk.resource.resource_groups.create_or_update("rg", ResourceGroup(location="eastus"))
    assert (caught.value.status_code, caught.value.error.code) == (409, "InvalidResourceGroupLocation")


def test_an_expired_token_is_an_authentication_error(sdk, simulator):
    simulator.control("POST", "expire-tokens")
    with pytest.raises(ClientAuthenticationError) as caught:
        sdk.resource.resource_groups.get("rg")
    assert caught.value.error.code == "ExpiredAuthenticationToken"


def test_the_sdk_waits_out_throttling(sdk, simulator):
    effect = {"kind": "error", "status": 429, "code": "TooManyRequests", "retryAfter": 17}
    simulator.control("POST", "faults", {"method": "GET", "count": 1, "effect": effect})
    assert sdk.resource.resource_groups.get("rg").name == "rg"
    assert [request["status"] for request in simulator.requests() if request["method"] == "GET"] == [429, 200]
