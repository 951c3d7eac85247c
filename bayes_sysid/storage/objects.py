"""Structures and distributions as a class's name and its arguments.

A file can name only NumPyro's distributions and the families' exported dataclasses, so it cannot import or run
anything else.
"""

import dataclasses
import inspect
from typing import Any

import numpyro.distributions as dist

import bayes_sysid

from ..core.even_poles import EvenPoles
from ..core.prior import fingerprint

DISTRIBUTIONS = {
    kind.__name__: kind
    for kind in (*vars(dist).values(), EvenPoles)
    if isinstance(kind, type) and issubclass(kind, dist.Distribution)
}
DERIVED = ("validate_args", "covariance_matrix", "precision_matrix")  # arguments that repeat another


class UnknownPart(Exception):
    """A class or an argument that this version of the package does not have."""


def description(value: Any) -> dict[str, Any] | None:
    """None if `built` would not give the same again, as for a class that holds the user's code."""
    try:
        described = _described(value)
        again = built(described)
    except (UnknownPart, AttributeError, TypeError, ValueError):
        return None
    same = (
        fingerprint(again) == fingerprint(value) if isinstance(value, dist.Distribution) else again == value
    )
    return described if same else None


def built(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    if (kind := _class_named(node["class"])) is None:
        raise UnknownPart(node["class"])
    for name in node["arguments"].keys() - _arguments(kind):
        raise UnknownPart(f"{node['class']}.{name}")
    return kind(**{name: built(item) for name, item in node["arguments"].items()})


def _described(value: Any) -> Any:
    if value is None or isinstance(value, int | float | str) or hasattr(value, "__array__"):
        return value
    if isinstance(value, tuple):
        return tuple(map(_described, value))
    if _class_named(name := type(value).__name__) is not type(value):
        raise UnknownPart(name)
    arguments = {key: _described(getattr(value, key)) for key in _arguments(type(value))}
    return {"class": name, "arguments": arguments}


def _class_named(name: str) -> Any:
    """None unless a file may hold it."""
    if name not in bayes_sysid.__all__:
        return DISTRIBUTIONS.get(name)
    kind: Any = getattr(bayes_sysid, name)
    return (
        kind
        if dataclasses.is_dataclass(kind) and kind.__module__.startswith("bayes_sysid.families.")
        else None
    )


def _arguments(kind: Any) -> list[str]:
    return [name for name in inspect.signature(kind.__init__).parameters if name not in ("self", *DERIVED)]
