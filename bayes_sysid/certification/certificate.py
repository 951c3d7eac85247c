"""The one result type of every certificate."""

from __future__ import annotations

import html
import json
import math
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np


@dataclass(frozen=True, kw_only=True, repr=False)
class Certificate:
    """With probability at least `confidence`, `quantity` is at most `bound`.

    `terms` add up to `bound`. `prices` are the nats paid for choices made on the scored rows; they are not
    part of `kl`. `trivial` is what can be said without the certificate, and `trivial_reason` says why: a
    bound that is no smaller is vacuous. `guarantee` is False when a constant was estimated from the record,
    which makes the result an estimate. `weights` multiply the outputs' errors inside the loss.
    """

    method: str
    estimate: str
    quantity: str
    confidence: float
    bound: float
    empirical: float
    kl: float
    trivial: float
    trivial_reason: str
    rows: int
    terms: Mapping[str, float]
    checked: tuple[str, ...]
    assumed: tuple[str, ...]
    notes: tuple[str, ...] = ()
    guarantee: bool = True
    weights: tuple[float, ...] = (1.0,)
    prices: Mapping[str, float] = field(default_factory=dict)
    details: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # Every bounded quantity is non-negative, so NaN or a negative bound is a failure: claim nothing.
        object.__setattr__(self, "bound", float(self.bound) if self.bound >= 0 else math.inf)

    @property
    def vacuous(self) -> bool:
        return not self.bound < self.trivial

    @property
    def statement(self) -> str:
        """The claim in one or two sentences."""
        level = f"{100 * self.confidence:.10g}%"
        claim = f"{self.quantity} is at most {self.bound:.4g}"
        if self.guarantee:
            text = f"With probability at least {level}, {claim}."
        else:
            text = f"This is an estimate, not a guarantee: at a nominal {level}, {claim}."
        if self.vacuous:
            return f"{text} The bound is VACUOUS: it is no better than {self._baseline}."
        return f"{text} That is better than {self._baseline}."

    @property
    def _baseline(self) -> str:
        return f"{self.trivial:.4g}, {self.trivial_reason}"

    def _sections(self) -> dict[str, list[str]]:
        evidence = [f"rows scored: {self.rows}", f"KL: {self.kl:.4g} nats"]
        evidence += [f"paid for {name}: {price:.3g} nats" for name, price in self.prices.items()]
        if len(self.weights) > 1:
            evidence.append("weights of the outputs' errors: " + ", ".join(f"{w:.4g}" for w in self.weights))
        sections = {
            "The bound is the sum of": [f"{name}: {value:.4g}" for name, value in self.terms.items()],
            "It rests on": evidence,
            "Checked": list(self.checked),
            "Assumed": list(self.assumed),
            "Notes": list(self.notes),
        }
        return {title: lines for title, lines in sections.items() if lines}

    @property
    def _title(self) -> str:
        return f"{self.method.capitalize()} certificate ({self.estimate})"

    def __str__(self) -> str:
        lines = [self._title, textwrap.fill(self.statement, 100, initial_indent="  ", subsequent_indent="  ")]
        for title, items in self._sections().items():
            lines.append(f"  {title}:")
            lines += [
                textwrap.fill(i, 100, initial_indent="    - ", subsequent_indent=" " * 6) for i in items
            ]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return (
            f"Certificate({self.method}, {self.estimate}, bound={self.bound:.4g}, "
            f"empirical={self.empirical:.4g}, kl={self.kl:.4g}, vacuous={self.vacuous})"
        )

    def _repr_html_(self) -> str:
        parts = [f"<h4>{html.escape(self._title)}</h4><p>{html.escape(self.statement)}</p>"]
        for title, items in self._sections().items():
            parts.append(f"<b>{title}</b><ul>{''.join(f'<li>{html.escape(i)}</li>' for i in items)}</ul>")
        return f"<div>{''.join(parts)}</div>"

    def to_dict(self) -> dict[str, Any]:
        """Plain values that strict JSON can hold: a number that is not finite becomes None."""
        values = {f.name: getattr(self, f.name) for f in fields(self)}
        return plain({**values, "vacuous": self.vacuous, "statement": self.statement})

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)


def plain(value: Any) -> Any:
    """`value` as nested dicts, lists and Python scalars, with None for NaN and infinity."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
