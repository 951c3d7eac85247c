import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayes_sysid as bs
from bayes_sysid.lti.system import System, frequency_response

pytestmark = pytest.mark.quick

ANGLES = np.linspace(0.01, np.pi, 40)
PLANT = bs.Model(0.8, 1.0, 1.0, 0.3, 0.5, noise_cov=0.25)


def example(**options):
    return bs.Generator(0.5, [0.2, 0.4], [1, 0], 0.01 * np.eye(2), **options)


def spectrum(generator, angles=ANGLES):
    H = frequency_response(generator.system, angles)
    return H @ generator.noise_cov @ H.conj().mT


@pytest.mark.parametrize("noise", ["gaussian", "uniform"])
def test_simulation_has_the_stated_variance_and_error(noise):
    generator = example(noise=noise)
    data = generator.simulate(300_000, seed=1)
    model = bs.Model(0.4, 0.3, 1.0, 0.1, 0.1, u_offset=0.2, y_offset=-0.05)
    assert_allclose(data.y.var(), 0.01 + 0.002 / 0.75, rtol=0.015)
    assert_allclose(np.mean((data.y - model.predict(data)) ** 2), generator.true_error(model), rtol=0.015)
    assert (np.abs(data.u).max() <= 0.1 * math.sqrt(3)) == (noise == "uniform")
    assert generator.noise_bound == (pytest.approx(0.1 * math.sqrt(3)) if noise == "uniform" else None)
    assert_array_equal(generator.simulate(9, seed=2).y, generator.simulate(9, seed=2).y)


def test_first_row_is_in_steady_state():
    generator = bs.Generator(0.95, 0.95, 1.0, 1.0)
    first = [generator.simulate(1, seed=seed).y[0, 0] for seed in range(200)]
    assert_allclose(np.var(first), 1 / (1 - 0.95**2), rtol=0.35)


def test_true_error_by_hand():
    zero = System(np.zeros((0, 0)), np.zeros((0, 2)), np.zeros((1, 0)), np.zeros((1, 2)))
    assert_allclose(example().true_error(zero, weights=[2]), 4 * (0.01 + 0.002 / 0.75))
    assert_allclose(example().true_error(bs.Model(0, 0, 0, 0, y_offset=3)), 9.01 + 0.002 / 0.75)
    assert example().true_error(bs.Model(1.0, 1, 1, 0)) == math.inf


@pytest.mark.parametrize(
    ("plant", "options"),
    [
        (PLANT, {}),
        (PLANT, {"input_filter": (0.7, 1, 1, 1)}),
        (PLANT, {"input_filter": (0.7, 1, 1, 0)}),  # a delay
        (PLANT, {"input_filter": (0.0, 1, 2, 1)}),  # not minimum phase
        (PLANT, {"controller": (1.0, 1, 0.1, 0.4)}),  # PI
        (PLANT, {"controller": (0.2, 1, 0.3, 0.0)}),
        (PLANT, {"controller": (0.2, 1, 0.3, 0.2), "excite": "input", "input_filter": (0.5, 1, 1, 1)}),
        (bs.Model(1.2, 1, 1, 0, 0.9, noise_cov=0.25), {"controller": (0, 0, 0, 0.8)}),
        (bs.Model(1.2, 1, 1, 0, noise_cov=0.25), {"controller": (0, 0, 0, 0.8), "excite": "input"}),
    ],
)
def test_from_plant_has_the_spectrum_of_the_block_diagram(plant, options):
    def gain(A, B, C, D):
        return np.ravel(C * B / (np.exp(1j * ANGLES) - A) + D)

    G, H = gain(*plant.plant), 0.5 * gain(plant.A, plant.K, plant.C, 1)
    F, C = 2 * gain(*options.get("input_filter", (0, 0, 0, 1))), gain(*options.get("controller", (0,) * 4))
    F = F * C if "controller" in options and "excite" not in options else F
    T = np.moveaxis(np.array([[H, G * F], [-C * H, F]]) / (1 + G * C), -1, 0)
    generator = bs.Generator.from_plant(plant, input_std=2, **options)
    assert_allclose(spectrum(generator), T @ T.conj().mT, rtol=1e-8)

    dense = spectrum(generator, np.linspace(0, np.pi, 4001))
    for signals, least in {
        "joint": np.linalg.eigvalsh(dense).min(),
        "input": dense[:, 1, 1].real.min(),
    }.items():
        assert 0.995 * least <= generator.excitation(signals) <= least


