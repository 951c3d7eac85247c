import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal

from bayes_sysid.lti import norms
from bayes_sysid.lti.system import System, frequency_response, markov

pytestmark = pytest.mark.quick

UPPER = [norms.l1_norm, norms.mixing_coefficient, norms.peak_gain, norms.lag_energy, norms.h2_norm]


def system(*matrices):
    return System(*(np.atleast_2d(np.asarray(M, dtype=float)) for M in matrices))


def random_system(seed, n, ny, nu, radius=0.9):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(n, n))
    A *= radius / np.abs(np.linalg.eigvals(A)).max()
    return System(A, rng.normal(size=(n, nu)), rng.normal(size=(ny, n)), rng.normal(size=(ny, nu)))


def assert_just_above(bound, truth, slack=1e-6):
    assert truth <= bound <= truth * (1 + slack)


@pytest.mark.parametrize("pole", [0.0, 0.5, -0.9, 0.9999])
def test_first_order_closed_forms(pole):
    s, r = system(pole, 1, 1, 0), abs(pole)
    assert_just_above(norms.l1_norm(s), 1 / (1 - r))
    assert_just_above(norms.mixing_coefficient(s), 1 / (1 - r) ** 2)
    assert_just_above(norms.peak_gain(s), 1 / (1 - r), 1e-3)
    assert_just_above(norms.lag_energy(s), 1 / (1 - r * r) ** 2)
    assert_allclose(norms.h2_norm(s) ** 2, 1 / (1 - r * r), rtol=1e-10)


@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (2, 3), (3, 2), (4, 3)])
def test_random_systems_match_plain_sums(shape):
    s = random_system(sum(shape), 7, *shape)
    taps, lags = markov(s, 600), np.arange(600)
    sizes, energy = np.linalg.norm(taps, 2, axis=(1, 2)), (taps**2).sum(axis=(1, 2))
    gains = np.linalg.svd(frequency_response(s, np.linspace(0, np.pi, 5001)), compute_uv=False)
    assert_just_above(norms.l1_norm(s), sizes.sum())
    assert_just_above(norms.mixing_coefficient(s), lags @ sizes)
    assert_just_above(norms.lag_energy(s), lags @ energy)
    assert_just_above(norms.peak_gain(s), gains.max(), 1.1e-3)
    assert_allclose(norms.h2_norm(s) ** 2, energy.sum(), rtol=1e-10)
    least = gains.min() if shape[0] <= shape[1] else 0.0
    assert 0.9 * least <= norms.least_gain(s) <= least


@pytest.mark.parametrize("radius", [0.95, 0.9999])
def test_narrow_resonance_is_not_missed(radius):
    angle = 1.2345
    s = system(*signal.tf2ss([1], [1, -2 * radius * math.cos(angle), radius**2]))
    assert_just_above(norms.peak_gain(s), 1 / ((1 - radius**2) * math.sin(angle)), 1e-3)


@pytest.mark.parametrize("pole", [0.5, 0.9999])
def test_defective_matrix(pole):
    s = system(pole * np.eye(3) + np.eye(3, k=1), [[0], [0], [1]], [1, 0, 0], 0)
    assert_just_above(norms.l1_norm(s), (1 - pole) ** -3)
    assert_just_above(norms.mixing_coefficient(s), 3 * (1 - pole) ** -4)
    assert_just_above(norms.peak_gain(s), (1 - pole) ** -3, 1e-3)


@pytest.mark.parametrize("order", range(2, 9))
def test_ill_conditioned_companion_is_never_too_small(order):
    pole = 63 / 64  # the coefficients are exact in floating point
    s = system(*signal.tf2ss([1], np.poly([pole] * order)))
    assert min(norms.l1_norm(s), norms.peak_gain(s)) >= 64.0**order
    assert order > 5 or norms.l1_norm(s) < (1 + 1e-11 * 64.0**order) * 64.0**order


def test_long_delay_line():
    taps = np.random.default_rng(0).normal(size=301)
    s = system(np.eye(300, k=-1), np.eye(300, 1), taps[1:], taps[0])
    assert_just_above(norms.l1_norm(s), np.abs(taps).sum())
    assert_just_above(norms.lag_energy(s), np.arange(301) @ taps**2)
    assert_just_above(norms.peak_gain(s), np.abs(np.fft.rfft(taps, 2**18)).max(), 1e-3)


@pytest.mark.parametrize("norm", UPPER)
@pytest.mark.parametrize("A", [1.0, -1.0, 1.01, 1e200, math.nan, math.inf])
def test_unstable_or_broken_systems_give_infinity(norm, A):
    assert norm(system(A, 1, 1, 0)) == math.inf


@pytest.mark.parametrize("norm", UPPER)
def test_extreme_scales(norm):
    assert norm(system(0.5, 1e200, 1e200, 0)) == math.inf
    assert_allclose(norm(system(0.5, 1e-200, 1e200, 0)), norm(system(0.5, 1, 1, 0)))
    assert norm(system(0.5, 0, 1, 0)) == 0


def test_static_gain():
    s = System(np.zeros((0, 0)), np.zeros((0, 2)), np.zeros((1, 0)), np.array([[3.0, 4.0]]))
    assert_allclose([norm(s) for norm in UPPER], [5, 0, 5, 0, 5])


def test_series_and_difference():
    a, b, c = random_system(0, 3, 2, 1), random_system(1, 4, 3, 2), random_system(2, 2, 2, 1)
    H = [frequency_response(s, np.array([0.3, 2.0])) for s in (a, b, c, norms.series(a, b))]
    assert_allclose(H[3], H[1] @ H[0])
    assert_allclose(markov(norms.difference(a, c), 9), markov(a, 9) - markov(c, 9))
    assert norms.h2_norm(norms.difference(a, a)) < 1e-12
