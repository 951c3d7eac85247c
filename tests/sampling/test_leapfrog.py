"""NUTS with steps that split themselves, on a funnel, whose neck no single step size can both enter and leave."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from bayes_sysid.sampling.chain import State, run_chain
from bayes_sysid.sampling.density import LogDensity
from bayes_sysid.sampling.leapfrog import Phase, split_step
from bayes_sysid.sampling.mixture import Mixture
from bayes_sysid.sampling.nuts import _rows_before_a_turn, nuts_step
from bayes_sysid.sampling.trace import Plan


@jax.tree_util.register_static
@dataclass(frozen=True)
class Funnel(LogDensity):
    """x[0] is standard normal, and x[1] is normal with the deviation exp(1.2 x[0])."""

    size = 2

    def potential(self, x):
        return x[0] ** 2 / 2 + 1.2 * x[0] + (x[1] * jnp.exp(-1.2 * x[0])) ** 2 / 2


@pytest.mark.slow
def test_long_steps_still_reach_the_neck_of_a_funnel():
    aside, count = Mixture.of([1.0], [[0.0, 1e6]], [np.eye(2)]), 20_000  # so that no jump lands
    start = State(np.zeros(2), 0.0, np.log([0.7]))
    plan = Plan(np.ones(count, bool), np.zeros(count), 0.8)
    with jax.enable_x64(True):
        trace = run_chain(Funnel(), aside, start, np.random.default_rng(0), plan, lambda _: None)[1]
    assert not trace.jumped.any() and trace.diverging.mean() < 0.002
    depth, width = trace.x[:, 0], trace.x[:, 1] * np.exp(-1.2 * trace.x[:, 0])
    assert (depth < -1.5).mean() == pytest.approx(stats.norm.cdf(-1.5), abs=0.02)  # there 0.7 is four widths
    assert (depth.mean(), depth.std(), width.std()) == pytest.approx((0, 1, 1), abs=0.08)


def test_one_step_keeps_exact_draws_exact():
    """The step's component is drawn by its share, and the mixture is far from the funnel."""
    rng, mixture = (
        np.random.default_rng(0),
        Mixture.of([1, 1], [[-1, 0], [1, 0]], [np.diag([1, 0.3]), 2 * np.eye(2)]),
    )
    exact = rng.standard_normal((6000, 2))
    before = exact * np.exp(np.outer(exact[:, 0], [0, 1.2]))
    which = np.argmax(mixture.component_scores(before) + rng.gumbel(size=(len(exact), 2)), axis=1)
    with jax.enable_x64(True):
        full = jax.device_put(mixture.padded())
        after = np.array(
            [nuts_step(Funnel(), full, k, x, 0.4, rng)[0] for k, x in zip(which, before, strict=True)]
        )
    assert (after != before).any(axis=1).mean() > 0.7
    for values in (after[:, 0], after[:, 1] * np.exp(-1.2 * after[:, 0])):
        assert stats.kstest(values, "norm").pvalue > 0.01


def test_the_tree_ends_where_the_plain_recursion_ends_it():
    def has_turned(part):
        if len(part) == 1:
            return False
        across, half = part.sum(axis=0) - (part[0] + part[-1]) / 2, len(part) // 2
        return (
            min(part[0] @ across, part[-1] @ across) <= 0
            or has_turned(part[:half])
            or has_turned(part[half:])
        )

    rng, ends = np.random.default_rng(0), set()
    for count in rng.integers(1, 129, 300):
        momenta, end = 1 + rng.uniform(0.3, 1.2) * rng.standard_normal((count, 3)), 1
        while 2 * end <= count and not has_turned(momenta[end : 2 * end]):
            end *= 2
        assert _rows_before_a_turn(momenta) == end
        ends.add(end)
    assert len(ends) >= 7


def test_a_step_that_stands_is_undone_by_the_step_back():
    def phase(x, momentum):
        return Phase(x, momentum, 4 * x**3, (x**4 + momentum**2 / 2).sum())

    def leapfrog(size, point):
        momentum = point.momentum - size / 2 * point.gradient
        x = point.x + size * momentum
        return phase(x, momentum - size / 2 * 4 * x**3)

    def there_and_back(x, momentum):
        there = split_step(leapfrog, 1.0, phase(x, momentum), False)
        return there, split_step(leapfrog, -1.0, there.end, False)

    x, momentum = np.random.default_rng(0).normal(size=(2, 500, 1))
    with jax.enable_x64(True):
        there, back = jax.tree.map(np.asarray, jax.jit(jax.vmap(there_and_back))(x, momentum))
    stands = ~there.blocked
    assert (there.halvings[stands] > 0).sum() > 50 and there.blocked.sum() > 10
    np.testing.assert_allclose(back.end.x[stands], x[stands], atol=1e-9)
    assert not back.blocked[stands].any() and (np.abs(back.end.x - x)[there.blocked] > 1e-6).all()
