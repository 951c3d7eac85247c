"""The way in to every bound on the prediction error."""

from collections.abc import Sequence
from typing import Any

from ..checks.runs import MAX_HORIZON, checked_model, require_model
from ..data.record import Data, as_records, matched
from ..errors import NotApplicableError, require_choice, require_count, require_number
from ..inference.posterior import Posterior, sample_of
from ..lti.generator import Generator
from ..lti.model import Model
from ..runtime.threads import float64
from .budget.change_of_measure import LEAD_IN, Budgets
from .certificate import Certificate, announced
from .paper.constants import DataBounds
from .paper.mixing import mixing_certificate
from .paper.setting import setting_of
from .sequential.fitted import certify_fitted
from .sequential.unseen import certify_model, certify_posterior
from .spectral.certificate import SpectrumSource, spectral_certificate

METHODS = ("sequential", "spectral", "mixing")
ESTIMATES = ("posterior", "map", "mep", "draw")


@float64
def certify(
    posterior: Posterior | Model,
    method: str = "sequential",
    estimate: str | Model = "posterior",
    confidence: float = 0.95,
    *,
    data: Data | Sequence[Data] | None = None,
    horizon: int = 1,
    generator: Generator | None = None,
    disturbance: Model | None = None,
    error_peak: float | None = None,
    error_memory: float | None = None,
    data_bounds: DataBounds | None = None,
    form: str | None = None,
    lead_in: float = LEAD_IN,
    seed: int = 0,
) -> Certificate:
    """A PAC-Bayesian bound on the prediction error that is to be expected of a model.

    Fix all arguments beforehand: keeping the best of several calls voids the guarantee.

    Parameters
    ----------
    posterior
        The result of a fit. With `data`, one `Model` may take its place.
    method
        "sequential" assumes nothing about the plant. "spectral" needs a Gaussian `generator`, a `disturbance`, or
        `error_peak` with `error_memory`. "mixing" is the paper's bound, and needs a bounded prior or a
        `GaussianPrior`, with a `generator` or `data_bounds`. The last two are for one step ahead on the fitted rows.
    estimate
        "posterior" for the draws on average, which on the fitted rows are those of a pool's leader. Or "map", "mep",
        "draw" for `posterior.draw(seed)`, or any `Model`, even one that another tool fitted to the same rows.
    confidence
        The probability of the whole statement.
    data
        Rows that the model has not seen. The bound is then on those, and not on the fitted ones.
    horizon
        How many rows ahead the predictions are.
    generator
        A `Generator` of the record, for which you vouch.
    disturbance
        For a designed input in open loop, a `Model` whose noise part is the Gaussian disturbance.
    error_peak, error_memory
        Your own bounds on the peak of the errors' spectrum and on their memory, in the data's units squared.
    data_bounds
        A `DataBounds`, in place of the generator.
    form
        That of the mixing bound, as in `mixing_gap`.
    lead_in
        The share of the rows from which the first two methods learn their constants. Those rows are not scored.
    seed
        That of the certificate's own random draws.

    Returns
    -------
    Certificate
        With one output, its `bound` is a mean squared error in the output's units squared.

    Notes
    -----
    A lead-in that is quiet, or unlike the rest, gives a looser bound that is still valid. With `data`, the first rows
    give the initial state and the clip, no KL is paid, and a model from `fit` warns if it recognises its own fitted
    rows. A fit that set faults aside is certified as the `robust` predictor, unless it had a given temperature. Priors
    that take the draws outside the structure's own prior are refused.

    The spectral bound's `error_peak` and `error_memory` are M and D of docs/theory/spectral.md, and must hold for every
    draw. With a `disturbance`, the bound is on a repeat of the scored rows from the same state. The MAP, the MEP and a
    given model need a generator, or for a designed input a model that reads no past outputs.

    The mixing bound is on the fitted loss. Its `form` is "sharp" by default for bounded noise, and otherwise "theorem".
    After `select` it divides its failure probability by the number of candidates, since with unbounded noise the
    theorem gives an event and not a moment. A `StateSpace` should have the smallest `max_pole` that you can vouch for,
    and a `GaussianPrior` does best with deviations in proportion to the taps.
    """
    require_choice("method", method, METHODS)
    confidence, seed = require_number("confidence", confidence, 0, 1), require_count("seed", seed)
    horizon = require_count("horizon", horizon, 1, MAX_HORIZON)
    for name, value, users in (
        ("data", data, ("sequential",)),
        ("horizon", horizon if horizon > 1 else None, ("sequential",)),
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
    if not isinstance(posterior, Posterior):
        require_model("posterior", posterior, "the result of `bs.fit`, or ")
        if data is None or not (isinstance(estimate, str) and estimate == "posterior"):
            raise ValueError(
                "A model alone is certified on rows that it has not seen: bs.certify(model, data=test). On the "
                "rows that it was fitted to, use bs.certify(post, estimate=model), with a posterior of those rows."
            )
        records = tuple(matched(record, posterior.channels) for record in as_records(data))
        return announced(certify_model(posterior, records, confidence, horizon, lead_in))

    sample, chosen = sample_of(posterior), checked_estimate(estimate, posterior, seed)
    if data is not None:
        records = tuple(matched(record, posterior.records[0]._channels) for record in as_records(data))
        if isinstance(chosen, str):
            return announced(certify_posterior(sample, chosen, records, confidence, horizon, lead_in, seed))
        return announced(certify_model(chosen, records, confidence, horizon, lead_in))
    if method == "sequential":
        return announced(certify_fitted(Budgets(sample, lead_in, seed), chosen, confidence, horizon))
    if not isinstance(chosen, str) and (method == "mixing" or not isinstance(chosen, Model)):
        raise NotApplicableError(
            f'The {method} certificate does not cover this model. Use method="sequential".'
        )
    if method == "mixing":
        setting = setting_of(sample.problem, generator, data_bounds, form)
        return announced(mixing_certificate(sample, setting, str(chosen), confidence, seed))
    source = SpectrumSource(generator, disturbance, error_peak, error_memory)
    return announced(spectral_certificate(Budgets(sample, lead_in, seed), chosen, confidence, source))


def checked_estimate(estimate: Any, posterior: Posterior, seed: int) -> Any:
    """One of the names, or a model with the fitted channels. A pool's own mean or draw counts as a given model."""
    if isinstance(estimate, str):
        require_choice("estimate", estimate, ESTIMATES)
        return sample_of(posterior).outsider(estimate, seed) or estimate
    return checked_model(
        "estimate", estimate, posterior.records[0], f"one of {', '.join(map(repr, ESTIMATES))}, or "
    )
