"""The estimates and their certificates across inverse temperatures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..checks.runs import MAX_HORIZON, without_its_faults
from ..core.given import TEMPERATURE, Choice
from ..core.protocols import Structure
from ..core.structure import BaseStructure
from ..data.record import Data, matched
from ..errors import require_choice, require_count, require_number
from ..inference.arguments import build_problem
from ..inference.cautions import warn_of
from ..inference.designs import repicked
from ..inference.fit import run_sampler
from ..inference.posterior import Posterior
from ..lti.arrays import as_array
from ..markup import rendered
from ..runtime.threads import float64, progress_bar
from .budget.change_of_measure import LEAD_IN, Budgets
from .budget.choices import draw_count
from .certificate import Certificate, announced
from .certify import ESTIMATES
from .scored_rows import ScoredRows
from .sequential.fitted import certify_fitted, clipped_loss

LABELS = {"map": "MAP", "mep": "MEP", "draw": "single draw", "posterior": "draws on average"}
MAX_TEMPERATURES = 100


class SweepRow(NamedTuple):
    """One estimate at one `inverse_temperature`, with its `certificate`.

    `held_out` is the mean squared error on the test record, unclipped and weighted like the certificate's.
    """

    inverse_temperature: float
    estimate: str
    certificate: Certificate
    held_out: float | None
    converged: bool


@dataclass(frozen=True, repr=False)
class Sweep:
    """The result of `temperature_sweep`.

    It has one of its `rows` for each inverse temperature and estimate. All their certificates hold at once.
    `best` is the posterior at which `estimate` has the lowest bound, and its later certificates pay for that choice.
    """

    best: Posterior
    posteriors: tuple[Posterior, ...]
    rows: tuple[SweepRow, ...]
    estimate: str

    def to_frame(self) -> Any:
        """A pandas table, with one line for each of the `rows`."""
        import pandas as pd

        table = [
            {
                "inverse_temperature": row.inverse_temperature,
                "estimate": row.estimate,
                "measured": row.certificate.empirical,
                **({} if row.held_out is None else {"held_out": row.held_out}),
                "kl": row.certificate.kl,
                "bound": row.certificate.bound,
                "informative": row.certificate.informative,
                "converged": row.converged,
            }
            for row in self.rows
        ]
        return pd.DataFrame(table)

    def _footer(self) -> str:
        first = self.rows[0].certificate
        claim = "hold together with probability" if first.guarantee else "are estimates, at a nominal"
        return (
            f"The bounds {claim} {100 * first.confidence:.10g}%. Their loss is clipped at {first.trivial:.4g}.\n"
            f"The lowest bound for the {LABELS[self.estimate]} is at {self.best.inverse_temperature:g}."
        )

    def __repr__(self) -> str:
        return f"{self.to_frame().to_string(index=False, float_format='{:.4g}'.format)}\n{self._footer()}"

    def _repr_html_(self) -> str:
        table = self.to_frame().to_html(index=False, float_format="{:.4g}".format, border=0)
        return rendered("paragraphs.html", table=table, paragraphs=[self._footer()])


@float64
def temperature_sweep(
    structure: BaseStructure | Structure,
    data: Data | Sequence[Data],
    temperatures: Sequence[float],
    *,
    test: Data | None = None,
    estimate: str = "posterior",
    confidence: float = 0.95,
    horizon: int = 1,
    lead_in: float = LEAD_IN,
    chains: int = 4,
    draws: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
    time_limit: float | None = None,
    **options: Any,
) -> Sweep:
    """Fit at several inverse temperatures, and certify the MAP, the MEP, one draw and the draws on average.

    Parameters
    ----------
    structure, data, chains, draws, seed, progress, time_limit, **options
        As in `fit`.
    temperatures
        The inverse temperatures. Choose them without looking at the scored rows.
    test
        A record that is only scored, and has no say in the choice.
    estimate
        The one whose lowest bound picks the best temperature.
    confidence, horizon, lead_in
        As in `certify`. All the bounds hold together at this confidence.

    Returns
    -------
    Sweep
        The table of bounds, and the chosen posterior as `best`.

    Notes
    -----
    Each bound pays for the number of rows in the table, and all share one clip. The KL is the certificate's, from its
    reference prior, and `evidence` gives that from the prior.
    """
    grid = np.unique(as_array("temperatures", temperatures))
    if not (0 < len(grid) <= MAX_TEMPERATURES and grid[0] > 0) or "inverse_temperature" in options:
        raise ValueError(
            f"`temperatures` must be a list of up to {MAX_TEMPERATURES} inverse temperatures above zero, such as "
            "[10, 100, 1000]. It takes the place of `inverse_temperature`."
        )
    require_choice("estimate", estimate, ESTIMATES)
    require_choice("progress", progress, (None, False, True))
    confidence, seed = require_number("confidence", confidence, 0, 1), require_count("seed", seed)
    horizon, lead_in = (
        require_count("horizon", horizon, 1, MAX_HORIZON),
        require_number("lead_in", lead_in, 0, 1),
    )
    choice, problems = Choice.among(TEMPERATURE, len(grid)), []
    for index, value in enumerate(grid.tolist()):
        problem = build_problem(structure, data, inverse_temperature=value, **options)
        problems.append(repicked(problem, choice.pick(index)))
    test = None if test is None else matched(test, problems[0].records[0]._channels)

    posteriors, rows, loss = [], [], None
    for problem in progress_bar(
        progress, problems[::-1], desc="temperatures"
    ):  # the first sets the loss for all
        sample = run_sampler(problem, chains, draws, seed, False, time_limit)
        budgets = Budgets(sample, lead_in, seed)
        scored = ScoredRows.of(problem, budgets.reference.lead_in.rows, horizon)
        loss = loss or clipped_loss(budgets, scored, "map")
        posteriors.append(Posterior(sample))
        for name in reversed(LABELS):
            owed = {"the choice of estimate": math.log(len(LABELS))}
            certificate = certify_fitted(budgets, name, confidence, horizon, loss, owed)
            held_out = None if test is None else _held_out(budgets, name, test, horizon, loss.weights)
            value = float(problem.observation.inverse_temperature)
            rows.append(SweepRow(value, name, certificate, held_out, sample.diagnostics.converged))

    lowest = min((row for row in rows if row.estimate == estimate), key=lambda row: row.certificate.bound)
    best = next(post for post in posteriors if post.inverse_temperature == lowest.inverse_temperature)
    warn_of(best, stacklevel=4)
    announced(lowest.certificate)
    return Sweep(best, tuple(posteriors[::-1]), tuple(rows[::-1]), estimate)


def _held_out(budgets: Budgets, estimate: str, test: Data, horizon: int, weights: np.ndarray) -> float:
    sample = budgets.sample
    drawn = sample.draws.spread_out(min(draw_count(len(test), test.ny), 50))
    models = sample.problem.models(drawn if estimate == "posterior" else sample.point(estimate, budgets.seed))
    test = without_its_faults(Posterior(sample), test)[0]
    start_up = sample.model("map").start_up(test)
    rows = ScoredRows.after((test,), start_up, 0, horizon)
    rows.require_enough()
    with np.errstate(over="ignore", invalid="ignore"):
        error = np.mean(
            [((rows.errors_of(model, start_up) * weights) ** 2).sum(axis=1).mean() for model in models]
        )
    return math.inf if math.isnan(error) else float(error)
