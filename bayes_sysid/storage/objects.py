"""Structures and distributions as a class's name and its arguments. Only the listed classes are ever built."""

import inspect
from typing import Any

import numpyro.distributions as dist

from ..core.even_poles import EvenPoles
from ..core.prior import fingerprint
from ..families.bounded import TruncatedGaussianPrior, UniformPrior
from ..families.kernel.structure import KernelRegression
from ..families.polynomial.structure import ARMAX, BoxJenkins
from ..families.process.structure import ProcessModel
from ..families.state_space.structure import StateSpace
from ..families.taps.gaussian_prior import GaussianPrior
from ..families.taps.structure import ARX, FIR

OWN = (
    StateSpace,
    ProcessModel,
    FIR,
    ARX,
    ARMAX,
    BoxJenkins,
    KernelRegression,
    UniformPrior,
    TruncatedGaussianPrior,
    GaussianPrior,
    EvenPoles,
)
DISTRIBUTIONS = [c for c in vars(dist).values() if isinstance(c, type) and issubclass(c, dist.Distribution)]
CLASSES = {kind.__name__: kind for kind in (*OWN, *DISTRIBUTIONS)}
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
    if (kind := CLASSES.get(node["class"])) is None:
        raise UnknownPart(node["class"])
    for name in node["arguments"].keys() - _arguments(kind):
        raise UnknownPart(f"{node['class']}.{name}")
    return kind(**{name: built(item) for name, item in node["arguments"].items()})


def _described(value: Any) -> Any:
    if value is None or isinstance(value, int | float | str | tuple) or hasattr(value, "__array__"):
        return value
    if CLASSES.get(name := type(value).__name__) is not type(value):
        raise UnknownPart(name)
    arguments = {key: _described(getattr(value, key)) for key in _arguments(type(value))}
    return {"class": name, "arguments": arguments}


def _arguments(kind: Any) -> list[str]:
    return [name for name in inspect.signature(kind.__init__).parameters if name not in ("self", *DERIVED)]
