"""Walkers and their atlas, on a thin curved ridge whose moments are known."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from bayes_sysid.sampling import walkers
from bayes_sysid.sampling.atlas import Atlas
from bayes_sysid.sampling.density import LogDensity
from bayes_sysid.sampling.mixture import Mixture


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Ridge(LogDensity):
    """x0 is standard normal, and x1 is normal about its square. The chart is bent along x0, and sheared at `centre`."""

    centre: Any
    width: Any
    size = 2

    def bent(self, z):
        away = z.__array_namespace__().sinh(z[..., 0])
        return self.centre + away, z[..., 1] + self.centre * (self.centre + 2 * away)

    def potential(self, z):
        x0, x1 = self.bent(z)
        return x0**2 / 2 + ((x1 - x0**2) / self.width) ** 2 / 2 - jnp.log(jnp.cosh(z[0]))


class RidgeCharts(NamedTuple):
    densities: tuple
    width: float
    widest = np.array([0.15, 2.0])

    def with_centre(self, x):
        return self._replace(densities=(*self.densities, Ridge(np.asarray(x[0]), np.asarray(self.width))))

    def mapped(self, k, z):
        return np.column_stack(self.densities[k].bent(z)), np.log(np.cosh(z[:, 0]))

    def potentials(self, x):
        return x[:, 0] ** 2 / 2 + ((x[:, 1] - x[:, 0] ** 2) / self.width) ** 2 / 2

    def located(self, x):
        centres = np.array([[density.centre] for density in self.densities])
        away = x[:, 0] - centres
        return np.stack([np.arcsinh(away), x[:, 1] - centres * (centres + 2 * away)], -1), np.log1p(
            away**2
        ) / 2


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def poor_atlas():
    """Two patches with the wrong weights, places and shapes."""
    charts = RidgeCharts((), 1.0).with_centre([-0.5]).with_centre([1.5])
    return Atlas(
        charts, Mixture.of([0.2, 0.8], np.zeros((2, 2)), [np.diag([1.0, 2.0]), np.diag([0.4, 1.5])], 5)
    )


def assert_on_the_ridge(x, width, tolerance):
    across = (x[:, 1] - x[:, 0] ** 2) / width
    found = x[:, 0].mean(), x[:, 0].std(), across.mean(), across.std()
    assert found == pytest.approx((0, 1, 0, 1), abs=tolerance)


def test_jumps_keep_the_density_whatever_the_atlas():
    chains = walkers.Walkers(poor_atlas(), np.zeros((1, 2)), np.random.default_rng(0))
    chains.tries = 4
    assert_on_the_ridge(chains._run(np.zeros(15_000, bool), np.zeros(15_000))[2].x[0], 1.0, 0.06)


@pytest.mark.slow
def test_steps_of_nuts_keep_the_density_whatever_the_atlas(monkeypatch):
    monkeypatch.setattr(walkers, "TEMPERING", 0.7)  # so that the choice of the patch matters more
    atlas, rng, moves = poor_atlas(), np.random.default_rng(0), []
    for x0, across in rng.normal(size=(2500, 2)):
        start = np.array([[x0, x0**2 + across]])
        moves.append(
            [start[0], walkers._step(atlas, walkers.Walker(atlas.at(start), -1.0), 0.0, rng)[0].point.x[0]]
        )
    before, after = np.swapaxes(moves, 0, 1)
    assert_on_the_ridge(after, 1.0, 0.06)
    shifts = np.hstack([after - before, after**2 - before**2])
    assert np.abs(stats.ttest_1samp(shifts, 0).statistic).max() < 3 and (shifts != 0).mean() > 0.5


@pytest.mark.slow
def test_an_atlas_grows_along_a_ridge_until_jumps_land():
    start = np.array([1.0, 1.0])
    atlas = Atlas.about(RidgeCharts((), 0.02), [start])
    sampler = walkers.Walkers(atlas, np.tile(start, (4, 1)), np.random.default_rng(0))
    sampler.may_give_up = True  # a walker strays from the only patch, and is stuck
    assert sampler.sample(500).x.shape[1] < 500 and sampler.has_given_up
    for _ in range(3):  # as in a fit, a run that is given up is followed by another
        sampler.warm_up()
        trace = sampler.sample(300)
        if not sampler.has_given_up:
            break
    assert trace.x.shape == (4, 300, 2) and trace.jumped.mean() > 0.85
    assert sampler.transitions == np.count_nonzero(trace.steps) > 100
    assert_on_the_ridge(np.concatenate(trace.x), 0.02, 0.1)


def test_one_stage_follows_a_ridge_far_beyond_all_that_was_tried():
    start = np.array([1.0, 1.0])
    atlas = Atlas.about(RidgeCharts((), 0.02), [start])
    sampler = walkers.Walkers(atlas, np.tile(start, (4, 1)), np.random.default_rng(1))
    sampler.sample(25)
    assert sampler.seen[0].heaviest(walkers.POOL).x[:, 0].min() > 0
    sampler._redraw(*sampler.seen)
    assert min(density.centre for density in sampler.atlas.charts.densities) < -0.5
