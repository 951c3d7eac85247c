"""The budget K of the change-of-measure lemma (docs/theory/change-of-measure.md).

Let draws theta_i have the law rho, and let the reference prior pi depend on the lead-in alone. If
E[exp f(theta) | lead-in] <= 1 for every theta, then with probability at least 1 - delta

    mean_i f(theta_i) <= K = mean_i ln(rho / pi)(theta_i) + ln(1 / delta) + the prices of choices.

This is the only place where the scored rows meet the prior, and it passes on nothing that is not paid for.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from ...core.draws import Draws
from ...core.given import SELECTION
from ...core.offers import Placed
from ...core.problem import Problem
from ...data.scaling import Scaling
from ...errors import NotApplicableError, require_number
from ...inference.designs import Layout
from ...inference.sample import Sample
from ...runtime.threads import float64, own_stream
from .choices import paid_rescaling
from .draws import ESTIMATE_NAMES, CertifiedDraws, certified_draws
from .reference import Reference, lead_in_problem, learn_reference
from .transfer import Transferred, transfer

LEAD_IN = 0.2
LEAST_KL = -20.0  # the lemma with f = 0 gives a lower value a chance of 2e-9, so that is a numerical failure
# Learning a reference is most of a certificate's work, so a posterior's later certificates use the same one.
_REFERENCES: WeakKeyDictionary[Sample, dict[tuple[float, int], tuple[Reference, float]]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Budget:
    """`drawn` has the law rho, in the fit's scaling; `moved` are the same draws in the lead-in's."""

    sample: Sample
    reference: Reference
    drawn: CertifiedDraws
    moved: Transferred
    kl: float
    prices: dict[str, float]

    @property
    def draws(self) -> Draws:
        return self.drawn.draws

    @property
    def checked(self) -> tuple[str, ...]:
        rows = f"The reference prior and every constant come from the first {self.first} rows"
        return f"{rows}, which are not scored. Each later choice is paid for.", *self.drawn.checked

    @property
    def assumed(self) -> tuple[str, ...]:
        chosen = "The list of candidate structures" if SELECTION in self.prices else "The model structure"
        fixed = f"{chosen} and the fit's options were chosen without looking at the scored rows."
        return fixed, *self.drawn.assumed

    @property
    def first(self) -> int:
        """The number of lead-in rows, which is the index of the first scored row."""
        return self.reference.lead_in.rows

    @property
    def rows(self) -> int:
        return self.sample.problem.rows - self.first

    @property
    def typical_nats(self) -> float:
        """A guess of K that no row went into, on which to centre a grid."""
        lead = self.reference.lead_in
        return (6 + min(lead.design.count + lead.coordinates.size, 40)) / (2 if self.drawn.wide else 1)

    @property
    def covariances(self) -> np.ndarray | None:
        """The noise with which each draw filters: what its parameters mean in the lead-in's scaling.

        The fit's own has a floor that follows the whole record's scale.
        """
        lead, problem = self.reference.lead_in, self.sample.problem
        if not problem.infer_noise:
            return None
        ratio = lead.output_scale / problem.output_scale
        return ratio[:, None] * lead.observation.spread(self.moved.params, None, None) * ratio

    def errors(self, draws: Draws) -> Iterator[np.ndarray]:
        """One-step errors (draws, rows, ny) on the scored rows, in the user's units, a stretch at a time."""
        problem = self.sample.problem
        return (block * problem.output_scale for block in problem.residuals(draws, self.first))

    def nats(self, failure: float) -> float:
        """K itself."""
        return self.kl + sum(self.prices.values()) - math.log(failure)

    def loss_of_the_mean(self, weights: np.ndarray) -> float:
        """What predicting a constant achieves. It is something to compare a bound with, and enters none."""
        y = np.concatenate([record.y[:: 1 + len(record) // 10**6] for record in self.sample.problem.records])
        return float((y * weights).var(axis=0).sum())

    def subject(self, estimate: str) -> str:
        return ESTIMATE_NAMES.get(estimate, self.drawn.name)


@dataclass(frozen=True)
class Budgets:
    """Of the draws on `average`, and of the `single` one that `posterior.draw(seed)` gives. Each is found once."""

    sample: Sample
    lead_in: float
    seed: int

    @cached_property
    def average(self) -> Budget:
        return self.of(certified_draws(self.sample, own_stream(self.seed, "covered draws")))

    @cached_property
    def single(self) -> Budget:
        return self.of(certified_draws(self.sample, own_stream(self.seed, "covered draws"), self.seed))

    @property
    def reference(self) -> Reference:
        return self._reference[0]

    def error_size(self, base: float) -> tuple[np.ndarray, float]:
        """The lead-in's error size, brought within a factor `base` of the fit's, and the price of that."""
        problem, covariance = self.sample.problem, self.sample.estimates.noise_cov[0]
        fitted = np.sqrt(np.abs(np.diag(covariance))) * problem.output_scale
        return paid_rescaling(self.reference.error_size, fitted, base)

    @cached_property
    def _reference(self) -> tuple[Reference, float]:
        known, key = (
            _REFERENCES.setdefault(self.sample, {}),
            (require_number("lead_in", self.lead_in, 0, 1), self.seed),
        )
        if key not in known:
            lead, price = lead_in_of(self.sample.problem, self.lead_in)
            _require_within_support(lead, self.sample.draws)
            known[key] = learn_reference(lead, own_stream(self.seed, "reference")), price
        return known[key]

    @np.errstate(all="ignore")
    def log_reference(self, draws: Draws) -> tuple[Transferred, np.ndarray]:
        """The draws in the lead-in's scaling, and ln of the reference's density as one on the fit's coordinates."""
        moved = transfer(self.sample.problem, self.reference.lead_in, draws)
        return moved, moved.log_jacobian + self.reference.log_density(*moved[:2])

    def of(self, drawn: CertifiedDraws) -> Budget:
        sample, (reference, scaling_price) = self.sample, self._reference
        moved, log_reference = self.log_reference(drawn.draws)
        with np.errstate(invalid="ignore"):
            kl = float(np.mean(drawn.log_rho - log_reference))
        prices = {**sample.problem.prices, **drawn.prices, "the channels' scaling": scaling_price}
        paid = {name: price for name, price in prices.items() if price}
        return Budget(sample, reference, drawn, moved, kl if LEAST_KL < kl < math.inf else math.inf, paid)


@float64
def lead_in_of(problem: Problem, fraction: float) -> tuple[Problem, float]:
    """The problem on the first rows, in their own scaling times powers of 4, and the price of those powers."""
    structure = problem.design.structure
    rows = int(require_number("lead_in", fraction, 0, 1) * problem.rows)
    seen = structure.seen_share if isinstance(structure, Placed) else 0.0
    if seen > fraction:
        remedy = f"Fit bs.KernelRegression(..., lead_in={fraction})"
        raise NotApplicableError(
            f"The features of {structure} were placed and scaled using rows that would be scored. "
            + (f"{remedy} and certify that." if seen == 1 else f"Use bs.certify(..., lead_in={seen}).")
        )
    if rows < 4:
        raise NotApplicableError(f"A lead-in of {rows} rows is too short. Give more, or raise `lead_in`.")
    records, scaling, price = problem.first_rows(rows), problem.scaling, 0.0
    if not (structure.physical or seen):  # otherwise no scored row shaped its scaling
        own = Scaling.of([record for record in records if len(record)], problem.design.centered)
        guess = np.where(own.scale > 1e-12 * np.abs(own.center), own.scale, 1.0)  # a constant has no scale
        scale, price = paid_rescaling(guess, problem.scaling.scale, 4.0)
        scaling = Scaling(own.center, scale)
    layout, whole = Layout.of(problem.records), (problem.rows, problem.loss_rows)
    return lead_in_problem(problem.given, problem.picks, layout, records, scaling, whole), price


@float64
def _require_within_support(lead: Problem, draws: Draws) -> None:
    """Where the structure's own prior has no density, neither has the reference, and the KL is infinite."""
    for name, prior in lead.design.prior.sites.items():
        if lead.design.structure.physical and not np.all(prior.support(draws.params[name])):
            raise NotApplicableError(
                f"Some draws of {name!r} lie outside the structure's own prior, where only `priors=` allows them. A "
                "certificate never relies on `priors=`, which may have been chosen with the record in view. Give the "
                "structure itself a prior that is wide enough, and choose it before you see the record."
            )
