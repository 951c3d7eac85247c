"""The way in to every bound on the prediction error."""

from ..errors import require_choice, require_count, require_number
from ..inference.posterior import Posterior, sample_of
from ..lti.generator import Generator
from ..lti.model import Model
from ..runtime.threads import float64
from .budget.change_of_measure import LEAD_IN, Budgets
from .certificate import Certificate, announced
from .paper.constants import DataBounds
from .paper.mixing import mixing_certificate, subject_of
from .paper.setting import setting_of
from .sequential.certificate import sequential_certificate
from .spectral.certificate import SpectrumSource, check_source, spectral_certificate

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
    sample = sample_of(posterior)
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
        setting = setting_of(sample.problem, generator, data_bounds, form)
        return announced(mixing_certificate(setting, subject_of(sample, estimate, seed), confidence))
    source = (
        SpectrumSource(generator, disturbance, error_peak, error_memory) if method == "spectral" else None
    )
    return announced(from_budget(Budgets(sample, lead_in, seed), estimate, confidence, source))


def from_budget(
    budgets: Budgets, estimate: str, confidence: float, source: SpectrumSource | None
) -> Certificate:
    """The spectral certificate if there is a `source`, and otherwise the sequential one."""
    sample = budgets.sample
    if source:
        check_source(sample.problem, source)
    # A draw from converged chains is covered by the lemma itself. Any other model is reached from the draws.
    single = estimate == "draw" and sample.follows_posterior
    budget = budgets.single if single else budgets.average
    point = None if single or estimate == "posterior" else sample.point(estimate, budgets.seed)
    if source:
        return spectral_certificate(budget, estimate, point, confidence, source)
    return sequential_certificate(budget, estimate, point, confidence)
