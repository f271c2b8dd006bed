"""OpenTofu with the azurerm provider."""

import json
from pathlib import Path

from harness.simulator import Simulator

from .azurerm import resources
from .programs import Usage, installed, measure
from .workloads import Json

# More than any workload can use; the default is 10.
PARALLELISM = 1000


def run(spec: Json, simulator: Simulator, folder: Path) -> Usage:
    provider = {
        "features": {},
        "metadata_host": simulator.address,
        "subscription_id": spec["subscriptionId"],
        "tenant_id": "22222222-2222-2222-2222-222222222222",
        "client_id": "33333333-3333-3333-3333-333333333333",
        "client_secret": "secret",
        "use_cli": False,
        "resource_provider_registrations": "none",
    }
    configuration = {
        # The address under which conda-forge installs it.
        "terraform": {
            "required_providers": {"azurerm": {"source": "registry.terraform.io/hashicorp/azurerm"}}
        },
        "provider": {"azurerm": provider},
        "resource": resources(spec),
    }
    (folder / "main.tf.json").write_text(json.dumps(configuration, indent=2))
    settings = {
        "HOME": str(folder),
        "SSL_CERT_FILE": simulator.ca_file,
        "ARM_PROVIDER_ENHANCED_VALIDATION": "false",
        "TF_CLI_ARGS": "-no-color -input=false",
    }
    tofu = str(installed("conda/bin/tofu"))
    measure([tofu, "init", f"-plugin-dir={installed('conda/plugins')}"], settings, folder / "init.log")
    return measure(
        [tofu, "apply", "-auto-approve", f"-parallelism={PARALLELISM}"], settings, folder / "apply.log"
    )
