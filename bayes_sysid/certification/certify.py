"""The way in to every bound on the prediction error."""

from __future__ import annotations

from collections.abc import Callable

from ..errors import require_choice, require_count, require_number
from ..inference.posterior import Posterior, require_posterior
from ..inference.runtime import float64
from ..lti.generator import Generator
from ..lti.model import Model
from .certificate import Certificate, announced
from .ledger import LEAD_IN, Ledger, ledgers
from .paper.constants import DataBounds
from .sequential import sequential_certificate
from .spectral import Source, check_source, spectral_certificate

METHODS = ("sequential", "spectral", "mixing")
ESTIMATES = ("posterior", "map", "mep", "draw")


@float64
def certify(
    posterior: Posterior,
    method: str = "sequential",
    estimate: str = "posterior",
    confidence: float = 0.95,
    *,
    generator: Generator | None = None,
    disturbance: Model | None = None,
    error_peak: float | None = None,
    error_memory: float | None = None,
    data_bounds: DataBounds | None = None,
    form: str | None = None,
    lead_in: float = LEAD_IN,
    seed: int = 0,
) -> Certificate:
    """Bound the one-step prediction error of `estimate`, with probability `confidence` in all.

    "sequential" needs nothing more. "spectral" needs a Gaussian `generator`; or, for a designed input, a model
    of the `disturbance`; or the declared `error_peak` and `error_memory`, in the data's units. "mixing" is the
    paper's bound: it needs a bounded prior and a `generator` or `data_bounds`, and takes the `form` of `mixing_gap`.

    `lead_in` is the share of the rows from which the first two learn their reference prior. The single draw is
    `posterior.draw(seed)`. Fix all arguments beforehand: keeping the best of several calls voids the guarantee.
    """
    require_posterior(posterior)
    require_choice("method", method, METHODS)
    require_choice("estimate", estimate, ESTIMATES)
    confidence, seed = require_number("confidence", confidence, 0, 1), require_count("seed", seed)
    for name, value, users in (
        ("generator", generator, ("spectral", "mixing")),
        ("disturbance", disturbance, ("spectral",)),
        ("error_peak", error_peak, ("spectral",)),
        ("error_memory", error_memory, ("spectral",)),
        ("data_bounds", data_bounds, ("mixing",)),
        ("form", form, ("mixing",)),
    ):
        if value is not None and method not in users:
            raise ValueError(
                f'`{name}` means nothing to method="{method}". Use method="{users[0]}", or leave it out.'
            )
    if method == "mixing":
        from .mixing import mixing_certificate

        return announced(
            mixing_certificate(
                posterior,
                estimate,
                confidence,
                generator=generator,
                data_bounds=data_bounds,
                form=form,
                seed=seed,
            )
        )
    source, ledger_for = (
        Source(generator, disturbance, error_peak, error_memory),
        ledgers(posterior, lead_in, seed),
    )
    return announced(from_ledger(posterior, ledger_for, method, estimate, confidence, source, seed))


def from_ledger(
    posterior: Posterior,
    ledger_for: Callable[..., Ledger],
    method: str,
    estimate: str,
    confidence: float,
    source: Source,
    seed: int,
) -> Certificate:
    if method == "spectral":
        check_source(posterior._problem, source)
    # A draw from converged chains is covered by the lemma itself. Any other model is reached from the draws.
    single = estimate == "draw" and posterior.diagnostics.converged
    ledger = ledger_for(single=single)
    point = None if single or estimate == "posterior" else posterior._point(estimate, seed)
    if method == "spectral":
        return spectral_certificate(ledger, estimate, point, confidence, source)
    return sequential_certificate(ledger, estimate, point, confidence)
