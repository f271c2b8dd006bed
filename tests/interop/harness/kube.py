"""A real kube-apiserver on etcd, with RBAC, service-account tokens and pod security, and no controllers."""

import json
import secrets
import socket
import ssl
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

from .isolation import require_loopback_only
from .process import environment
from .wait import PATIENCE_SECONDS, until


def free_ports(count: int) -> list[int]:
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [held.getsockname()[1] for held in sockets]
    for held in sockets:
        held.close()
    return ports


def self_signed(folder: Path, addresses: list[str]) -> tuple[Path, Path]:
    """A certificate for these IP addresses, as a server or a client, and its key. It is its own authority."""
    certificate, key = folder / "tls.crt", folder / "tls.key"
    names = ",".join(f"IP:{address}" for address in addresses)
    command = ["openssl", "req", "-x509", "-nodes", "-subj", "/CN=interop", "-days", "2"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-addext", f"subjectAltName={names}", "-addext", "basicConstraints=critical,CA:FALSE"]
    subprocess.run([*command, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    return certificate, key


class Kube:
    def __init__(self, folder: Path, port: int, ca_file: Path, token: str) -> None:
        self.folder = folder
        self.port = port
        self.url = f"https://127.0.0.1:{port}"
        self.ca_file = ca_file
        self.token = token
        self.kubeconfig = self.write_kubeconfig("admin", token, "default")

    def write_kubeconfig(self, name: str, token: str, namespace: str) -> Path:
        cluster = {"server": self.url, "certificate-authority": str(self.ca_file)}
        context = {"cluster": "test", "user": name, "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(json.dumps(config))
        return path

    def kubeconfig_of(self, namespace: str, service_account: str) -> Path:
        token = self.kubectl("create", "token", service_account, "-n", namespace).strip()
        return self.write_kubeconfig(f"{namespace}.{service_account}", token, namespace)

    def attempt(self, *command: str, given: str = "") -> subprocess.CompletedProcess[str]:
        """Runs kubectl or helm as the cluster's administrator."""
        settings = environment(
            KUBECONFIG=str(self.kubeconfig), HOME=str(self.folder), XDG_CACHE_HOME=str(self.folder / "cache")
        )
        return subprocess.run(
            command, input=given, env=settings, text=True, capture_output=True, timeout=2 * PATIENCE_SECONDS
        )

    def run(self, *command: str, given: str = "") -> str:
        ended = self.attempt(*command, given=given)
        if ended.returncode != 0:
            raise RuntimeError(f"{command} failed:\n{ended.stdout}{ended.stderr}")
        return ended.stdout

    def kubectl(self, *arguments: str, given: str = "") -> str:
        return self.run("kubectl", *arguments, given=given)

    def get(self, *arguments: str) -> Any:
        return json.loads(self.kubectl("get", *arguments, "-o", "json"))

    def apply(self, *objects: object) -> None:
        self.kubectl(
            "apply", "-f", "-", given=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        )

    def namespace(self, name: str) -> str:
        """Makes a namespace that enforces, and warns of, the `restricted` level of pod security."""
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
        return name

    def ready(self) -> bool:
        trust = HTTPSHandler(context=ssl.create_default_context(cafile=self.ca_file))
        request = Request(f"{self.url}/readyz", headers={"Authorization": f"Bearer {self.token}"})
        try:
            build_opener(ProxyHandler({}), trust).open(request, timeout=5).close()
        except OSError:
            return False
        return True


@contextmanager
def kubernetes(folder: Path) -> Iterator[Kube]:
    require_loopback_only()
    port, etcd_port, peer_port = free_ports(3)
    etcd, peer = f"http://127.0.0.1:{etcd_port}", f"http://127.0.0.1:{peer_port}"
    certificate, key = self_signed(folder, ["127.0.0.1"])
    kube = Kube(folder, port, certificate, secrets.token_hex())
    (folder / "tokens.csv").write_text(f"{kube.token},admin,admin,system:masters\n")
    programs = {
        "etcd": {
            "data-dir": folder / "etcd",
            "listen-client-urls": etcd,
            "advertise-client-urls": etcd,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
            "unsafe-no-fsync": "true",
        },
        "kube-apiserver": {
            "etcd-servers": etcd,
            "bind-address": "127.0.0.1",
            "secure-port": port,
            # With no route to learn an address from it must be told one, and only without endpoints may that
            # be loopback.
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": "10.0.0.0/16",
            "tls-cert-file": certificate,
            "tls-private-key-file": key,
            "token-auth-file": folder / "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-issuer": kube.url,
            "service-account-key-file": certificate,
            "service-account-signing-key-file": key,
        },
    }
    children: dict[str, subprocess.Popen[bytes]] = {}

    def ready() -> bool:
        for name, child in children.items():
            if child.poll() is not None:
                raise RuntimeError(f"{name} ended:\n{(folder / f'{name}.log').read_text()}")
        return kube.ready()

    try:
        for name, flags in programs.items():
            command = [name, *(f"--{flag}={value}" for flag, value in flags.items())]
            with (folder / f"{name}.log").open("w") as log:
                children[name] = subprocess.Popen(command, env=environment(), stdout=log, stderr=log)
        until("kube-apiserver to be ready", ready)
        yield kube
    finally:
        for child in reversed(children.values()):
            child.kill()
            child.wait()
