"""The draws that a certificate speaks of, with the density rho that they are known to follow."""

from typing import NamedTuple

import numpy as np

from ...core.draws import Draws
from ...inference.sample import Sample
from .choices import draw_count, draw_prices

ESTIMATE_NAMES = {
    "map": "the MAP model",
    "mep": "the MEP model",
    "draw": "the single draw",
    "model": "the given model",
}


class CertifiedDraws(NamedTuple):
    """`origin` says whether rho is the posterior itself, or a density fitted to draws. `prices` are those of rho."""

    draws: Draws
    log_rho: np.ndarray
    origin: str
    prices: dict[str, float]
    checked: tuple[str, ...]
    assumed: tuple[str, ...]
    wide: bool = False  # whether rho is about as wide as the reference, which halves its KL

    @property
    def name(self) -> str:
        return f"{len(self.draws)} {self.origin}, on average"


def certified_draws(
    sample: Sample, rng: np.random.Generator, single_seed: int | None = None
) -> CertifiedDraws:
    """Given `single_seed`, converged chains supply only the draw that `Posterior.draw` picks with it."""
    count, prices = draw_count(sample.problem.rows, sample.problem.design.dims.ny), sampling_prices(sample)
    whose = " of the pool's leading member alone" if sample.is_pooled else ""
    if not sample.follows_posterior:
        why = "The chains have not converged"
        if sample.imported:
            why = "The samples came from your own inference"
        elif sample.diagnostics.is_approximate:
            why = "The draws are approximate"
        elif sample.diagnostics.converged:
            why = "The chains visit only some of the modes"
        note = f"{why}, so fresh draws from a density fitted to them stand in. The certificate needs no convergence."
        origin = (
            f"draws from a density fitted to {'your samples' if sample.imported else 'the posterior'}{whose}"
        )
        return CertifiedDraws(*sample.stand_ins(rng, count), origin, prices, (note,), ())
    draws = sample.draws.spread_out(count) if single_seed is None else sample.point("draw", single_seed)
    z = sample.normalizer(rng)
    kind = "exact" if z.method == "exact" else f"an unbiased estimate ({z.method} sampling), which is covered"
    checked = "The chains pass their diagnostics.", f"The posterior's normaliser is {kind}."
    assumed = "The chains have converged, so that the draws follow the posterior."
    log_rho = sample.log_densities(draws)[0] - z.value
    return CertifiedDraws(draws, log_rho, f"posterior draws{whose}", prices, checked, (assumed,))


def sampling_prices(sample: Sample) -> dict[str, float]:
    """The prices of the sampler's choices, and of that between its draws and fresh ones, if there was one."""
    return {**sample.prices, **({} if sample.imported else draw_prices(sample.follows_posterior))}
