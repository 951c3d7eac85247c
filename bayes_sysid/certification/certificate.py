"""The one result type of every certificate."""

import json
import math
import textwrap
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from ..errors import SysIdWarning, set_fields
from ..markup import rendered
from .scored_rows import ScoredRows

WIDTH = 100
RIVALS = {"mean": "predicting the mean", "persistence": "repeating the last sample", "zero": "the zero model"}


@dataclass(frozen=True, kw_only=True, repr=False)
class Certificate:
    """With probability at least `confidence`, `quantity` is at most `bound`.

    Printing it shows the claim, and `breakdown` all the rest.

    Attributes
    ----------
    method, estimate, quantity
        Which theory gave the bound, which model it is about, and in words what is bounded.
    confidence
        The probability of the whole statement.
    bound
        The guarantee. For one output's squared error it is in that output's units squared.
    empirical
        The same quantity, as measured on the scored rows.
    rmse, fit_percent
        A bound on a squared error, as each output's root mean squared error in its own units, and as a fit: 100 is
        perfect, and 0 is as good as a constant. If the bound is on clipped errors, then so are both of these, and the
        constant's errors are clipped too. Such a fit cannot be compared with those of `compare`.
    baselines
        Losses on the same rows: of predicting the "mean", of "persistence", and the model's own "unclipped". A bound
        on a distance has the "zero" model's distance from the estimate instead.
    trivial, trivial_reason
        What can be said without the certificate, and why. A bound that is no smaller is vacuous.
    guarantee, warnings
        `guarantee` is False when a constant was estimated from data, or there are `warnings` that the record speaks
        against an assumption. The result is then an estimate.
    terms
        The parts that add up to `bound`, by name.
    kl, prices
        In nats: what the fit learned from the scored rows, and apart from that the choices made on them.
    checked, assumed, scope
        In words: what the package verified, what you vouch for, and what is not covered.
    rows, horizon
        The number of scored rows, and how many rows ahead they are predicted.
    weights
        (ny,). They multiply the outputs' errors inside the loss.
    notes, details
        Remarks in words, and the method's own constants by name.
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
    scope: str = ""
    horizon: int = 1
    rmse: tuple[float, ...] = ()
    fit_percent: float | None = None
    _outputs: tuple[tuple[str, str], ...] = ()  # the name and the unit of each `rmse`
    _above: float = 0.0  # what a bound on a gap is added to, before it is compared with the baselines

    def __post_init__(self) -> None:
        # Every bounded quantity is non-negative, so NaN or a negative bound is a failure: claim nothing.
        set_fields(self, bound=float(self.bound) if self.bound >= 0 else math.inf)
        set_fields(self, guarantee=self.guarantee and not self.warnings)

    @property
    def vacuous(self) -> bool:
        """Whether the bound is no better than `trivial`, and so says nothing."""
        return not self.bound < self.trivial

    @property
    def informative(self) -> bool:
        """Whether the bound is not vacuous, and shows that the model beats each baseline that needs no model."""
        return not self.vacuous and not self._unbeaten

    @property
    def _rivals(self) -> dict[str, str]:
        older = {"persistence": f"repeating the sample from {self.horizon} rows before"}
        return RIVALS if self.horizon == 1 else RIVALS | older

    @property
    def _unbeaten(self) -> list[str]:
        rivals = [name for name in RIVALS if name in self.baselines]
        return [name for name in rivals if not self._above + self.bound < self.baselines[name]]

    @property
    def statement(self) -> str:
        """The claim, and what it is worth."""
        level = f"{100 * self.confidence:.10g}%"
        if self.guarantee:
            lead = "With certainty" if self.confidence == 1 else f"With probability at least {level}"
            claim = f"{lead}, {self.quantity} is at most {self.bound:.4g}."
        else:
            refuted = "The record speaks against an assumption, so this is"
            lead = refuted if self.warnings else "This is an estimate,"
            claim = f"{lead} not a guarantee: at a nominal {level}, the bound on {self.quantity} is {self.bound:.4g}."
        return f"{claim} {self._worth}"

    @property
    def _worth(self) -> str:
        def listed(names: list[str], joint: str) -> str:
            return f" {joint} ".join(f"{self._rivals[name]} ({self.baselines[name]:.4g})" for name in names)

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

    @property
    def _in_plain_units(self) -> str:
        if self.vacuous or not self.rmse:
            return ""
        sizes = [
            f"{value:.3g} {unit}".rstrip() for value, (_, unit) in zip(self.rmse, self._outputs, strict=True)
        ]
        if len(sizes) > 1:
            sizes = [f"{size} in {name}" for size, (name, _) in zip(sizes, self._outputs, strict=True)]
        clipped = "clipped " if "clip" in self.details else ""
        sentence = f"The bound is a {clipped}root mean squared error of {' and '.join(sizes)}"
        if self.fit_percent is None:
            return f"{sentence}."
        zero = ", where 0% is a constant under the same clip" if clipped else ""
        return f"{sentence}, or a {clipped}fit of {self.fit_percent:.1f}%{zero}."

    def _headlines(self) -> list[str]:
        measured = f"The measured loss is {self.empirical:.4g}." if self.rmse else ""
        lines = [self.statement, f"{self._in_plain_units} {measured}".strip()]
        lines += [f"WARNING: {text}" for text in self.warnings]
        if self.assumed:
            lines.append(f"Assumed: {' '.join(self.assumed)}")
        return [line for line in (*lines, self.scope or " ".join(self.notes[-1:])) if line]

    def _sections(self) -> dict[str, list[str]]:
        evidence = [f"rows scored: {self.rows}"]
        if self.kl:  # a bound with no prior has none
            evidence.append(f"KL: {self.kl:.4g} nats")
        evidence += [f"paid for {name}: {price:.3g} nats" for name, price in self.prices.items()]
        if len(self.weights) > 1:
            evidence.append("weights of the outputs' errors: " + ", ".join(f"{w:.4g}" for w in self.weights))
        titles = {**self._rivals, "unclipped": "the model, with no clip"}
        sections = {
            "Measured on the same rows": [
                f"{titles[name]}: {value:.4g}" for name, value in self.baselines.items()
            ],
            "The bound is the sum of": [f"{name}: {value:.4g}" for name, value in self.terms.items()],
            "It rests on": evidence,
            "Checked": list(self.checked),
            "Notes": list(self.notes if self.scope else self.notes[:-1]),
        }
        return {title: lines for title, lines in sections.items() if lines}

    @property
    def _title(self) -> str:
        return f"{self.method.capitalize()} certificate ({self.estimate})"

    def __str__(self) -> str:
        more = f"{self._title}. For its terms and prices, print its `breakdown()`."
        return "\n".join(
            textwrap.fill(line, WIDTH, subsequent_indent="  ") for line in (*self._headlines(), more)
        )

    def breakdown(self) -> str:
        """The whole certificate as text: the claim, its terms, its prices and what was checked."""
        lines = [
            self._title,
            *(textwrap.fill(line, WIDTH, subsequent_indent="  ") for line in self._headlines()),
        ]
        for title, items in self._sections().items():
            lines.append(f"{title}:")
            lines += [
                textwrap.fill(item, WIDTH, initial_indent="  - ", subsequent_indent="    ") for item in items
            ]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return (
            f"Certificate({self.method}, {self.estimate}, bound={self.bound:.4g}, "
            f"empirical={self.empirical:.4g}, kl={self.kl:.4g}, vacuous={self.vacuous}, "
            f"informative={self.informative})"
        )

    def _repr_html_(self) -> str:
        return rendered(
            "certificate.html", title=self._title, claims=self._headlines(), sections=self._sections()
        )

    def to_dict(self) -> dict[str, Any]:
        """Plain values that strict JSON can hold: a number that is not finite becomes None."""
        values = {f.name: getattr(self, f.name) for f in fields(self) if not f.name.startswith("_")}
        verdicts = {name: getattr(self, name) for name in ("vacuous", "informative", "statement")}
        return plain(values | verdicts)

    def to_json(self) -> str:
        """`to_dict` as JSON text."""
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)


def in_plain_units(bound: float, constant: float, weights: np.ndarray, rows: ScoredRows) -> dict[str, Any]:
    """The fields that restate a bound on the weighted squared errors. Each output alone may use all of it.

    `constant` is what a constant prediction scores under the very loss that is bounded.
    """
    record, root = rows.records[0], math.sqrt(bound) if bound >= 0 else math.inf
    return {
        "rmse": tuple(map(float, root / weights * np.sqrt(len(rows) / np.maximum(rows.counts, 1e-300)))),
        "fit_percent": 100 * (1 - root / math.sqrt(constant)) if constant > 0 else None,
        "_outputs": tuple(zip(record.output_names, record.output_units, strict=True)),
    }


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
