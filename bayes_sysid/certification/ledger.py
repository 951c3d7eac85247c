"""The budget K of the change-of-measure lemma (docs/theory/change-of-measure.md).

Let draws theta_i have the law rho, and let the reference prior pi depend on the lead-in alone. If
E[exp f(theta) | lead-in] <= 1 for every theta, then with probability at least 1 - delta

    mean_i f(theta_i) <= K = mean_i ln(rho / pi)(theta_i) + ln(1 / delta) + the prices of choices.

This is the only place where the scored rows meet the prior, and it passes on nothing that is not paid for.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ..data.scaling import Scaling
from ..errors import NotApplicableError, require_number
from ..inference.draws import Draws
from ..inference.posterior import Posterior
from ..inference.problem import Problem
from ..inference.runtime import own_stream
from ..risk.residuals import residuals
from ..structures.kernel_regression import KernelRegression
from .choices import paid_rescaling
from .covered import Covered, chosen_beforehand, covered_draws
from .reference import Reference, learn_reference
from .transfer import Transferred, transfer

LEAD_IN = 0.2
LEAST_KL = -20.0  # the lemma with f = 0 gives a lower value a chance of 2e-9, so that is a numerical failure


@dataclass(frozen=True, eq=False)
class Ledger:
    """`draws` have the law rho, in the fit's scaling; `moved` are the same draws in the lead-in's."""

    posterior: Posterior
    reference: Reference
    draws: Draws
    moved: Transferred
    kl: float
    prices: dict[str, float]
    own_draws: bool  # whether rho is the posterior itself, and not a density fitted to it
    checked: tuple[str, ...]
    assumed: tuple[str, ...]

    @property
    def first(self) -> int:
        """The number of lead-in rows, which is the index of the first scored row."""
        return self.reference.lead_in.rows

    @property
    def rows(self) -> int:
        return self.posterior._problem.rows - self.first

    def errors(self, draws: Draws) -> Iterator[np.ndarray]:
        """One-step errors (draws, rows, ny) on the scored rows, in the user's units, a stretch at a time."""
        problem = self.posterior._problem
        template = problem.unpack(draws.x).template
        for block in residuals(problem.design, problem.signals, template, draws.coefficients, self.first):
            yield block * problem.output_scale

    def error_size(self, base: float) -> tuple[np.ndarray, float]:
        """The lead-in's error size, brought within a factor `base` of the fit's, and the price of that."""
        problem, covariance = self.posterior._problem, self.posterior._estimates.noise_cov[0]
        return paid_rescaling(
            self.reference.error_size, np.sqrt(np.abs(np.diag(covariance))) * problem.output_scale, base
        )

    def loss_of_the_mean(self, weights: np.ndarray) -> float:
        """What predicting a constant achieves. It is something to compare a bound with, and enters none."""
        y = np.concatenate([record.y[:: 1 + len(record) // 10**6] for record in self.posterior.records])
        return float((y * weights).var(axis=0).sum())

    def subject(self, estimate: str) -> str:
        if estimate != "posterior":
            return {"map": "the MAP model", "mep": "the MEP model", "draw": "the single draw"}[estimate]
        origin = "posterior draws" if self.own_draws else "draws from a density fitted to the posterior"
        return f"{len(self.draws.x)} {origin}, on average"


def open_ledger(posterior: Posterior, *, lead_in: float, seed: int, single: bool = False) -> Ledger:
    """`single` takes for the draws the one that `posterior.draw(seed)` gives."""
    return ledgers(posterior, lead_in, seed)(single=single)


def ledgers(posterior: Posterior, lead_in: float, seed: int) -> Callable[..., Ledger]:
    """`open_ledger` as a function of `single`. Certificates that share it share all of its work."""

    @cache
    def from_lead_in() -> tuple[Reference, float]:
        lead, price = lead_in_of(posterior._problem, lead_in)
        return learn_reference(lead, own_stream(seed, "reference")), price

    @cache
    def ledger(*, single: bool) -> Ledger:
        reference, scaling_price = from_lead_in()
        covered = covered_draws(posterior, own_stream(seed, "covered draws"), seed if single else None)
        return _account(posterior, reference, covered, scaling_price)

    return ledger


def _account(posterior: Posterior, reference: Reference, covered: Covered, scaling_price: float) -> Ledger:
    with np.errstate(all="ignore"):
        moved = transfer(posterior._problem, reference.lead_in, covered.draws)
        ratios = covered.log_rho - moved.log_jacobian - reference.log_density(moved.x, moved.coefficients)
    kl, prices = float(np.mean(ratios)), {**covered.prices, "the channels' scaling": scaling_price}
    return Ledger(
        posterior,
        reference,
        covered.draws,
        moved,
        kl if LEAST_KL < kl < math.inf else math.inf,
        {name: price for name, price in prices.items() if price},
        covered.own,
        checked=(
            f"The reference prior and every constant come from the first {reference.lead_in.rows} rows, which "
            "are not scored. Each later choice is paid for.",
            *covered.checked,
        ),
        assumed=(
            f"{chosen_beforehand(posterior)} and the fit's options were chosen without looking at the scored rows.",
            *covered.assumed,
        ),
    )


def lead_in_of(problem: Problem, fraction: float) -> tuple[Problem, float]:
    """The problem on the first rows, in their own scaling times powers of 4, and the price of those powers."""
    structure = problem.design.structure
    rows = int(require_number("lead_in", fraction, 0, 1) * problem.rows)
    if isinstance(structure, KernelRegression) and (seen := structure.lead_in or 1.0) > fraction:
        remedy = f"Fit bs.KernelRegression(..., lead_in={fraction})"
        raise NotApplicableError(
            f"The features of {structure} were placed and scaled using rows that would be scored. "
            + (f"{remedy} and certify that." if seen == 1 else f"Use bs.certify(..., lead_in={seen}).")
        )
    if rows < 4:
        raise NotApplicableError(
            f"A lead-in of {rows} rows is too short. Use a longer record or raise `lead_in`."
        )
    lead = problem.head(rows)
    if structure.physical or isinstance(structure, KernelRegression):  # no scored row shaped its scaling
        return lead, 0.0
    own = Scaling.of([record for record in lead.records if len(record)], problem.design.centered)
    guess = np.where(
        own.scale > 1e-12 * np.abs(own.center), own.scale, 1.0
    )  # a constant has no scale of its own
    scale, price = paid_rescaling(guess, problem.scaling.scale, 4.0)
    return replace(lead, scaling=Scaling(own.center, scale)), price
