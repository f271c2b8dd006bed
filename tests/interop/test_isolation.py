"""Nothing here can reach a network."""

import socket
from pathlib import Path

import pytest

from harness.sdk import Sdk


def test_loopback_is_the_only_interface_and_there_is_no_route():
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    assert Path("/proc/net/route").read_text().splitlines()[1:] == []


def test_no_client_is_made_beside_another_interface(simulator, monkeypatch):
    monkeypatch.setattr(socket, "if_nameindex", lambda: [(1, "lo"), (2, "eth0")])
    with pytest.raises(RuntimeError, match="eth0"):
        Sdk(simulator)
