"""The echelon coordinates, against differences and a pair that is built with a spare state."""

import jax
import numpy as np
import pytest
from scipy import linalg, stats

from bayes_sysid.model.floor import log_even_density
from bayes_sysid.structures.echelon import Echelon
from bayes_sysid.structures.orthonormal import coordinates, pair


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
        even = np.asarray(jax.vmap(log_even_density)(poles))
    ratios = np.exp(stats.norm.logpdf(poles, scale=0.6).sum(axis=(1, 2)) - even)
    assert ratios.mean() == pytest.approx(1, abs=3 * ratios.std() / np.sqrt(4000)) and ratios.std() < 2
