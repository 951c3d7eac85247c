"""The draws that a certificate speaks of, with the density rho that they are known to follow."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..inference.draws import Draws, complete, points
from ..inference.evidence import log_density, normalizer
from ..inference.parameters import log_normal
from ..inference.posterior import SELECTION, Posterior
from .choices import draw_count, draw_prices


class Covered(NamedTuple):
    """`own` says that rho is the posterior itself, and not a density fitted to it."""

    draws: Draws
    log_rho: np.ndarray
    own: bool
    prices: dict[str, float]
    checked: tuple[str, ...]
    assumed: tuple[str, ...]


def covered_draws(posterior: Posterior, rng: np.random.Generator, single_seed: int | None = None) -> Covered:
    """Given `single_seed`, converged chains supply only the draw that `posterior.draw` picks with it."""
    problem, target = posterior._problem, posterior._target
    count, prices = draw_count(problem.rows, problem.design.dims.ny), owed(posterior)
    if posterior.diagnostics.converged:
        spread = posterior._draws.flat().spread_out(count)
        draws = spread if single_seed is None else posterior._point("draw", single_seed)
        z = normalizer(posterior, rng)
        kind = (
            "exact"
            if z.method == "exact"
            else f"an unbiased estimate ({z.method} sampling), which is covered"
        )
        checked = "The chains pass their diagnostics.", f"The posterior's normaliser is {kind}."
        assumed = "The chains have converged, so that the draws follow the posterior."
        return Covered(draws, log_density(target, draws)[0] - z.value, True, prices, checked, (assumed,))

    # Parameters come from the sampler's mixture, with light tails, and coefficients from their exact conditional.
    density = posterior._mixture._replace(df=np.asarray(200.0))
    x, noise = density.sample(rng, count), rng.standard_normal((count, problem.design.count))
    point = points(target, x, noise=noise)
    log_rho = density.log_density(x) + point.log_det + (log_normal(noise) if target.conjugate else 0.0)
    note = (
        "The chains have not converged, so fresh draws from a density fitted to them stand in. The certificate "
        "needs no convergence."
    )
    return Covered(complete(problem, target, x, point.drawn), log_rho, False, prices, (note,), ())


def owed(posterior: Posterior) -> dict[str, float]:
    """The prices of the fit's choices, and of the choice between its draws and fresh ones."""
    return {**posterior._prices, **draw_prices(posterior.diagnostics.converged)}


def chosen_beforehand(posterior: Posterior) -> str:
    """What the user must have fixed, of the structure, for the prices to cover the rest."""
    return "The list of candidate structures" if SELECTION in posterior._prices else "The model structure"
