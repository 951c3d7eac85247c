"""The one result type of every certificate."""

import html
import json
import math
import textwrap
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from ..errors import SysIdWarning, set_fields

RIVALS = {"mean": "predicting the mean", "persistence": "repeating the last sample", "zero": "the zero model"}


@dataclass(frozen=True, kw_only=True, repr=False)
class Certificate:
    """With probability at least `confidence`, `quantity` is at most `bound`.

    `terms` add up to `bound`. `prices` are the nats paid for choices made on the scored rows; they are not
    part of `kl`. `trivial` is what can be said without the certificate, and `trivial_reason` says why: a
    bound that is no smaller is vacuous. `baselines` are measured on the same rows, under the same loss: that of
    predicting the "mean" and of "persistence", and the model's own "unclipped". A bound on a distance has the
    "zero" model's distance from the estimate instead. `guarantee` is False, which makes the result an estimate,
    when a constant was estimated from data or there are `warnings` that the record speaks against an assumption.
    `weights` multiply the outputs' errors inside the loss.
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
    baselines: Mapping[str, float] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    _above: float = 0.0  # what a bound on a gap is added to, before it is compared with the baselines

    def __post_init__(self) -> None:
        # Every bounded quantity is non-negative, so NaN or a negative bound is a failure: claim nothing.
        set_fields(self, bound=float(self.bound) if self.bound >= 0 else math.inf)
        set_fields(self, guarantee=self.guarantee and not self.warnings)

    @property
    def vacuous(self) -> bool:
        return not self.bound < self.trivial

    @property
    def informative(self) -> bool:
        """Whether the bound is not vacuous, and shows that the model beats each baseline that needs no model."""
        return not self.vacuous and not self._unbeaten

    @property
    def _unbeaten(self) -> list[str]:
        rivals = [name for name in RIVALS if name in self.baselines]
        return [name for name in rivals if not self._above + self.bound < self.baselines[name]]

    @property
    def statement(self) -> str:
        """The claim, and what it is worth."""
        level = f"{100 * self.confidence:.10g}%"
        if self.guarantee:
            claim = f"With probability at least {level}, {self.quantity} is at most {self.bound:.4g}."
        else:
            refuted = "The record speaks against an assumption, so this is"
            lead = refuted if self.warnings else "This is an estimate,"
            claim = f"{lead} not a guarantee: at a nominal {level}, the bound on {self.quantity} is {self.bound:.4g}."
        return f"{claim} {self._worth}"

    @property
    def _worth(self) -> str:
        def listed(names: list[str], joint: str) -> str:
            return f" {joint} ".join(f"{RIVALS[name]} ({self.baselines[name]:.4g})" for name in names)

        trivial = f"{self.trivial:.4g}, {self.trivial_reason}"
        rivals = [n for n in RIVALS if n in self.baselines]
        if self.vacuous:
            return f"The bound is VACUOUS: it is no better than {trivial}."
        if self._unbeaten:
            unbeaten = listed(self._unbeaten, "or")
            return f"The bound is NOT INFORMATIVE: it does not show that the model beats {unbeaten}."
        if not rivals:
            return f"That is better than {trivial}."
        lead = "Added to the measured loss, that" if self._above else "That"
        return f"{lead} beats {listed(rivals, 'and')}."

    def _sections(self) -> dict[str, list[str]]:
        evidence = [f"rows scored: {self.rows}", f"KL: {self.kl:.4g} nats"]
        evidence += [f"paid for {name}: {price:.3g} nats" for name, price in self.prices.items()]
        if len(self.weights) > 1:
            evidence.append("weights of the outputs' errors: " + ", ".join(f"{w:.4g}" for w in self.weights))
        titles = {**RIVALS, "unclipped": "the model, with no clip"}
        sections = {
            "WARNING": list(self.warnings),
            "Measured on the same rows": [
                f"{titles[name]}: {value:.4g}" for name, value in self.baselines.items()
            ],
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
            f"empirical={self.empirical:.4g}, kl={self.kl:.4g}, vacuous={self.vacuous}, "
            f"informative={self.informative})"
        )

    def _repr_html_(self) -> str:
        parts = [f"<h4>{html.escape(self._title)}</h4><p>{html.escape(self.statement)}</p>"]
        for title, items in self._sections().items():
            parts.append(f"<b>{title}</b><ul>{''.join(f'<li>{html.escape(i)}</li>' for i in items)}</ul>")
        return f"<div>{''.join(parts)}</div>"

    def to_dict(self) -> dict[str, Any]:
        """Plain values that strict JSON can hold: a number that is not finite becomes None."""
        values = {f.name: getattr(self, f.name) for f in fields(self) if not f.name.startswith("_")}
        verdicts = {name: getattr(self, name) for name in ("vacuous", "informative", "statement")}
        return plain(values | verdicts)

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)


def announced(certificate: Certificate) -> Certificate:
    """Raise its warnings, on behalf of a public function that is wrapped in `float64`."""
    for message in certificate.warnings:
        warnings.warn(message, SysIdWarning, stacklevel=4)
    return certificate


def plain(value: Any) -> Any:
    """`value` as nested dicts, lists and Python scalars, with None for NaN and infinity."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
