"""Continuous systems keep their dead times and their tiny coefficients, on the way out and on the way in."""

import pickle

import control
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal

import bayes_sysid as bs
from bayes_sysid.lti.continuous import ContinuousModel

pytestmark = [pytest.mark.quick, pytest.mark.filterwarnings("error::scipy.signal.BadCoefficients")]
TINY = 1e-11 * np.array([600.0, 1.0]), np.convolve([3600.0, 1.0], [1800.0, 1.0])


def path(numerator, denominator, dead_time=0.0):
    tables = (np.array([[values]], float) for values in (numerator, denominator, dead_time))
    return ContinuousModel(*tables, ("y",), ("u",))


def tiny_step(t):
    """By partial fractions."""
    return 1e-11 * (1 - 3000 / 1800 * np.exp(-t / 3600) + 1200 / 1800 * np.exp(-t / 1800))


@pytest.mark.parametrize(
    ("numerator", "denominator", "dead_time", "up_to"),
    [
        ([0, 0.69], [146, 1], 19, np.pi / 19),
        ([0, 2], [10, 1], 170, 0.1),
        ([0, 2], [1e-3, 1], 0.02, 1000),
        ([0, 2], [3, 1, 0], 30, 1 / 3),  # an integrator
        ([0, 2], [1, 0], 5, np.pi / 5),
        ([0, 1], [1, 0.1, 1], 8, 1.5),  # a resonance
        ([100, 1], [100, 101, 1], 20, 0.99),  # the zero cancels the slow lag
    ],
)
def test_a_dead_time_is_exported_accurately_over_the_bandwidth(numerator, denominator, dead_time, up_to):
    form, w = path(numerator, denominator, dead_time), np.linspace(up_to / 50, up_to, 50)
    exact = np.polyval(numerator, 1j * w) / np.polyval(denominator, 1j * w) * np.exp(-1j * w * dead_time)
    with pytest.warns(bs.SysIdWarning, match="Padé approximant of order") as caught:
        responses = form.to_control()(1j * w), form.to_scipy().freqresp(w)[1]
    assert len(caught) == 2 and "No order reaches" not in str(caught[0].message)
    for response in responses:
        assert_allclose(response, exact, rtol=0.01)


@pytest.mark.filterwarnings("error")
def test_a_given_order_is_taken_without_a_warning():
    form, plain = path([0, 2], [10, 1], 4), control.tf([2], [10, 1])
    assert_allclose(form.to_control(pade_order=3)(2j), (plain * control.tf(*control.pade(4, 3)))(2j))
    assert_allclose(form.to_scipy(pade_order=0).freqresp([2])[1], plain(2j))
    with pytest.raises(ValueError, match="pade_order"):
        form.to_scipy(pade_order=-1)


def test_a_dead_time_beyond_every_order_is_said_to_be_so():
    with pytest.warns(bs.SysIdWarning, match="order 20.*No order reaches the bandwidth"):
        assert path([0, 2], [1, 1], 100).to_scipy().poles.real.max() < 0


def test_each_path_gets_its_own_dead_time_and_an_absent_one_none():
    numerators, denominators = np.array([[[0, 2.0], [0, 0]], [[0, 3], [0, 4]]]), np.tile([5.0, 1], (2, 2, 1))
    dead_times = np.array([[1.0, 9], [0, 7]])
    form = ContinuousModel(numerators, denominators, dead_times, ("a", "b"), ("c", "d"))
    with pytest.warns(bs.SysIdWarning, match="from c to a.*from d to b") as caught:
        response = form.to_control()(0.2j)
    assert_allclose(response, numerators[..., 1] / (1 + 1j) * np.exp(-0.2j * dead_times), rtol=0.01)
    assert str(caught[0].message).count("Padé") == 2


@pytest.mark.parametrize("unit", [1e-3, 3600.0, 1e5])
def test_the_unit_of_time_changes_no_step_response(unit):
    t, form = np.linspace(0, 10, 400), path([0, 2], [unit, 1], 5 * unit)
    expected = control.step_response(control.tf([2], [1, 1]) * control.tf(*control.pade(5, 5)), t).outputs
    exported = form.to_scipy(pade_order=5)
    for found in (
        control.step_response(form.to_control(pade_order=5), unit * t).outputs,
        signal.step(exported, T=unit * t)[1],
        bs.Model.from_scipy(exported, dt=unit * t[1]).step(len(t)).ravel(),
    ):
        assert_allclose(found, expected, atol=1e-9)


def test_exports_keep_the_zero_of_a_tiny_gain():
    t, form = 60.0 * np.arange(100), path(*TINY)
    exported = pickle.loads(pickle.dumps(form.to_scipy()))
    assert isinstance(exported, signal.TransferFunction)
    assert_allclose(exported.zeros, [-1 / 600])
    assert_allclose(signal.step(exported, T=t)[1], tiny_step(t), atol=1e-20)
    assert_allclose(control.step_response(form.to_control(), t).outputs, tiny_step(t), atol=1e-20)


def test_imports_keep_the_zero_of_a_tiny_gain():
    factored = signal.lti([-1 / 600], [-1 / 3600, -1 / 1800], 1e-11 * 600 / 3600 / 1800)
    for model in (bs.Model.from_control(control.tf(*TINY), dt=60), bs.Model.from_scipy(factored, dt=60)):
        assert_allclose(model.step(100).ravel(), tiny_step(60.0 * np.arange(100)), atol=1e-20)
    discrete = bs.Model.from_control(control.tf([1e-15, 2e-15], [1, 0, 0], 1))
    assert_allclose(discrete.impulse(4).ravel(), [0, 1e-15, 2e-15, 0])


@pytest.mark.parametrize("dt", [None, 0.1])
def test_a_system_that_may_be_continuous_or_discrete_is_asked_about(dt):
    for system in (control.tf([1], [1, 0.5], None), control.ss(-0.5, 1, 1, 0, None)):
        with pytest.raises(ValueError, match="dt=None.*dt=0 if it is continuous"):
            bs.Model.from_control(system, dt=dt)


def test_more_zeros_than_poles_are_refused():
    with pytest.raises(ValueError, match="more zeros than poles"):
        bs.Model.from_control(control.tf([1e-15, 0, 1], [1, 1]), dt=1)
