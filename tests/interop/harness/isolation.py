"""The guard that keeps the SDK, whose defaults are the real Azure, off every network."""

import socket


def require_loopback_only() -> None:
    interfaces = [name for _, name in socket.if_nameindex()]
    if interfaces != ["lo"]:
        raise RuntimeError(f"only loopback may exist, but found {interfaces}; use tests/interop/run")
