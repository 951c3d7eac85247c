"""The package's own R-hat, ESS and Pareto k are ArviZ's."""

import arviz as az
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal

from bayes_sysid.sampling.diagnostics import mixing
from bayes_sysid.sampling.normalizer import pareto_k

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("memory", [-0.4, 0.0, 0.95])
def test_mixing_figures_are_arvizs(memory):
    chains = signal.lfilter([1], [1, -memory], np.random.default_rng(0).normal(size=(4, 301))) * [
        [1],
        [1],
        [1],
        [3],
    ]
    assert_allclose(np.ravel(mixing(chains[None])), [az.rhat(chains), az.ess(chains)], rtol=1e-9)


@pytest.mark.parametrize("shape", [0.2, 0.6, 1.1])
def test_pareto_k_is_arvizs(shape):
    log_weights = shape * np.random.default_rng(0).exponential(size=1000)
    if az.__version__.startswith("0."):
        expected = az.psislw(log_weights.copy())[1]
    else:
        from arviz_stats.base import array_stats

        expected = array_stats.psislw(-log_weights, r_eff=1.0)[1]
    assert pareto_k(log_weights) == pytest.approx(float(expected), abs=0.02)
