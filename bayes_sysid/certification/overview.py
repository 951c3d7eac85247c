"""Every guarantee that applies to a posterior, side by side."""

import textwrap
from dataclasses import dataclass
from typing import Any

from ..errors import DataError, NotApplicableError, require_count, require_number
from ..inference.posterior import Posterior, sample_of
from ..lti.generator import Generator
from ..lti.model import Model
from ..markup import rendered
from ..runtime.threads import float64
from .budget.change_of_measure import LEAD_IN, Budgets
from .certificate import Certificate, announced
from .certify import certify, checked_estimate
from .sequential.fitted import certify_fitted
from .sets.confidence_set import ConfidenceSet
from .sets.construction import set_from_budget
from .sets.level_set import require_set_applies
from .spectral.certificate import SpectrumSource, spectral_certificate


@dataclass(frozen=True, repr=False)
class Overview:
    """What `certify_all` found.

    It has the `certificates` by method, the `confidence_set`, and for each that does not apply the reason why it was
    `refused`.
    """

    certificates: dict[str, Certificate]
    confidence_set: ConfidenceSet | None
    refused: dict[str, str]

    def to_frame(self) -> Any:
        """A pandas table of the bounds."""
        import pandas as pd

        rows = {
            name: (c.bound, c.empirical, c.kl, c.baselines["mean"], c.baselines["persistence"], _verdict(c))
            for name, c in self.certificates.items()
        }
        columns = ["bound", "measured", "KL", "the mean", "last sample", "verdict"]
        return pd.DataFrame.from_dict(rows, orient="index", columns=columns)

    def to_dict(self) -> dict[str, Any]:
        """Plain values that JSON can hold."""
        return {
            "certificates": {method: c.to_dict() for method, c in self.certificates.items()},
            "confidence_set": self.confidence_set and self.confidence_set.to_dict(),
            "refused": self.refused,
        }

    def _paragraphs(self) -> list[str]:
        return [
            *(f"{method}: {c.statement}" for method, c in self.certificates.items()),
            *(f"{method}, WARNING: {text}" for method, c in self.certificates.items() for text in c.warnings),
            *(f"{method} assumes: {' '.join(c.assumed)}" for method, c in self.certificates.items()),
            *(f"{method} does not apply: {reason}" for method, reason in self.refused.items()),
            "Each statement has its own probability. They bound different quantities: do not keep the smallest.",
        ]

    def __repr__(self) -> str:
        table = [self.to_frame().to_string(float_format="{:.4g}".format)] if self.certificates else []
        region = [str(self.confidence_set)] if self.confidence_set else []
        return "\n\n".join([*table, *(textwrap.fill(text, 100) for text in self._paragraphs()), *region])

    def _repr_html_(self) -> str:
        table = self.to_frame().to_html(float_format="{:.4g}".format, border=0)
        return rendered(
            "paragraphs.html", table=table, paragraphs=self._paragraphs(), text=self.confidence_set
        )


def _verdict(certificate: Certificate) -> str:
    worth = "vacuous" if certificate.vacuous else "not informative"
    worth = "informative" if certificate.informative else worth
    return worth if certificate.guarantee else f"{worth}, an estimate"


@float64
def certify_all(
    posterior: Posterior,
    estimate: str | Model = "posterior",
    confidence: float = 0.95,
    *,
    generator: Generator | None = None,
    noise_std: float | None = None,
    lead_in: float = LEAD_IN,
    seed: int = 0,
) -> Overview:
    """Try every method of `certify`, and `confidence_set`.

    Parameters
    ----------
    posterior, estimate, confidence, lead_in, seed
        As in `certify`.
    generator
        Without one, a generator is fitted to the records, and what rests on it is labelled an estimate.
    noise_std
        As in `confidence_set`.

    Returns
    -------
    Overview
        The certificates that apply, and why the others do not.
    """
    sample = sample_of(posterior)
    chosen = checked_estimate(estimate, posterior, require_count("seed", seed))
    confidence, seed = require_number("confidence", confidence, 0, 1), require_count("seed", seed)
    noise_std = None if noise_std is None else require_number("noise_std", noise_std)
    budgets, region = Budgets(sample, lead_in, seed), None
    certificates: dict[str, Certificate] = {}
    refused: dict[str, str] = {}

    for method in ("sequential", "spectral", "mixing"):
        try:
            if method != "sequential" and generator is None:
                generator = Generator.from_data(posterior.records)
            if method == "mixing":
                found = certify(posterior, method, estimate, confidence, generator=generator, seed=seed)
            elif method == "spectral":
                found = announced(
                    spectral_certificate(budgets, chosen, confidence, SpectrumSource(generator))
                )
            else:
                found = announced(certify_fitted(budgets, chosen, confidence))
            certificates[method] = found
        except (NotApplicableError, DataError) as error:
            refused[method] = str(error)
    try:
        require_set_applies(sample.problem, noise_std)
        region = set_from_budget(budgets.average, confidence, noise_std, seed)
    except NotApplicableError as error:
        refused["confidence set"] = str(error)
    return Overview(certificates, region, refused)
