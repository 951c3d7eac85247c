"""A posterior's fields as a JSON tree and one vector of numbers, and back.

The tree follows the fields of dataclasses and named tuples, so a new field is stored without a change here.
If it has a default, older files still load. Reading builds only the package's own types.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

import bayes_sysid

from ..data.record import Data
from ..data.scaling import Scaling
from ..inference.diagnostics import Diagnostics
from ..inference.draws import Draws
from ..inference.mixture import Mixture
from ..inference.posterior import Posterior
from ..inference.problem import Problem
from ..structures.base import Dims, Structure
from ..structures.bounded import BoundedPrior
from ..structures.design import Design

CORE_TYPES = {
    kind.__name__: kind for kind in (Posterior, Diagnostics, Problem, Design, Dims, Scaling, Draws, Mixture)
}


class UnknownPart(Exception):
    """A type or a field that this version of the package does not have."""


class Encoder:
    """Collects the arrays in `numbers`. The records' rows are left out, since ArviZ's groups hold them."""

    def __init__(self) -> None:
        self.numbers: list[np.ndarray] = [np.zeros(0)]
        self.complete = True  # False once a structure could not be written down

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not np.isfinite(value):
            return {"type": "float", "value": repr(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, Data):
            labels = {name: self.encode(v) for name, v in _fields(value).items() if name not in ("y", "u")}
            return {"type": "Data", "rows": len(value), "fields": labels}
        if hasattr(value, "__array__"):
            return self._array(np.asarray(value))
        if isinstance(value, Mapping):
            return {"type": "dict", "items": [self.encode(item) for item in value.items()]}
        if type(value) in (tuple, list):
            return [self.encode(item) for item in value]
        try:
            if _type_named(type(value).__name__) is not type(value):
                raise UnknownPart(type(value).__name__)
            fields = {name: self.encode(item) for name, item in _fields(value).items()}
        except UnknownPart:
            if not isinstance(value, Structure):
                raise
            self.complete = False
            return {"type": "given", "name": repr(value)}
        return {"type": type(value).__name__, "fields": fields}

    def _array(self, array: np.ndarray) -> dict[str, Any]:
        # The order in memory is kept, because it decides the order of sums and so their last digit.
        axes = np.argsort(-np.abs(array.strides), kind="stable")
        start, laid = sum(map(len, self.numbers)), array.transpose(axes)
        self.numbers.append(laid.astype(np.float64).ravel())
        layout = {"start": start, "shape": list(laid.shape), "axes": axes.tolist()}
        return {"type": "array", "dtype": array.dtype.name, **layout}


@dataclasses.dataclass
class Decoder:
    """`y` and `u` hold the records end to end. `structure` stands in for one that was not stored."""

    numbers: np.ndarray
    y: np.ndarray
    u: np.ndarray
    structure: Structure | None
    row: int = 0

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return tuple(map(self.decode, node))
        if not isinstance(node, dict):
            return node
        match node["type"]:
            case "float":
                return float(node["value"])
            case "dict":
                return dict(map(self.decode, node["items"]))
            case "given":
                return self.structure
            case "array":
                flat = self.numbers[node["start"] :][: int(np.prod(node["shape"]))].astype(node["dtype"])
                return flat.reshape(node["shape"]).transpose(np.argsort(node["axes"]))
        kind = Data if node["type"] == "Data" else _type_named(node["type"])
        known = getattr(kind, "_fields", None) or [field.name for field in dataclasses.fields(kind)]
        for name in node["fields"].keys() - known:
            raise UnknownPart(f"{kind.__name__}.{name}")
        fields = {name: self.decode(item) for name, item in node["fields"].items()}
        if kind is Data:
            rows, self.row = slice(self.row, self.row + node["rows"]), self.row + node["rows"]
            fields.update(y=self.y[rows], u=self.u[rows])
            if fields["dt"] == 1 and not fields["time_unit"]:  # the file does not say whether it was given
                fields["dt"] = None
        return kind(**fields)


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, tuple):
        return value._asdict()  # type: ignore[attr-defined]
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}


def _type_named(name: str) -> Any:
    if name in CORE_TYPES:
        return CORE_TYPES[name]
    exported = getattr(bayes_sysid, name) if name in dir(bayes_sysid) else None
    if isinstance(exported, type) and issubclass(exported, Structure | BoundedPrior):
        return exported
    raise UnknownPart(name)
