"""The shipped Azure roles, held against what each service asks of the simulator."""

import json
import re
from contextlib import ExitStack
from copy import deepcopy
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from harness.lazuli import Lazuli
from harness.nats_server import nats_server
from harness.process import binary, serving
from harness.sdk import LOCATION, SUBSCRIPTION, Sdk
from harness.simulator import simulating
from harness.stack import FULL, aks
from harness.stack.common import ELSEWHERE, provide

ROLES = Path(__file__).parents[2] / "deploy/azure-roles"
SERVICES = ["network", "nic", "private-dns", "managed-cluster"]
VERBS = {"GET": "read", "PUT": "write", "PATCH": "write", "DELETE": "delete", "POST": "action"}


def resource_type(path):
    _, has_provider, rest = path.lower().rpartition("/providers/")
    provider, *names = rest.split("/") if has_provider else f"microsoft.resources{rest}".split("/")
    return "/".join([provider, *names[::2]])


def linked_action(service, target):
    """What Azure asks of whoever names this resource in the body of a write."""
    kind = resource_type(target)
    match kind.rpartition("/")[2]:
        case "userassignedidentities":
            return f"{kind}/assign/action"
        case "virtualnetworks" if service == "network":
            return f"{kind}/peer/action"
        case "privatednszones":
            return None  # The cluster's own identity writes there.
        case _:
            return f"{kind}/join/action"


@pytest.fixture(scope="module")
def needed(tmp_path_factory):
    """By client id, the actions of every verb on a stack that uses every field."""
    folder = tmp_path_factory.mktemp("roles")
    with simulating(folder) as simulator, nats_server(folder, "") as server, ExitStack() as programs:
        far = Sdk(simulator, ELSEWHERE["subscriptionId"])
        far.resource.resource_groups.create_or_update(ELSEWHERE["resourceGroup"], {"location": LOCATION})
        provide(simulator)
        since = simulator.control("GET", "status")["sequence"]
        for name in ["coordinator", *SERVICES]:
            settings = simulator.settings(name) | {"NATS_URL": server.url}
            programs.enter_context(
                serving([binary(f"lazuli-{name}")], settings, folder / name, "(is active).*")
            )

        lazuli, stopped = Lazuli(server.url), deepcopy(FULL)
        aks.stop(stopped)
        for spec in (FULL, stopped, FULL):
            lazuli.apply(spec, "--wait")
        lazuli.run("plan", "-f", "-", given=lazuli.run("get", "shop", "-o", "json"))
        lazuli.run("import", "--subscription", SUBSCRIPTION, "--resource-group", "shop", "--name", "shop")
        lazuli.run("kubeconfig", "shop", "--cluster", "shop", "--admin")
        lazuli.run("reconcile", "shop", "--wait")
        lazuli.run("doctor")
        lazuli.run("delete", "shop", "--wait")
        requests = [each for each in simulator.requests(since) if each["path"].startswith("/subscriptions/")]

    needed, written = {}, set()
    for request in requests:
        path, actions = request["path"].lower(), needed.setdefault(request["client"], set())
        actions.add(f"{resource_type(path)}/{VERBS[request['method']]}")
        # A later write also echoes what Azure has added.
        if request["method"] == "PUT" and path not in written:
            written.add(path)
            targets = re.findall(r'"(/subscriptions/[^"]+)"', json.dumps(request["body"]))
            actions.update(filter(None, (linked_action(request["client"], target) for target in targets)))
    return needed


def role(service):
    return [
        action.lower() for action in json.loads((ROLES / f"lazuli-{service}.json").read_text())["Actions"]
    ]


def test_only_the_resource_services_call_azure(needed):
    assert set(needed) == set(SERVICES)


@pytest.mark.parametrize("service", SERVICES)
def test_a_role_allows_all_that_its_service_does(needed, service):
    assert {
        it for it in needed[service] if not any(fnmatchcase(it, given) for given in role(service))
    } == set()


@pytest.mark.parametrize("service", SERVICES)
def test_a_role_changes_only_types_that_its_service_writes(needed, service):
    changes = {
        action.replace("/delete", "/write") for action in role(service) if not action.endswith("/read")
    }
    assert changes - needed[service] == set()
