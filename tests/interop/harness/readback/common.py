"""What the readers of all types share."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ..models import fields
from ..schema import camel
from ..stack.common import Spec

# Each item's path, what is declared, and what the SDK sees.
Readings = Iterator[tuple[str, Spec, Spec]]


@dataclass(frozen=True)
class References:
    """From ARM ids and addresses back to the manifest's ways of referring to them."""

    names: dict[str, str]
    sources: dict[str, str] = field(default_factory=dict)

    def name(self, arm_id: str | None) -> str | None:
        return arm_id and self.names.get(arm_id.lower(), arm_id)


@dataclass(frozen=True)
class Place:
    sdk: Any
    group: str
    location: str
    references: References

    def located(self, item: Spec, *children: str) -> Spec:
        return without(item, *children) | {"location": self.location}


def common(model: Any, item: Spec) -> Spec:
    return {"name": model.name, "extraProperties": raw(model, item.get("extraProperties", {}), "properties.")}


def placed(model: Any, item: Spec) -> Spec:
    _, _, subscription, _, group, *_ = model.id.split("/")
    place = {"subscriptionId": subscription, "resourceGroup": group, "location": model.location}
    return common(model, item) | place | {"tags": tags(model)}


def raw(value: Any, shape: Any, flattened: str = "") -> Any:
    """The parts of `value` that `shape` names by their wire names."""
    if not isinstance(shape, dict) or value is None:
        return value
    if isinstance(value, dict):
        return {key: value.get(key) for key in shape}
    known = fields(type(value))
    return {key: raw(getattr(value, known[flattened + key].attribute), inner) for key, inner in shape.items()}


def attributes(model: Any, *names: str) -> Spec:
    """Those attributes whose names in the manifest are the SDK's own, in camel case."""
    return {camel(name): model and getattr(model, name) for name in names}


def ids(models: list[Any] | None) -> list[str]:
    return sorted(model.id for model in models or [])


def id_of(model: Any) -> str | None:
    return model.id if model else None


def tags(model: Any) -> dict[str, str]:
    return {key: value for key, value in (model.tags or {}).items() if not key.startswith("lazuli_")}


def without(item: Spec, *names: str) -> Spec:
    return {name: value for name, value in item.items() if name not in names}
