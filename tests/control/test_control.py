from functools import partial

import control
import numpy as np
import pytest
from numpy.testing import assert_allclose
from plants import ARMAX_MODEL, TWO_BY_TWO
from scipy import io, signal

import bayes_sysid as bs
from bayes_sysid.control.margins import bandwidth, closed, margins
from bayes_sysid.lti.norms import series
from bayes_sysid.lti.nyquist import encircles_nothing, loop_angles, pole_turns
from bayes_sysid.lti.system import frequency_response

pytestmark = pytest.mark.quick

LAG = bs.Model(0.8, 0.5, 1, 0, dt=np.float32(0.125))


def from_polynomials(numerator, denominator):
    return bs.Model(*signal.tf2ss(numerator, denominator))


def test_exports_keep_the_sampling_time_and_the_delay():
    assert LAG.to_control().dt == LAG.to_scipy().dt == 0.125
    times = 0.125 * np.arange(3)
    assert_allclose(control.impulse_response(LAG.to_control(), times).outputs, [0, 4, 3.2])
    assert_allclose(control.step_response(LAG.to_control(), times).outputs, LAG.step(3).ravel())
    late = bs.Model(np.eye(4, k=1), [0, 1, -2, 3], [1, 0, 0, 0], 0)
    assert_allclose(signal.dimpulse(late.to_scipy(), n=5)[1][0].ravel(), [0, 0, 1, -2, 3])
    assert_allclose(control.impulse_response(late.to_control(), np.arange(5)).outputs, [0, 0, 1, -2, 3])
    with pytest.raises(bs.NotApplicableError, match="no inputs"):
        bs.Model(0.5, np.zeros((1, 0)), 1, 0).to_control()


def test_mat_file_is_complete_or_untouched(tmp_path, monkeypatch):
    path = tmp_path / "plant.mat"
    TWO_BY_TWO.to_mat(path)

    def full_disk(file, *args, **kwargs):
        file.write(b"half")
        raise OSError("No space left")

    monkeypatch.setattr(io, "savemat", full_disk)
    with pytest.raises(OSError, match="No space"):
        LAG.to_mat(path)
    saved = io.loadmat(path)
    for name in ("A", "B", "C", "D", "K", "noise_cov"):
        assert_allclose(saved[name], getattr(TWO_BY_TWO, name))
    assert saved["Ts"] == 1 and list(tmp_path.iterdir()) == [path]
    with pytest.raises(ValueError, match="folder that exists"):
        LAG.to_mat(tmp_path / "missing" / "plant.mat")


@pytest.mark.parametrize("zeros", [[], [0.3], [-2, 0.5 + 0.5j, 0.5 - 0.5j], [0, 0.1, 1, 5, -0.7]])
@pytest.mark.parametrize("gain", [1, 1e-12])
def test_zeros_in_any_basis_and_unit(zeros, gain):
    plain = from_polynomials(np.poly(zeros), np.poly([0.9, 0.8, -0.5, 0.2, 0.6]))
    T = np.linalg.qr(np.random.default_rng(0).standard_normal((5, 5)))[0]
    model = bs.Model(T @ plain.A @ T.T, T @ plain.B, gain * plain.C @ T.T, gain * plain.D)
    assert_allclose(np.poly(model.zeros()), np.poly(zeros), atol=1e-8)


def test_zeros_of_several_channels():
    rng = np.random.default_rng(1)
    A, B, C = rng.standard_normal((5, 5)), rng.standard_normal((5, 2)), rng.standard_normal((2, 5))
    zeros = bs.Model(A, B, C, 0).zeros()
    assert len(zeros) == 3
    for z in zeros:
        assert np.linalg.cond(C @ np.linalg.solve(z * np.eye(5) - A, B)) > 1e10
    assert not bs.Model(A, B, C[:1], 0).zeros().size
    shared = bs.Model(*signal.tf2ss([np.poly([0.4, 0.1]), np.poly([0.4, -3])], np.poly([0.9, 0.5, -0.2])))
    assert_allclose(shared.zeros(), [0.4])


def test_dc_gain_and_bandwidth():
    assert_allclose(LAG.dc_gain(), 2.5)
    assert_allclose(TWO_BY_TWO.dc_gain(), control.dcgain(TWO_BY_TWO.to_control()))
    assert_allclose(bs.Model(np.diag([1, 0.5]), np.eye(2), np.eye(2), 0).dc_gain(), [[np.inf, 0], [0, 2]])
    # |1 - 0.8 exp(-iw)|^2 = 0.2^2 * 10^0.3
    assert_allclose(bandwidth(LAG), np.arccos((1.64 - 0.04 * 10**0.3) / 1.6) / 0.125, rtol=1e-6)
    assert bandwidth(bs.Model(0, 1, 1, 0)) == np.inf


