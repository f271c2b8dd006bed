"""OpenTofu with the azurerm provider."""

import json
import shutil
from pathlib import Path

from harness.simulator import Simulator

from .azurerm import resources
from .programs import Steps, installed, measure
from .workloads import HUB, Json, Workload

# More than any workload can use; the default is 10.
PARALLELISM = 1000


def run(workload: Workload, simulator: Simulator, folder: Path) -> Steps:
    provider = {
        # The simulator has only ARM.
        "features": {"storage": {"data_plane_available": False}},
        "metadata_host": simulator.address,
        "subscription_id": workload.spec["subscriptionId"],
        "tenant_id": "22222222-2222-2222-2222-222222222222",
        "client_id": "33333333-3333-3333-3333-333333333333",
        "client_secret": "secret",
        "use_cli": False,
        "resource_provider_registrations": "none",
    }
    configuration: Json = {
        # The address under which conda-forge installs it.
        "terraform": {
            "required_providers": {"azurerm": {"source": "registry.terraform.io/hashicorp/azurerm"}}
        },
        "provider": {
            "azurerm": [provider, provider | {"alias": "hub", "subscription_id": HUB.split("/")[2]}]
        },
    }
    if workload.configuration:
        shutil.copy(workload.configuration, folder)
    else:
        configuration |= {"provider": {"azurerm": provider}, "resource": resources(workload.spec)}
    (folder / "main.tf.json").write_text(json.dumps(configuration, indent=2))
    settings = {
        "HOME": str(folder),
        "SSL_CERT_FILE": simulator.ca_file,
        "ARM_PROVIDER_ENHANCED_VALIDATION": "false",
        "TF_CLI_ARGS": "-no-color -input=false",
    }
    tofu = str(installed("conda/bin/tofu"))
    measure([tofu, "init", f"-plugin-dir={installed('conda/plugins')}"], settings, folder / "init.log")
    for verb in ("apply", "destroy"):
        yield measure(
            [tofu, verb, "-auto-approve", f"-parallelism={PARALLELISM}"], settings, folder / f"{verb}.log"
        )
