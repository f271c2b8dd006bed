#!/usr/bin/env python3
"""Applies a stack and waits until it is Ready. Needs Python 3.11 and nats-py.

Usage: apply.py FILE.json [SECONDS]
"""

import asyncio
import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import nats
from nats.aio.client import Client
from nats.errors import NoRespondersError

Json = dict[str, Any]


class Failure(Exception):
    """Lazuli refused, or the stack did not become Ready."""


class Unavailable(Failure):
    """The request is worth repeating."""


async def call(bus: Client, verb: str, namespace: str, body: Json) -> Json:
    """Sends a request, and returns the stack in the reply."""
    subject, payload = f"lazuli.api.{verb}.{namespace}", json.dumps(body).encode()
    # If it is held up until we have given up, it must not undo a later request.
    headers = {"Lazuli-Deadline": str(int((time.time() + 30) * 1000))}
    try:
        message = await bus.request(subject, payload, timeout=30, headers=headers)
    except (NoRespondersError, TimeoutError) as cause:
        raise Unavailable("no coordinator answers") from cause
    reply: dict[str, Json] = json.loads(message.data)
    if error := reply.get("error"):
        kind = Unavailable if error["code"] == "Unavailable" else Failure
        raise kind(f"{error['code']}: {error['message']}")
    return reply["stack"]


async def wait_ready(bus: Client, applied: Json, seconds: float) -> Json:
    """Returns the stack once it is Ready for the generation that was applied, or a later one."""
    namespace, name, uid, generation = (applied[key] for key in ("namespace", "name", "uid", "generation"))
    # Subscribing before the first `get` leaves no gap for a change to fall into.
    events = await bus.subscribe(f"lazuli.state.{namespace}.{name}")
    why = "no coordinator answers"
    try:
        async with asyncio.timeout(seconds):
            while True:
                with suppress(Unavailable):
                    stack = await call(bus, "get", namespace, {"name": name})
                    if stack["metadata"]["uid"] != uid or "deletionTimestamp" in stack["metadata"]:
                        raise Failure("Conflict: the stack was deleted meanwhile")
                    ready = next(it for it in stack["status"]["conditions"] if it["type"] == "Ready")
                    if ready["status"] == "True" and ready["observedGeneration"] >= generation:
                        return stack
                    why = f"{ready['reason']}: {ready['message']}"
                # An event is only a wake-up, so a missed one costs 5 s.
                with suppress(TimeoutError):
                    await events.next_msg(timeout=5)
    except TimeoutError:
        raise Failure(f"not Ready after {seconds:g} s: {why}") from None
    finally:
        await events.unsubscribe()


async def connect() -> Client:
    async def warn(error: Exception) -> None:
        print(f"NATS: {error}", file=sys.stderr)

    servers = os.environ.get("NATS_URL", "nats://127.0.0.1:4222").split(",")
    try:
        return await asyncio.wait_for(nats.connect(servers, error_cb=warn), timeout=5)
    except TimeoutError:
        raise Failure("NATS does not answer; check NATS_URL") from None


async def main(file: str, seconds: str = "600") -> None:
    manifest = json.loads(Path(file).read_bytes())
    namespace = manifest.get("metadata", {}).get("namespace", "default")
    async with await connect() as bus:
        applied = await call(bus, "apply", namespace, {"stack": manifest})
        ready = (await wait_ready(bus, applied["metadata"], float(seconds)))["metadata"]
    print(f"{ready['name']} is Ready at generation {ready['generation']}")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    try:
        asyncio.run(main(*sys.argv[1:]))
    except (Failure, OSError, ValueError, nats.errors.Error) as error:
        sys.exit(f"Error: {error}")
