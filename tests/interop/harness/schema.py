"""The manifest's fields, read from its protobuf definition."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PROTO = Path(__file__).parents[3] / "proto/lazuli/v1/manifest.proto"


def messages() -> dict[str, dict[str, str]]:
    """Each message's fields by JSON name, with their types."""
    text = re.sub(r"//.*", "", PROTO.read_text())
    found: dict[str, dict[str, str]] = {}
    for message, body in re.findall(r"^message (\w+) \{(.*?)^\}", text, re.MULTILINE | re.DOTALL):
        declared = re.findall(r"(\S+)\s+(\w+)\s*=\s*\d+", body)
        found[message] = {re.sub(r"_(.)", lambda m: m[1].upper(), name): kind for kind, name in declared}
    return found


MESSAGES = messages()


def defined(message: str) -> Iterator[str]:
    for name, kind in MESSAGES[message].items():
        yield f"{message}.{name}"
        if kind in MESSAGES:
            yield from defined(kind)


def used(message: str, value: dict[str, Any]) -> Iterator[str]:
    for name, inner in value.items():
        if inner not in ("", [], {}):
            yield f"{message}.{name}"
        if (kind := MESSAGES[message][name]) in MESSAGES:
            for entry in inner if isinstance(inner, list) else [inner]:
                yield from used(kind, entry)
