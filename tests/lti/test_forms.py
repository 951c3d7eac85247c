"""A model in continuous time and as polynomials."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from plants import ARMAX_MODEL, TWO_BY_TWO, A, B, C, armax_record
from scipy import signal

import bayes_sysid as bs


def sampled(above, below, dt=0.5):
    size = max(len(above), len(below))
    above, below = (np.pad(own, (0, size - len(own))) for own in (above, below))
    return bs.Model(*signal.tf2ss(np.trim_zeros(above, "f"), below), dt=dt)


def steps_of(form, i, j, times):
    """By partial fractions."""
    above, below = form.polynomials(i, j)
    residues, poles, _ = signal.residue(above, np.r_[below, 0], tol=1e-9)
    since = times - form.dead_times[i, j]
    return (since >= -1e-9) * (np.exp(np.outer(since.clip(0), poles)) @ residues).real


def test_a_lag_with_a_broken_dead_time_comes_back():
    pole, late = np.exp(-0.5 / 4), np.exp(-0.2 / 4)  # 1.3 is three rows, less 0.2
    form = sampled([0, 0, 0, 2 * (1 - late), 2 * (late - pole)], [1, -pole]).to_continuous()
    assert_allclose(np.concatenate(form.polynomials()), [2, 4, 1])
    assert_allclose(form.dead_times, 1.3)


@pytest.mark.parametrize(
    "model",
    [
        ARMAX_MODEL,
        TWO_BY_TWO,
        sampled([0.5, 0.3], [1, -0.8]),
        sampled([0, 1, 0.2], np.poly([0.9, -0.4])),
        sampled([0, 0, 0, 1], [1, -1.05]),
        sampled([0, 1, -3], [1, -0.7]),
        sampled([0, 1e-9, 1e-9], np.poly([0.9999, 0.999]), 60.0),
    ],
)
def test_the_continuous_form_has_the_same_step_response(model):
    form, steps = model.to_continuous(), model.step(100)
    for i, j in np.ndindex(model.ny, model.nu):
        found = steps_of(form, i, j, model.dt * np.arange(100))
        assert_allclose(found, steps[:, i, j], atol=1e-6 * np.abs(steps).max())


def test_an_integrator_and_a_repeated_pole():
    model = bs.Model.from_scipy(signal.lti([3], [25, 10, 1, 0]), dt=0.5)
    form = model.to_continuous()
    assert_allclose(
        form.to_scipy().freqresp([0.01, 1])[1], [3 / s / (1 + 5 * s) ** 2 for s in (0.01j, 1j)], rtol=1e-5
    )
    with pytest.raises(bs.NotApplicableError, match="line of taps"):
        sampled([0, 1, 2, 3], [1]).to_continuous()


def test_the_polynomials_of_a_known_armax_model():
    found = ARMAX_MODEL.polynomials()
    for own, true in zip(found, (A, B, C, [1], [1]), strict=True):
        assert_allclose(own.ravel(), true, atol=1e-12)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayes_sysid.SysIdWarning")
@pytest.mark.parametrize(
    ("structure", "sizes"),
    [
        (bs.ARX(2, 2, delay=20), [3, 23, 1, 1, 1]),
        (bs.FIR(4), [1, 4, 1, 1, 1]),
        (bs.BoxJenkins(2, 1, 2, 2), [1, 3, 2, 3, 3]),
    ],
)
def test_a_fits_polynomials_have_its_orders_and_its_errors(structure, sizes):
    data = armax_record()
    model = bs.fit(structure, data, disturbance="white", sampler="laplace").map()
    A, B, C, D, F = (own.ravel() for own in model.polynomials())
    y, u = (data.y - model.y_offset)[:, 0], (data.u - model.u_offset)[:, 0]
    errors = signal.lfilter(D, C, signal.lfilter(A, 1, y) - signal.lfilter(B, F, u))
    assert list(map(len, (A, B, C, D, F))) == sizes
    assert_allclose(errors, (data.y - model.predict(data, initial_state=0))[:, 0], atol=1e-8)


def test_the_polynomials_of_several_outputs_give_their_errors():
    A, B, C, _, _ = TWO_BY_TWO.polynomials()
    data = bs.Data(*np.random.default_rng(0).normal(size=(2, 50, 2)))
    for i, errors in enumerate((data.y - TWO_BY_TWO.predict(data, initial_state=0)).T):
        parts = [
            signal.lfilter(A[i, k], C[i], data.y[:, k]) - signal.lfilter(B[i, k], C[i], data.u[:, k])
            for k in (0, 1)
        ]
        assert_allclose(sum(parts), errors, atol=1e-9)
