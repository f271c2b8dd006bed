from types import SimpleNamespace

import pytest

from harness.isolation import require_loopback_only
from harness.kube import kubernetes
from harness.lazuli import lazuli_up
from harness.readback import read_stack
from harness.sdk import LOCATION, Sdk
from harness.simulator import simulating
from harness.stack import revisions
from harness.stack.common import ELSEWHERE, provide
from harness.writes import apply_and_watch


def pytest_sessionstart():
    try:
        require_loopback_only()
    except RuntimeError as error:
        pytest.exit(str(error), returncode=2)


@pytest.fixture
def simulator(tmp_path):
    with simulating(tmp_path) as simulator:
        yield simulator
        assert simulator.take_breaches() == []


@pytest.fixture
def sdk(simulator):
    """Clients of a fresh simulator, which holds the group `rg`."""
    sdk = Sdk(simulator)
    sdk.resource.resource_groups.create_or_update("rg", {"location": LOCATION})
    return sdk


@pytest.fixture(scope="session")
def kube(tmp_path_factory):
    """One API server for all tests, so each keeps to namespaces of its own."""
    with kubernetes(tmp_path_factory.mktemp("kube")) as kube:
        yield kube


def inventory(*sdks):
    lists = [part.list() for sdk in sdks for part in (sdk.resource.resource_groups, sdk.resource.resources)]
    return {found.id: found.tags for listed in lists for found in listed}


@pytest.fixture(scope="session")
def history(tmp_path_factory):
    """One stack's whole life under Lazuli, run once: what it sent, and what the SDK saw at each revision."""
    folder = tmp_path_factory.mktemp("history")
    with simulating(folder) as simulator, lazuli_up(simulator, folder) as lazuli:
        home, far = Sdk(simulator), Sdk(simulator, ELSEWHERE["subscriptionId"])
        far.resource.resource_groups.create_or_update(ELSEWHERE["resourceGroup"], {"location": LOCATION})
        provide(simulator)
        history = SimpleNamespace(writes=[], items={}, provided=inventory(home, far))
        for name, spec in revisions():
            history.writes += apply_and_watch(lazuli, simulator, spec)
            history.items[name] = read_stack(simulator, spec)

        history.kubeconfigs = [
            lazuli.run("kubeconfig", "shop", "--cluster", "shop", *flags) for flags in ([], ["--admin"])
        ]
        clusters = home.aks.managed_clusters
        history.credentials = [
            clusters.list_cluster_user_credentials("shop", "shop"),
            clusters.list_cluster_admin_credentials("shop", "shop"),
        ]

        history.records = list(home.dns.record_sets.list("shop", "shop.internal"))

        lazuli.run("delete", "shop", "--wait")
        history.left = inventory(home, far)
        history.requests = simulator.requests()
        history.breaches = simulator.take_breaches()
    return history
