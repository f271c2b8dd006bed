"""A NATS server with a configuration of the test's own, and a client that hides nothing of the protocol."""

import json
import os
import shutil
import socket
import subprocess
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .process import binary, environment, serving
from .wait import PATIENCE_SECONDS


def server_binary() -> str:
    """The one that `lazuli up` would run, which has been obtained by now."""
    if found := os.environ.get("NATS_SERVER_BIN") or shutil.which("nats-server"):
        return found
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cache = Path(os.environ.get("LAZULI_CACHE_DIR") or caches / "lazuli")
    return str(max(cache.glob("nats-*/nats-server"), key=os.path.getmtime))


@dataclass
class Server:
    port: int
    log: Path

    @property
    def url(self) -> str:
        return f"nats://127.0.0.1:{self.port}"

    def violations(self) -> list[str]:
        return [line for line in self.log.read_text().splitlines() if "Violation" in line]

    def lazuli(self, *arguments: str, given: str = "", **settings: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [binary("lazuli"), *arguments],
            input=given,
            env=environment(**{"NATS_URL": self.url} | settings),
            text=True,
            capture_output=True,
            timeout=PATIENCE_SECONDS,
        )


@contextmanager
def nats_server(folder: Path, config: str, port: int = -1, **variables: str) -> Iterator[Server]:
    file, log = folder / "nats.conf", folder / "nats.log"
    file.write_text(f'host: 127.0.0.1\nport: {port}\njetstream {{store_dir: "{folder}/store"}}\n{config}\n')
    ready = r"client connections on 127\.0\.0\.1:(\d+)\n(?s:.*)Server is ready"
    with serving([server_binary(), "-c", str(file)], variables, log, ready) as bound:
        yield Server(int(bound), log)


@dataclass
class Message:
    subject: str
    headers: str
    payload: bytes

    def json(self) -> Any:
        return json.loads(self.payload)


class Denied(Exception):
    """The server reported a permissions violation."""


class Client:
    """Each call returns once the server has dealt with it, so that a denial is raised where it is earned."""

    def __init__(self, server: Server, user: str, password: str) -> None:
        self.socket = socket.create_connection(("127.0.0.1", server.port), PATIENCE_SECONDS)
        self.lines = self.socket.makefile("rb")
        self.inbox_prefix = f"_INBOX.{user}" if user.startswith("lazuli-") else "_INBOX"
        self.received: list[Message] = []
        options = {"verbose": False, "pedantic": False, "headers": True, "no_responders": True}
        hello = {"user": user, "pass": password, **options}
        self._send(f"CONNECT {json.dumps(hello)}\r\n")

    def close(self) -> None:
        self.lines.close()
        self.socket.close()

    def subscribe(self, subject: str) -> None:
        self._send(f"SUB {subject} {uuid.uuid4().hex}\r\n")

    def publish(self, subject: str, body: object = None, reply: str = "") -> None:
        payload = "" if body is None else json.dumps(body)
        self._send(f"PUB {subject} {reply} {len(payload)}\r\n{payload}\r\n")

    def request(self, subject: str, body: object = None) -> Message:
        inbox = f"{self.inbox_prefix}.{uuid.uuid4().hex}"
        self.subscribe(inbox)
        self.publish(subject, body, inbox)
        return self.wait_for(inbox)

    def wait_for(self, subject: str) -> Message:
        while not (found := [message for message in self.received if message.subject == subject]):
            self._read()
        return found[0]

    def heard(self) -> list[str]:
        """The subjects of all that the server has had for this client so far."""
        self._send("")
        return [message.subject for message in self.received]

    def _send(self, text: str) -> None:
        self.socket.sendall(f"{text}PING\r\n".encode())
        errors = [line for line in iter(self._read, "PONG") if line.startswith("-ERR")]
        if errors:
            raise (Denied if "Permissions Violation" in errors[0] else ConnectionError)(errors[0])

    def _read(self) -> str:
        line = self.lines.readline().decode().strip()
        match line.split():
            case []:
                raise ConnectionError("the server closed the connection")
            case ["PING"]:
                self.socket.sendall(b"PONG\r\n")
            case ["MSG" | "HMSG" as kind, subject, *_, before_size, size]:
                data = self.lines.read(int(size) + 2)[:-2]
                split = int(before_size) if kind == "HMSG" else 0
                self.received.append(Message(subject, data[:split].decode(), data[split:]))
        return line
