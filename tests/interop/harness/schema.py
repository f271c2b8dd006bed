"""The manifest's fields, read from its protobuf definition."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PROTO = Path(__file__).parents[3] / "proto/lazuli/v1/manifest.proto"

TEXT = r'"(?:[^"\\]|\\.)*"'
FIELD = re.compile(
    r"(?:optional |repeated )?(?:map<\w+, (?P<entry>[\w.]+)>|(?P<kind>[\w.]+)) (?P<name>\w+) = \d+"
    rf"(?: \[(?P<options>(?:{TEXT}|[^\]\"])*)\])?;\s*"
)


@dataclass(frozen=True)
class Field:
    kind: str
    is_map: bool
    choices: list[str]


def camel(name: str) -> str:
    return re.sub(r"_(.)", lambda match: match[1].upper(), name)


def messages(proto: str) -> dict[str, dict[str, Field]]:
    """Each message's fields by JSON name. Anything else in a message is an error, so that none is missed."""
    text = re.sub(rf"({TEXT})|//.*", r"\1", proto)
    found: dict[str, dict[str, Field]] = {}
    for message, body in re.findall(r"^message (\w+) \{(.*?)^\}", text, re.MULTILINE | re.DOTALL):
        if rest := FIELD.sub("", body).strip():
            raise ValueError(f"not a field of {message}: {rest}")
        found[message] = {camel(match["name"]): field(match) for match in FIELD.finditer(body)}
    return found


def field(match: re.Match[str]) -> Field:
    choices = re.search(r'choices: "(.*?)"', match["options"] or "")
    return Field(match["entry"] or match["kind"], bool(match["entry"]), choices[1].split() if choices else [])


MESSAGES = messages(PROTO.read_text())


def defined(message: str) -> Iterator[str]:
    for name, declared in MESSAGES[message].items():
        yield f"{message}.{name}"
        if declared.kind in MESSAGES:
            yield from defined(declared.kind)


def used(message: str, value: dict[str, Any]) -> Iterator[str]:
    for name, inner in value.items():
        if inner not in ("", [], {}):
            yield f"{message}.{name}"
        if (declared := MESSAGES[message][name]).kind in MESSAGES:
            entries = inner.values() if declared.is_map else inner if isinstance(inner, list) else [inner]
            for entry in entries:
                yield from used(declared.kind, entry)
