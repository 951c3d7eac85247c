"""The draws that a certificate speaks of, with the density rho that they are known to follow."""

from typing import NamedTuple

import numpy as np

from ...inference.sample import Sample
from ...model.draws import Draws
from .choices import draw_count, draw_prices

ESTIMATE_NAMES = {"map": "the MAP model", "mep": "the MEP model", "draw": "the single draw"}


class CertifiedDraws(NamedTuple):
    """`own` says that rho is the posterior itself, and not a density fitted to it."""

    draws: Draws
    log_rho: np.ndarray
    own: bool
    prices: dict[str, float]
    checked: tuple[str, ...]
    assumed: tuple[str, ...]

    @property
    def name(self) -> str:
        origin = "posterior draws" if self.own else "draws from a density fitted to the posterior"
        return f"{len(self.draws)} {origin}, on average"


def certified_draws(
    sample: Sample, rng: np.random.Generator, single_seed: int | None = None
) -> CertifiedDraws:
    """Given `single_seed`, converged chains supply only the draw that `Posterior.draw` picks with it."""
    count, prices = draw_count(sample.problem.rows, sample.problem.design.dims.ny), fit_prices(sample)
    if not sample.diagnostics.converged:
        note = (
            "The chains have not converged, so fresh draws from a density fitted to them stand in. The "
            "certificate needs no convergence."
        )
        return CertifiedDraws(*sample.stand_ins(rng, count), False, prices, (note,), ())
    draws = sample.draws.spread_out(count) if single_seed is None else sample.point("draw", single_seed)
    z = sample.normalizer(rng)
    kind = "exact" if z.method == "exact" else f"an unbiased estimate ({z.method} sampling), which is covered"
    checked = "The chains pass their diagnostics.", f"The posterior's normaliser is {kind}."
    assumed = "The chains have converged, so that the draws follow the posterior."
    return CertifiedDraws(draws, sample.log_densities(draws)[0] - z.value, True, prices, checked, (assumed,))


def fit_prices(sample: Sample) -> dict[str, float]:
    """The prices of the fit's choices, and of the choice between its draws and fresh ones."""
    return {**sample.prices, **draw_prices(sample.diagnostics.converged)}
