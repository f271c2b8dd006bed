"""Microsoft's clients, aimed at a simulator."""

import time
from typing import Any
from urllib.parse import urlencode

from azure.core.credentials import AccessToken
from azure.mgmt.containerservice import ContainerServiceClient
from azure.mgmt.network import NetworkManagementClient
from azure.mgmt.privatedns import PrivateDnsManagementClient
from azure.mgmt.resource.resources.v2024_11_01 import ResourceManagementClient

from .isolation import require_loopback_only
from .simulator import Simulator

SUBSCRIPTION = "11111111-1111-1111-1111-111111111111"
LOCATION = "westeurope"


class Credential:
    def __init__(self, simulator: Simulator) -> None:
        self.simulator = simulator

    def get_token(self, *scopes: str, **_: Any) -> AccessToken:
        form = {"grant_type": "client_credentials", "client_id": "sdk", "client_secret": "secret"}
        body = urlencode(form | {"scope": " ".join(scopes)})
        token = self.simulator.send(
            "POST", "/tenant/oauth2/v2.0/token", body, "application/x-www-form-urlencoded"
        )
        return AccessToken(token["access_token"], int(time.time()) + token["expires_in"])


class Sdk:
    """No api-version is given, so each client speaks its own."""

    def __init__(self, simulator: Simulator, subscription: str = SUBSCRIPTION) -> None:
        require_loopback_only()
        settings: dict[str, Any] = {
            "credential": Credential(simulator),
            "subscription_id": subscription,
            "base_url": simulator.url,
            "credential_scopes": [f"{simulator.url}/.default"],
            "connection_verify": simulator.ca_file,
            "use_env_settings": False,
            # AKS sends no Retry-After, and the default is 30 s.
            "polling_interval": 0.05,
        }
        self.resource = ResourceManagementClient(**settings)
        self.network = NetworkManagementClient(**settings)
        self.dns = PrivateDnsManagementClient(**settings)
        self.aks = ContainerServiceClient(**settings)
