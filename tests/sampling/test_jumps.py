"""The mixture, and jumps with several tries, on densities whose answers are known."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from bayes_sysid.sampling.chain import State, run_chain
from bayes_sysid.sampling.chains import Chains
from bayes_sysid.sampling.density import LogDensity
from bayes_sysid.sampling.importance import adapted
from bayes_sysid.sampling.mixture import Mixture
from bayes_sysid.sampling.sampler import Sampler
from bayes_sysid.sampling.trace import Plan, Trace


@jax.tree_util.register_static
@dataclass(frozen=True)
class TwoHills(LogDensity):
    """A fifth of the mass is at -4 with the deviation 0.5, and the rest at 3 with the deviation 1."""

    size = 1

    def potential(self, x):
        return -jnp.logaddexp(np.log(0.2 / 0.5) - 2 * (x[0] + 4) ** 2, np.log(0.8) - (x[0] - 3) ** 2 / 2)


def test_more_tries_jump_more_often_and_keep_the_density():
    wrong, count, rates = Mixture.of([0.7, 0.3], [[-3.0], [4.0]], [[[2.0]], [[2.0]]]), 8000, []
    for tries in (1, 4):
        with jax.enable_x64(True):
            start = State(np.zeros(1), TwoHills().potentials(np.zeros((1, 1)))[0], np.zeros(2))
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


class Recorder(Sampler):
    def follow(self, plan, repeats=1):
        steps = self.path_length * plan.moves[None]
        return Trace(steps[..., None], *[steps] * 7)


@pytest.mark.parametrize(
    ("rate", "is_even", "is_wary", "iterations", "steps"),
    [
        (0.2, False, False, 100, 100),
        (0.4, True, False, 500, 3),
        (0.7, False, False, 300, 7),
        (0.7, False, True, 300, 38),
    ],
)
def test_jumps_and_steps_of_nuts_share_the_work(rate, is_even, is_wary, iterations, steps):
    """0.6^5 is about 10%, and 0.3^3 about 3%. A path of 8 gradients costs as much as 48 jumps, or 240 even ones."""
    sampler = Recorder(0.8, 1)
    sampler.jump_rate, sampler.is_even, sampler.path_length, sampler.is_wary = rate, is_even, 8.0, is_wary
    assert sampler.sample(100).x.shape == (1, 100, 1) and sampler.transitions == steps
    assert sampler.work == pytest.approx(8 * steps + iterations / 6)


def test_importance_weights_mend_a_mixture_and_say_how_good_it_is():
    wrong, x = Mixture.of([1.0], [[0.0]], [[[5.0]]]), np.linspace(-40, 40, 80_001)[:, None]
    target = 0.2 * stats.norm.pdf(x[:, 0], -4, 0.5) + 0.8 * stats.norm.pdf(x[:, 0], 3)
    exact = []
    for turns in (1, 6):
        found = adapted(TwoHills(), wrong, np.random.default_rng(0), turns)
        exact.append(1 / np.trapezoid(target**2 / np.exp(found.mixture.log_density(x)), x[:, 0]))
        assert found.efficiency == pytest.approx(exact[-1], abs=0.05)
        plan, start = Plan(np.zeros(4000, bool), np.zeros(4000), 0.8), State(x[0], np.inf, np.zeros(8))
        trace = run_chain(TwoHills(), found.mixture, start, np.random.default_rng(1), plan, lambda _: None)[1]
        assert found.jump_rate == pytest.approx(trace.jumped.mean(), abs=0.05)
    assert exact[0] < 0.4 and exact[1] > 0.75


@pytest.mark.parametrize(("last", "goes_on"), [(20, True), (40, False)])
def test_paths_that_outgrow_their_budget_late_in_warm_up_end_it(monkeypatch, last, goes_on):
    lengths = iter([10, 20, last])

    def follow(_, plan):
        nothing = np.zeros((1, len(plan.moves)))
        return Trace(nothing[..., None], *[nothing] * 7)._replace(steps=nothing + next(lengths))

    monkeypatch.setattr(Chains, "follow", follow)
    monkeypatch.setattr(Chains, "_weigh", lambda _: None)  # so that no jump seems to land
    with jax.enable_x64(True):
        chains = Chains(TwoHills(), Mixture.of([1.0], [[3.0]], [[[1.0]]]), 1, np.random.default_rng(0))
    chains.most_steps = 30
    assert chains.warm_up() == goes_on
