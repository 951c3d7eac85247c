"""What tests in several folders need."""

from dataclasses import replace
from pathlib import Path

import numpy as np

import bayes_sysid as bs
from bayes_sysid.core.draws import Draws
from bayes_sysid.inference.posterior import sample_of

ROOT = Path(__file__).parents[1]


def altered(posterior, **parts):
    return bs.Posterior(replace(sample_of(posterior), **parts))


def unconverged(posterior):
    return altered(posterior, diagnostics=replace(posterior.diagnostics, r_hat=1.5))


def flat(posterior, name):
    values = posterior.idata["posterior"][name].values
    return values.reshape(-1, *values.shape[2:])


def draws_at(problem, x, coefficients):
    """Draws at the sampler's coordinates x, with a noise covariance of I."""
    noise_cov = np.tile(np.eye(problem.design.dims.ny), (len(x), 1, 1))
    return Draws(problem.log_priors(x)[0], coefficients, noise_cov)
