"""What `fit` warns of: chains that disagree, a poor input, and feedback that makes the structure wrong."""

import warnings

import numpy as np
from scipy import special

from ..data.excitation import excitation_warning
from ..data.feedback import QUIET, detect_feedback
from ..errors import ConvergenceWarning, SysIdWarning
from ..model.problem import Problem
from ..runtime.programs import take_rows
from .posterior import Posterior, sample_of
from .sample import Sample
from .tilt import lag_products


def warn_of(posterior: Posterior, stacklevel: int = 3) -> None:
    if not posterior.diagnostics.converged:
        advice = " ".join(posterior.diagnostics.problems)
        warnings.warn(f"The chains have not converged. {advice}", ConvergenceWarning, stacklevel=stacklevel)
    for message in filter(None, (poor_excitation(sample_of(posterior).problem), harmful_feedback(posterior))):
        warnings.warn(message, SysIdWarning, stacklevel=stacklevel)


def poor_excitation(problem: Problem) -> str | None:
    """A warning if the inputs are too poor in frequencies to pin down this many coefficients."""
    linear, dims = problem.design.structure.linear, problem.design.dims
    needed = linear.excitation_needed(dims) if linear and dims.nu else 0
    return excitation_warning(problem.records, needed) if needed else None


def harmful_feedback(posterior: Posterior) -> str | None:
    """A warning if the record comes from a loop in which this structure does not find the plant.

    A loop does no harm if the predictor reads nothing that depends on the row's own noise, and its noise model
    is right. So feedback matters to a structure that reads u[t], or that has no noise model.
    """
    sample = sample_of(posterior)
    design = sample.problem.design
    template = take_rows(sample.problem.templates(sample.point("map")), 0)
    reads_now, models_noise, dynamic = design.structure.reads(template, design.dims)
    if not dynamic:  # a static map says nothing of dynamics, and its rows need not be a time series
        return None
    if models_noise and not reads_now.any():
        return None

    feedback, names = detect_feedback(posterior.records), np.array(posterior.records[0].input_names)
    if (hit := feedback.at_once & reads_now).any():
        return (
            f"The record looks like feedback within the sample: {_listed(names[hit])} seems to be computed from "
            "the outputs of the same row. This model reads that row's input, so it takes the controller's answer "
            "for the plant's response. It is then biased however narrow its bands are, and with little outside "
            "excitation it is the inverse of the controller. Unless you know that the loop was open, fit a "
            "model without direct feed-through, such as bs.StateSpace(order)."
        )
    if not models_noise and feedback.found.any() and (feedback.share.max() > QUIET or _coloured(sample)):
        return (
            f"The record looks like feedback: {_listed(names[feedback.found])} seems to follow the outputs' noise. "
            "This model has no noise model, so in a loop it is biased however narrow its bands are. Fit a model "
            "that has one, such as bs.StateSpace(order). An input that is logged with noise looks the same, and "
            "biases a fit too."
        )
    return None


def _listed(names: np.ndarray) -> str:
    return ("the input " if len(names) == 1 else "each of the inputs ") + ", ".join(map(repr, names.tolist()))


def _coloured(sample: Sample) -> bool:
    """The Box-Pierce test of the MAP's errors, at 1%."""
    problem, lags = sample.problem, 25
    blocks = problem.residuals(sample.point("map"))
    sums = np.sum([lag_products(block[0] - block[0].mean(axis=0), lags + 1) for block in blocks], axis=0)
    statistic = problem.rows * ((sums[1:] / np.maximum(sums[0], 1e-300)) ** 2).sum(axis=0)
    return bool((special.chdtrc(lags, statistic) * len(statistic) < 0.01).any())
