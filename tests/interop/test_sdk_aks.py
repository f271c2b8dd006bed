"""azure-mgmt-containerservice on the simulator: clusters, pools and credentials."""

import pytest
from azure.core.exceptions import HttpResponseError, ResourceNotFoundError
from azure.mgmt.containerservice.models import (
    AgentPool,
    ManagedCluster,
    ManagedClusterAgentPoolProfile,
    ManagedClusterIdentity,
    TagsObject,
)

from harness.sdk import LOCATION

CLUSTER = ("rg", "shop")
SIZE = "Standard_D2s_v5"


@pytest.fixture
def cluster(sdk):
    body = ManagedCluster(
        location=LOCATION,
        dns_prefix="shop",
        kubernetes_version="1.33",
        identity=ManagedClusterIdentity(type="SystemAssigned"),
        agent_pool_profiles=[
            ManagedClusterAgentPoolProfile(name="system", mode="System", count=1, vm_size=SIZE)
        ],
    )
    return sdk.aks.managed_clusters.begin_create_or_update(*CLUSTER, body).result()


def test_cluster_life_cycle(sdk, cluster):
    clusters = sdk.aks.managed_clusters
    assert (cluster.provisioning_state, cluster.power_state.code) == ("Succeeded", "Running")
    assert cluster.identity.principal_id

    cluster.kubernetes_version = "1.34"
    upgraded = clusters.begin_create_or_update(*CLUSTER, cluster).result()
    assert upgraded.current_kubernetes_version.startswith("1.34.")
    assert clusters.begin_update_tags(*CLUSTER, TagsObject(tags={"a": "1"})).result().tags == {"a": "1"}
    assert [found.id for found in clusters.list_by_resource_group("rg")] == [cluster.id]
    assert [found.id for found in clusters.list()] == [cluster.id]

    clusters.begin_delete(*CLUSTER).result()
    with pytest.raises(ResourceNotFoundError) as caught:
        clusters.get(*CLUSTER)
    # AKS answers just after a deletion, and the gateway a moment later.
    assert caught.value.error.code in ("NotFound", "ResourceNotFound")


@pytest.mark.usefixtures("cluster")
def test_pool_life_cycle(sdk):
    pools = sdk.aks.agent_pools
    pool = pools.begin_create_or_update(
        *CLUSTER, "work", AgentPool(mode="User", count=2, vm_size=SIZE)
    ).result()
    assert (pool.provisioning_state, pool.count) == ("Succeeded", 2)

    pool.enable_auto_scaling, pool.min_count, pool.max_count = True, 1, 4
    scaled = pools.begin_create_or_update(*CLUSTER, "work", pool).result()
    assert (scaled.enable_auto_scaling, scaled.min_count, scaled.max_count) == (True, 1, 4)
    assert [found.name for found in pools.list(*CLUSTER)] == ["system", "work"]
    profiles = sdk.aks.managed_clusters.get(*CLUSTER).agent_pool_profiles
    assert [(profile.name, profile.max_count) for profile in profiles] == [("system", None), ("work", 4)]

    pools.begin_delete(*CLUSTER, "work").result()
    with pytest.raises(ResourceNotFoundError):
        pools.get(*CLUSTER, "work")


def test_credentials_are_kubeconfigs(sdk, cluster):
    (user,) = sdk.aks.managed_clusters.list_cluster_user_credentials(*CLUSTER).kubeconfigs
    (admin,) = sdk.aks.managed_clusters.list_cluster_admin_credentials(*CLUSTER).kubeconfigs
    assert (user.name, admin.name) == ("clusterUser", "clusterAdmin")
    assert user.value != admin.value
    assert f"server: https://{cluster.fqdn}:443" in user.value.decode()


@pytest.mark.usefixtures("cluster")
def test_stop_and_start(sdk):
    def power():
        cluster, pool = sdk.aks.managed_clusters.get(*CLUSTER), sdk.aks.agent_pools.get(*CLUSTER, "system")
        return cluster.provisioning_state, cluster.power_state.code, pool.power_state.code

    sdk.aks.managed_clusters.begin_stop(*CLUSTER).result()
    assert power() == ("Succeeded", "Stopped", "Stopped")
    sdk.aks.managed_clusters.begin_start(*CLUSTER).result()
    assert power() == ("Succeeded", "Running", "Running")


def test_refusals(sdk, cluster):
    clusters = sdk.aks.managed_clusters
    cluster.tags = {"a": "1"}
    with pytest.raises(HttpResponseError) as caught:
        clusters.begin_create_or_update(*CLUSTER, cluster, if_match="stale")
    assert (caught.value.status_code, caught.value.error.code) == (412, "PreconditionFailed")

    cluster.kubernetes_version = "1.32"
    with pytest.raises(HttpResponseError) as caught:
        clusters.begin_create_or_update(*CLUSTER, cluster)
    assert caught.value.status_code == 400

    with pytest.raises(HttpResponseError) as caught:
        sdk.aks.agent_pools.begin_delete(*CLUSTER, "system")
    assert (caught.value.status_code, caught.value.error.code) == (400, "OperationNotAllowed")