def test_optimal_model_of_an_open_loop_is_the_plant():
    rng = np.random.default_rng(0)
    B, C, D, K = (rng.normal(size=shape) for shape in [(3, 2), (2, 3), (2, 2), (3, 2)])
    plant = bs.Model(np.diag([0.5, -0.3, 0.7]), B, C, D, 0.05 * K, noise_cov=[[1, 0.3], [0.3, 0.5]])
    generator = bs.Generator.from_plant(
        plant, input_filter=(0.6 * np.eye(2), np.eye(2), np.eye(2), np.eye(2))
    )
    best = generator.optimal_model()
    assert_allclose(best.impulse(20), plant.impulse(20), atol=1e-10)
    assert_allclose(best.noise_cov, plant.noise_cov)
    assert_allclose([generator.true_error(best), generator.true_error(plant)], 1.5)


def test_generators_without_inputs_or_states():
    series = bs.Generator.from_plant(bs.Model(0.5, np.zeros((1, 0)), 1, np.zeros((1, 0)), 0.5, noise_cov=2))
    assert_allclose(series.true_error(series.optimal_model()), 2)
    white = bs.Generator(np.zeros((0, 0)), 0, 0, np.diag([4.0, 9.0]))
    assert white.simulate(5).u.shape == (5, 1)
    assert_allclose([white.excitation(), white.excitation("input")], [4, 9], rtol=1e-3)


def test_from_data_recovers_the_spectrum_in_any_units():
    truth = bs.Generator.from_plant(PLANT, controller=0.3)
    data, units = truth.simulate(50_000, seed=3), np.array([1e5, 1e-4])
    fitted = bs.Generator.from_data(bs.Data(1e5 * (data.y + 7), 1e-4 * data.u), max_order=12)
    assert fitted.estimated and not truth.estimated
    for i in range(2):
        assert_allclose(spectrum(fitted)[:, i, i] / units[i] ** 2, spectrum(truth)[:, i, i], rtol=0.1)


def test_from_data_warns_of_a_growing_record():
    y = 1.02 ** np.arange(400) + np.random.default_rng(0).normal(size=400)
    with pytest.warns(bs.SysIdWarning, match="stationary"):
        bs.Generator.from_data(bs.Data(y), max_order=1)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: bs.Generator(1.0, 0.5, 1, 1), "steady state"),
        (lambda: bs.Generator(0.5, 3, 1, 1), "A - KC"),
        (lambda: bs.Generator(0.5, [0, 0], [1, 0], [[1, 2], [2, 1]]), "positive definite"),
        (lambda: example(outputs=3), "outputs"),
        (lambda: example(outputs=2).true_error(PLANT), "y first"),
        (lambda: bs.Generator.from_plant(bs.Model(0.5, 1, 1, 0)), "noise_cov"),
        (lambda: bs.Generator.from_plant(PLANT, controller=-1.0), "stabilises"),
        (lambda: bs.Generator.from_plant(PLANT, controller=-1 / 0.3), "no solution"),
        (lambda: bs.Generator.from_plant(PLANT, input_filter=(0, 1, 1, 1)), "no power"),
        (lambda: bs.Generator.from_data(bs.Data(example().simulate(99).y, np.full(99, 0.1))), "constant"),
        (lambda: bs.Generator.from_data(example().simulate(9)), "more rows"),
    ],
)
def test_bad_input_is_explained(call, words):
    with pytest.raises(ValueError, match=words):
        call()