def test_dynamics_surround_the_truth(ss_posterior, mimo_posterior):
    for posterior, true in ((ss_posterior, ARMAX_MODEL), (mimo_posterior, TWO_BY_TWO)):
        found = bs.dynamics(posterior, draws=100)
        pole = max(true.poles(), key=np.imag)
        for draws, value in (
            (found.dc_gain, true.dc_gain()),
            (found.bandwidth[:, 0], bandwidth(true)[0]),
            (found.poles[:, 0], pole),
        ):
            assert np.all(np.abs(draws.mean(axis=0) - value) < 4 * draws.std(axis=0))
        assert not found.notes and "DC gain" in str(found)
    assert found.zeros.shape == (100, 0)


def test_cancellation_and_doubtful_zeros_are_reported(ss_posterior, monkeypatch):
    models = [
        from_polynomials([1, -z], np.poly([0.8, p])) for z, p in [(0.31, 0.3), (1.5, 0.3), (0.97, 0.99)]
    ]
    monkeypatch.setattr(bs.Posterior, "models", lambda self, count: models)
    found = bs.dynamics(ss_posterior)
    assert found.cancellations.tolist() == [1, 0, 0]  # the last pair triples the DC gain
    assert "nearly cancels" in str(found) and "minimum phase" in str(found)


def test_margins_by_hand():
    # 0.5 k / (z - 0.8) is stable for k < 3.6, where the pole leaves through -1.
    def of(model):
        return margins(partial(frequency_response, model.plant), loop_angles(model.poles(), 1), 0)

    gain, phase, delay = of(LAG)
    crossing = np.exp(1j * np.arccos((1.64 - 0.25) / 1.6))
    assert_allclose([gain, phase], [20 * np.log10(3.6), 180 - np.angle(crossing - 0.8, deg=True)], rtol=1e-6)
    assert_allclose(delay, np.radians(phase) / np.angle(crossing), rtol=1e-6)
    # 0.2 k / (z - 1.1) needs k > 0.5, which is nearer than k < 10.5.
    assert_allclose(of(bs.Model(1.1, 0.2, 1, 0))[0], 20 * np.log10(2), rtol=1e-6)


@pytest.mark.filterwarnings("ignore::RuntimeWarning:control")
def test_loop_matches_python_control(ss_posterior):
    pi = control.tf([0.05, -0.03], [1, -1], 1)
    found = bs.closed_loop(ss_posterior, pi, draws=10)
    for i, model in enumerate(ss_posterior.models(10)):
        loop = pi * control.tf(model.to_control())
        gain, phase, *_ = control.stability_margins(loop, method="poly")
        assert_allclose(found.pole_radius[i], np.abs(control.feedback(loop).poles()).max())
        assert_allclose(
            [found.gain_margin_db[i, 0], found.phase_margin_deg[i, 0]],
            [20 * np.log10(gain), phase],
            rtol=1e-4,
        )
        sensitivity = control.feedback(1, loop)
        peak = np.abs(sensitivity(np.exp(1j * np.linspace(0, np.pi, 20001)))).max()
        assert_allclose(found.peak_sensitivity[i], peak, rtol=1e-5)
    steps = [
        control.step_response(control.feedback(pi * m.to_control()), 39).outputs
        for m in ss_posterior.models(10)
    ]
    band = found.step_band(40, level=0.8)
    assert_allclose(np.squeeze(band[1:]), np.quantile(steps, [0.1, 0.5, 0.9], axis=0), atol=1e-9)
    continuous = (
        control.tf([0.04, 0.02], [1, 0]),
        signal.lti([0.04, 0.02], [1, 0]),
    )  # by Tustin's rule, the same
    for same in (
        signal.dlti([0.05, -0.03], [1, -1]),
        bs.Model(1, 1, 0.02, 0.05),
        control.ss(pi),
        *continuous,
    ):
        assert_allclose(
            bs.closed_loop(ss_posterior, same, draws=10).gain_margin_db, found.gain_margin_db, rtol=1e-6
        )


def test_probability_of_stability_at_the_critical_gain(ss_posterior):
    critical = 0.1 * 10 ** (bs.closed_loop(ss_posterior, 0.1, draws=100).gain_margin_db[:, 0] / 20)
    found = bs.closed_loop(ss_posterior, np.quantile(critical, 0.3), draws=100)
    assert found.stable_probability == 0.7 and "70 of 100" in str(found)
    assert not found.gain_margin_db[~found.stable].any()


