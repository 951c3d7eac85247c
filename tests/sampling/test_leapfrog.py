"""NUTS with steps that split themselves, on a funnel, whose neck no single step size can both enter and leave."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from bayes_sysid.runtime.programs import map_rows
from bayes_sysid.sampling.density import potential_and_gradient
from bayes_sysid.sampling.leapfrog import Phase, split_step
from bayes_sysid.sampling.mixture import MAX_COMPONENTS, Mixture
from bayes_sysid.sampling.nuts import Plan, State, run_chain


class Funnel(NamedTuple):
    """x[0] is standard normal, and x[1] is normal with the deviation exp(1.2 x[0])."""

    size, has_edge = 2, False

    def potential(self, x):
        return x[0] ** 2 / 2 + 1.2 * x[0] + (x[1] * jnp.exp(-1.2 * x[0])) ** 2 / 2

    def potentials(self, x):
        return map_rows(potential_and_gradient, self, x)[0]


def test_long_steps_still_reach_the_neck_of_a_funnel():
    aside, count = Mixture.of([1.0], [[0.0, 1e6]], [np.eye(2)]), 20_000  # so that no jump lands
    start = State(np.zeros(2), np.zeros(()), np.array([1.2, 0.0]), np.full(MAX_COMPONENTS, np.log(0.7)))
    plan = Plan(np.ones(count, bool), np.zeros(count), 0.8)
    with jax.enable_x64(True):
        trace = run_chain(Funnel(), aside, start, np.random.default_rng(0), plan, lambda _: None)[1]
    assert not trace.jumped.any() and trace.diverging.mean() < 0.002
    depth, width = trace.x[:, 0], trace.x[:, 1] * np.exp(-1.2 * trace.x[:, 0])
    assert (depth < -1.5).mean() == pytest.approx(stats.norm.cdf(-1.5), abs=0.02)  # there 0.7 is four widths
    assert (depth.mean(), depth.std(), width.std()) == pytest.approx((0, 1, 1), abs=0.08)


def test_a_step_that_stands_is_undone_by_the_step_back():
    def leapfrog(size, point):
        momentum = point.momentum - size / 2 * point.gradient
        x = point.x + size * momentum
        return Phase(x, momentum - size / 2 * 4 * x**3, (x**4).sum(), 4 * x**3)

    def there_and_back(x, momentum):
        there = split_step(leapfrog, 1.0, Phase(x, momentum, (x**4).sum(), 4 * x**3), False)
        return there, split_step(leapfrog, -1.0, there.end, False)

    x, momentum = np.random.default_rng(0).normal(size=(2, 500, 1))
    with jax.enable_x64(True):
        there, back = jax.tree.map(np.asarray, jax.jit(jax.vmap(there_and_back))(x, momentum))
    stands = ~there.blocked
    assert (there.halvings[stands] > 0).sum() > 50 and there.blocked.sum() > 10
    np.testing.assert_allclose(back.end.x[stands], x[stands], atol=1e-9)
    assert not back.blocked[stands].any() and (np.abs(back.end.x - x)[there.blocked] > 1e-6).all()
