"""The mixture, and jumps with several tries, on densities whose answers are known."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bayes_sysid.runtime.programs import map_rows
from bayes_sysid.sampling.density import potential_and_gradient
from bayes_sysid.sampling.mixture import MAX_COMPONENTS, Mixture
from bayes_sysid.sampling.nuts import Plan, State, run_chain


class TwoHills(NamedTuple):
    """A fifth of the mass is at -4 with the deviation 0.5, and the rest at 3 with the deviation 1."""

    size, has_edge = 1, False

    def potential(self, x):
        return -jnp.logaddexp(np.log(0.2 / 0.5) - 2 * (x[0] + 4) ** 2, np.log(0.8) - (x[0] - 3) ** 2 / 2)

    def gradients(self, x):
        return map_rows(potential_and_gradient, self, x)

    def potentials(self, x):
        return self.gradients(x)[0]


def test_more_tries_jump_more_often_and_keep_the_density():
    wrong, count, rates = Mixture.of([0.7, 0.3], [[-3.0], [4.0]], [[[2.0]], [[2.0]]]), 8000, []
    for tries in (1, 4):
        with jax.enable_x64(True):
            start = State(
                np.zeros(1),
                *(part[0] for part in TwoHills().gradients(np.zeros((1, 1)))),
                np.zeros(MAX_COMPONENTS),
            )
            plan = Plan(np.zeros(count, bool), np.zeros(count), 0.8, tries)
            trace = run_chain(TwoHills(), wrong, start, np.random.default_rng(0), plan, lambda _: None)[1]
        x = trace.x[100:, 0]
        assert (x < -1).mean() == pytest.approx(0.2, abs=0.035)
        assert (x[x > -1].mean(), x[x > -1].std(), x[x < -1].std()) == pytest.approx((3, 1, 0.5), abs=0.07)
        rates.append(trace.jumped.mean())
    assert rates[1] > 1.5 * rates[0]


def test_a_refit_takes_points_that_lie_very_many_widths_away():
    points = np.random.default_rng(0).normal(size=(500, 2)) @ [[1.0, 1.0], [0.0, 0.1]] + 3
    thin = Mixture.of([1.0], [[3.0, 3.0]], [np.diag([1.0, 1e-12])]).refit(points, 1e-3)
    np.testing.assert_allclose(thin.factors[0] @ thin.factors[0].T, np.cov(points.T, ddof=0), rtol=1e-4)
    on_a_line = np.outer(points[:, 0], [1.0, 1.0])
    assert np.isfinite(Mixture.of([1.0], [[0.0, 0.0]], [1e-12 * np.eye(2)]).refit(on_a_line, 2).log_dets)