def test_each_inputs_margin_is_where_the_loop_goes_unstable(mimo_posterior):
    model, gain = mimo_posterior.models(1)[0], np.array([[0.4, 0.05], [0.1, -0.15]])
    found = bs.closed_loop(mimo_posterior, gain, draws=1)
    for channel, margin in enumerate(found.gain_margin_db[0]):
        for excess, stable in ((-0.01, True), (0.01, False)):
            scale = np.where(np.arange(2) == channel, 10 ** ((margin + excess) / 20), 1)
            poles = np.linalg.eigvals(model.A - model.B * scale @ gain @ model.C)
            assert (np.abs(poles).max() < 1) == stable


def test_nyquists_test_agrees_with_the_roots():
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(200):
        poles, delay = np.r_[1.0, rng.uniform(-0.5, 1.05, 2)], rng.integers(1, 40)
        numerator = rng.normal(0, 0.02) * np.poly(rng.uniform(0.7, 1, 1))
        roots = np.roots(np.pad(np.poly(poles), (0, delay)) + np.pad(numerator, (delay + 2, 0)))
        angles = loop_angles(poles, delay + 3)
        z = np.exp(1j * angles)
        loop = np.polyval(numerator, z) / np.prod(z - poles[:, None], axis=0) / z**delay
        verdicts.append(np.abs(roots).max() < 1)
        assert encircles_nothing((1 + loop) * pole_turns(poles, angles)) == verdicts[-1]
    assert 20 < sum(verdicts) < 180


def test_times_modes_slopes_and_relative_gains_by_hand(ss_posterior, mimo_posterior, monkeypatch):
    def found(posterior, *systems):
        models = [bs.Model.from_control(system, dt=1.0) for system in systems]
        monkeypatch.setattr(bs.Posterior, "models", lambda self, count: models)
        return bs.dynamics(posterior)

    s = control.tf("s")
    lag = found(ss_posterior, 2 / (20 * s + 1))
    assert lag.settling_time == np.ceil(20 * np.log(50)) and lag.time_constants == pytest.approx(20)
    assert not lag.integrates and lag.relative_gain == 1
    mixed = found(ss_posterior, 1 / (5000 * s + 1) / (s**2 + 0.1 * s + 0.25) / 4 * (4000 * s + 1))
    assert_allclose([mixed.natural_frequencies, mixed.damping], [[[0.5]], [[0.1]]])
    assert mixed.settling_time == pytest.approx(5000 * np.log(10), rel=0.01)

    # A level whose draws have a pole on either side of 1, and so DC gains of either sign.
    level = found(ss_posterior, *(0.03 / (s + rate) / (8 * s + 1) for rate in (-2e-5, 1e-5, 3e-5)))
    assert_allclose(level.slope, 0.03, rtol=1e-3)
    assert_allclose(level.time_constants, 8)
    assert "slope 0.03" in str(level) and "DC gain " not in str(level)

    column = control.tf([[[12.8], [-18.9]], [[6.6], [-19.4]]], [[[16.7, 1], [21, 1]], [[10.9, 1], [14.4, 1]]])
    both = found(mimo_posterior, column)
    diagonal = 1 / (1 - 18.9 * 6.6 / (12.8 * 19.4))
    assert_allclose(both.relative_gain[0], [[diagonal, 1 - diagonal], [1 - diagonal, diagonal]])
    assert both.positive_relative_gain.tolist() == [[1, 0], [0, 1]] and "relative gain 2.009" in str(both)


def test_feedthrough_on_both_sides():
    plant, controller = bs.Model(0.8, 0.5, 1, 0.3), bs.Model(1, 1, 0.1, 0.7)
    ours = closed(series(plant.plant, controller.plant), np.ones(1))
    theirs = control.feedback(plant.to_control(), controller.to_control())
    assert_allclose(np.poly(ours.A), np.poly(theirs.A))


@pytest.mark.parametrize(
    ("controller", "message"),
    [
        (control.tf([1, 1, 1], [1, 0]), "filter on any derivative"),
        (LAG, "dt = 0.125"),
        (np.eye(2), r"shape \(1, 1\)"),
        (control.tf([1, 0, 0], [1, 1], 1), "causal"),
        ("pid", "real numbers"),
    ],
)
def test_unusable_controllers_are_refused(ss_posterior, controller, message):
    with pytest.raises(ValueError, match=message):
        bs.closed_loop(ss_posterior, controller, draws=1)
