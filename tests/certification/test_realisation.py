"""Limits on A, B and C from a Hankel error, against the change of basis that aligns two systems."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize

import bayes_sysid as bs
from bayes_sysid.certification.realisation import matrix_error, matrix_error_limits
from bayes_sysid.lti.system import System, markov

pytestmark = pytest.mark.quick


def random_system(rng, order, outputs, inputs):
    A = rng.normal(size=(order, order))
    A *= rng.uniform(0.1, 0.98) / np.abs(np.linalg.eigvals(A)).max()
    return System(
        A, rng.normal(size=(order, inputs)), rng.normal(size=(outputs, order)), np.zeros((outputs, inputs))
    )


def hankel(system, rows, columns):
    weights = markov(system, rows + columns)
    return np.block([[weights[1 + i + j] for j in range(columns)] for i in range(rows)])


def with_the_true_error(estimate, truth, order=None, blocks=None):
    def hankel_error(rows, columns):
        return np.linalg.norm(hankel(truth, rows, columns) - hankel(estimate, rows, columns))

    return matrix_error(estimate, hankel_error, order, blocks, exact=True)


def aligned_errors(found, estimate, truth):
    """After the projection of docs/theory/realisation.md, which is a change of basis if the orders agree."""
    order, inputs = found.B.shape
    U, values, Vt = np.linalg.svd(hankel(estimate, found.blocks, found.blocks))
    U, roots, Vt = U[:, :order], np.sqrt(values[:order]), Vt[:order]
    signs = np.sign((Vt[:, :inputs] * found.B).sum(axis=1))  # an SVD leaves them open
    powers = [np.linalg.matrix_power(truth.A, k) for k in range(found.blocks)]
    W = (U * signs / roots).T @ np.vstack([truth.C @ power for power in powers])
    Z = np.hstack([power @ truth.B for power in powers]) @ Vt.T
    Z = Z @ np.linalg.inv(W @ Z)
    pairs = (W @ truth.A @ Z, found.A), (W @ truth.B, found.B), (truth.C @ Z, found.C)
    return np.array([np.linalg.norm(true - own) for true, own in pairs])


def test_limits_by_hand():
    assert matrix_error_limits(hankel_error=1.0, singular_value=4.0, a_norm=0.5) == (0.5, 0.5, 2 / 3)
    for error in (4.0, 5.0, math.inf, math.nan):
        assert matrix_error_limits(hankel_error=error, singular_value=4.0, a_norm=0.5) == (math.inf,) * 3


@pytest.mark.parametrize("more_states", [0, 2])
@pytest.mark.parametrize("share", [0.01, 0.5, 0.999])
def test_random_systems_up_to_the_edge_of_the_condition(share, more_states):
    """The truth is moved away until the Hankel error is `share` of the singular value."""
    rng, ratios = np.random.default_rng(0), []
    for _ in range(25):
        order, outputs, inputs = rng.integers(1, [5, 3, 4])
        estimate, blocks = random_system(rng, order, outputs, inputs), int(order + rng.integers(3))
        start = linalg.block_diag(estimate.A, 0.5 * np.eye(more_states))
        start = (
            start,
            np.pad(estimate.B, ((0, more_states), (0, 0))),
            np.pad(estimate.C, ((0, 0), (0, more_states))),
        )
        steps, own = [rng.normal(size=matrix.shape) for matrix in start], hankel(estimate, blocks, blocks + 1)
        wanted = share * np.linalg.svd(hankel(estimate, blocks, blocks), compute_uv=False)[order - 1]

        def moved(size, start=start, steps=steps, D=estimate.D):
            return System(*(matrix + size * step for matrix, step in zip(start, steps, strict=True)), D)

        def excess(size, blocks=blocks, own=own, wanted=wanted):
            return np.linalg.norm(hankel(moved(size), blocks, blocks + 1) - own) / wanted - 1

        A, B, C, D = moved(optimize.brentq(excess, 0, 100, xtol=1e-16, rtol=1e-6, maxiter=300))
        basis = np.linalg.qr(rng.normal(size=A.shape))[0] * rng.uniform(0.2, 5, len(A))
        truth = System(np.linalg.solve(basis, A @ basis), np.linalg.solve(basis, B), C @ basis, D)
        found = with_the_true_error(estimate, truth, blocks=blocks)
        assert_allclose(markov(System(found.A, found.B, found.C, D), 12), markov(estimate, 12), atol=1e-7)
        ratios.append(aligned_errors(found, estimate, truth) / [found.A_error, found.B_error, found.C_error])
    assert 0.5 < np.max(ratios) <= 1


def one_state(a, b, c):
    return System(
        np.array([[a]]), np.array([b], float), np.array(c, float)[:, None], np.zeros((len(c), len(b)))
    )


@pytest.mark.parametrize(
    ("index", "estimate", "truth"),
    [
        (0, one_state(0, [1], [1]), one_state(0.05, [1], [1])),
        (1, one_state(0, [4], [1]), one_state(0, [1], [1])),
        (2, one_state(0, [4], [1, 0]), one_state(0, [4], [1, 0.05])),
    ],
)
def test_no_limit_can_be_a_tenth_smaller(index, estimate, truth):
    found = with_the_true_error(estimate, truth, blocks=1)
    limit = (found.A_error, found.B_error, found.C_error)[index]
    assert 0.9 * limit < aligned_errors(found, estimate, truth)[index] <= limit * (1 + 1e-12)


def test_the_limit_on_a_must_grow_at_the_edge():
    """The truth keeps a hundredth of the gain, so its pole can be anywhere."""
    estimate, truth = one_state(0, [1], [1]), one_state(0.9, [0.01], [1])
    found = with_the_true_error(estimate, truth, blocks=1)
    assert found.hankel_error / found.singular_value > 0.99
    assert aligned_errors(found, estimate, truth)[0] == pytest.approx(0.9) and found.A_error > 0.9
    assert with_the_true_error(estimate, one_state(0.9, [0], [1]), blocks=1).vacuous


def test_a_long_fir_estimate_is_reduced_to_the_true_order():
    rng, truth = np.random.default_rng(0), one_state(0.7, [2], [1])
    taps = 2 * 0.7 ** np.arange(30) + 0.005 * rng.normal(size=30)
    estimate = System(np.eye(30, k=1), taps[:, None], np.eye(1, 30), truth.D)
    assert with_the_true_error(estimate, truth, blocks=30).vacuous
    found = with_the_true_error(estimate, truth, order=1)
    assert abs(found.A.item() - 0.7) <= found.A_error < 0.02
    assert (aligned_errors(found, estimate, truth) <= [found.A_error, found.B_error, found.C_error]).all()


def test_an_order_that_the_estimate_lacks_is_refused():
    redundant = System(0.5 * np.eye(2), np.ones((2, 1)), np.ones((1, 2)), np.zeros((1, 1)))
    assert len(with_the_true_error(redundant, redundant).A) == 1
    with pytest.raises(bs.NotApplicableError, match="rank below 2"):
        with_the_true_error(redundant, redundant, order=2)
    with pytest.raises(bs.NotApplicableError, match="unstable"):
        with_the_true_error(one_state(50.0, [1], [1]), redundant)
