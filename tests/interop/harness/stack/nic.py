"""The stack's network interfaces."""

from .common import (
    BACKEND_POOLS,
    ELSEWHERE,
    NAT_RULES,
    PRIMARY_IPS,
    SECONDARY_IPS,
    SECURITY_GROUPS,
    Spec,
    find,
    remove,
)

ATTACHMENTS = ("publicIpAddress", "loadBalancerBackendPools", "loadBalancerNatRules")

NICS: list[Spec] = [
    {
        "name": "bastion",
        "subnet": "main/nodes",
        "privateIpAddress": "10.1.0.10",
        "dnsServers": ["10.1.0.54", "10.1.0.53"],
        "enableIpForwarding": True,
        "acceleratedNetworking": True,
        "tags": {"role": "jump"},
        "extraProperties": {"disableTcpStateTracking": True},
    },
    {
        "name": "web",
        "subnet": "main/dual",
        "networkSecurityGroup": SECURITY_GROUPS[0],
        "publicIpAddress": PRIMARY_IPS[0],
        "loadBalancerBackendPools": BACKEND_POOLS[:2],
        "loadBalancerNatRules": [NAT_RULES[0]],
        "ipConfigurations": [
            {
                "name": "second",
                "ipVersion": "IPv4",
                "privateIpAddress": "10.2.9.20",
                "publicIpAddress": SECONDARY_IPS[0],
                "loadBalancerBackendPools": [BACKEND_POOLS[2]],
                "loadBalancerNatRules": [NAT_RULES[1]],
            },
            {"name": "six", "ipVersion": "IPv6"},
        ],
    },
    {
        "name": "far",
        **ELSEWHERE,
        "subnet": "far/hosts",
        "vmSize": "Standard_D4s_v5",
        "extendedLocation": {"name": "losangeles", "type": "EdgeZone"},
    },
]


def change_nics(spec: Spec) -> None:
    bastion, web, _ = spec["networkInterfaces"]
    bastion.update(subnet="main/hosts", privateIpAddress="10.2.8.10", dnsServers=["10.2.0.53"])
    web.update(
        networkSecurityGroup=SECURITY_GROUPS[1],
        publicIpAddress=PRIMARY_IPS[1],
        loadBalancerBackendPools=BACKEND_POOLS[1:],
        loadBalancerNatRules=[NAT_RULES[2]],
    )
    second, six = web["ipConfigurations"]
    second.update(
        privateIpAddress="10.2.9.21",
        publicIpAddress=SECONDARY_IPS[1],
        loadBalancerBackendPools=[BACKEND_POOLS[0]],
    )
    six["privateIpAddress"] = "fd00:1::20"
    web["ipConfigurations"].append({"name": "third"})


def clear_nics(spec: Spec) -> None:
    bastion, web, _ = spec["networkInterfaces"]
    remove(bastion, "privateIpAddress", "dnsServers", "enableIpForwarding", "acceleratedNetworking")
    remove(bastion, "tags", "extraProperties")
    remove(web, "networkSecurityGroup", *ATTACHMENTS)
    remove(find(web["ipConfigurations"], "second"), "privateIpAddress", *ATTACHMENTS)
    web["ipConfigurations"].remove({"name": "third"})
