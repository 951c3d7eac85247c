"""The echelon coordinates, against differences and a pair that is built with a spare state."""

import jax
import numpy as np
import pytest
from scipy import linalg, stats

from bayes_sysid.core.even_poles import EvenPoles
from bayes_sysid.families.state_space.echelon import Echelon
from bayes_sysid.lti.orthonormal import coordinates, pair


@pytest.mark.parametrize(("n", "ny"), [(3, 1), (2, 4), (5, 2)])
def test_the_map_is_inverted_and_its_jacobian_is_that_of_differences(n, ny):
    rng = np.random.default_rng(0)
    centre, poles = 0.5 * rng.normal(size=(2, n, ny))
    echelon = Echelon.about(centre, rng.normal(size=(ny, ny)))
    np.testing.assert_allclose(echelon.offsets(centre), 0, atol=1e-10)
    with jax.enable_x64(True):
        back, log_jacobian = jax.jit(Echelon.pole_coordinates)(echelon, echelon.offsets(poles))
    np.testing.assert_allclose(back, poles, atol=1e-9)
    steps = 1e-6 * np.eye(n * ny).reshape(-1, n, ny)
    slopes = [
        (echelon.offsets(poles + step) - echelon.offsets(poles - step)).ravel() / 2e-6 for step in steps
    ]
    assert float(log_jacobian) == pytest.approx(-np.linalg.slogdet(slopes)[1], abs=1e-5)


@pytest.mark.parametrize(("n", "ny"), [(2, 4), (5, 2)])
def test_the_shared_measure_changes_between_charts_as_their_jacobians_do(n, ny):
    rng = np.random.default_rng(2)
    poles, stretches, jacobians = 0.5 * rng.normal(size=(n, ny)), [], []
    for _ in range(3):
        echelon = Echelon.about(0.5 * rng.normal(size=(n, ny)), rng.normal(size=(ny, ny)))
        steps = 1e-6 * np.eye(n * ny).reshape(-1, n, ny)
        slopes = (echelon.offsets(poles + steps) - echelon.offsets(poles - steps)).reshape(n * ny, -1) / 2e-6
        stretches.append(echelon.located(poles)[1])
        jacobians.append(-np.linalg.slogdet(slopes)[1])
    np.testing.assert_allclose(np.diff(stretches), np.diff(jacobians), atol=1e-4)
    assert np.ptp(stretches) > 0.5


@pytest.mark.parametrize(("n", "ny"), [(2, 1), (2, 4), (4, 3)])
def test_a_spare_state_moves_along_a_flat_subspace(n, ny):
    rng = np.random.default_rng(1)
    A, C = pair(0.5 * rng.normal(size=(n, ny)))
    spared = [
        coordinates(linalg.block_diag(A, rng.uniform(-0.9, 0.9)), np.hstack([C, rng.normal(size=(ny, 1))]))[0]
        for _ in range(30)
    ]
    echelon = Echelon.about(spared[0], np.eye(ny))
    flat = np.array([echelon.offsets(poles).ravel() for poles in spared])
    curved = np.array([(poles - spared[0]).ravel() for poles in spared])
    assert np.linalg.matrix_rank(flat, 1e-7) == ny < np.linalg.matrix_rank(curved, 1e-7)


def test_the_even_density_is_that_of_random_orthonormal_columns():
    """A density that integrates to 1, over the draws' own, has a mean of 1."""
    stacked = stats.ortho_group.rvs(4, size=4000, random_state=0)[:, :, :2]
    poles = coordinates(stacked[:, 2:], stacked[:, :2])[0]
    with jax.enable_x64(True):
        even = np.asarray(EvenPoles(2, 2).log_prob(poles)).sum(axis=1)
    ratios = np.exp(stats.norm.logpdf(poles, scale=0.6).sum(axis=(1, 2)) - even)
    assert ratios.mean() == pytest.approx(1, abs=3 * ratios.std() / np.sqrt(4000)) and ratios.std() < 2


def test_the_even_prior_draws_random_orthonormal_columns():
    stacked = stats.ortho_group.rvs(5, size=2000, random_state=0)[:, :, :3]
    expected = coordinates(stacked[:, 2:], stacked[:, :2])[0]
    drawn = np.asarray(EvenPoles(3, 2).sample(jax.random.key(0), (2000,)))
    assert stats.ks_2samp(drawn.reshape(2000, 6), expected.reshape(2000, 6)).pvalue.min() > 0.005


def test_a_state_that_the_outputs_barely_see_is_no_edge_of_the_form():
    """The two outputs all but see the same state. Pairs on either side of that are then close in Z."""
    A = np.array([[0.5, 0.6], [0.0, -0.3]])
    one, other = (coordinates(A, np.array([[1.0, 0.0], [1.0, side]]))[0] for side in (0.01, -0.01))
    echelon = Echelon.about(one, np.eye(2))
    assert np.abs(echelon.offsets(other)).max() < 0.05 and np.abs(one - other).max() > 1
    with jax.enable_x64(True):
        back, log_jacobian = Echelon.pole_coordinates(echelon, echelon.offsets(other))
    np.testing.assert_allclose(back, other, atol=1e-8)
    steps = 1e-6 * np.eye(4).reshape(4, 2, 2)
    slopes = [
        (echelon.offsets(other + step) - echelon.offsets(other - step)).ravel() / 2e-6 for step in steps
    ]
    assert float(log_jacobian) == pytest.approx(-np.linalg.slogdet(slopes)[1], abs=1e-5)
