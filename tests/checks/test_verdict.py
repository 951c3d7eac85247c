"""Each record has one known fault, or none."""

import numpy as np
import pytest
from helpers import unconverged
from plants import TWO_BY_TWO, armax_record, record_of
from scipy import signal

import bayes_sysid as bs
from bayes_sysid.checks.verdict import inputs
from bayes_sysid.cli.console import with_flags

pytestmark = pytest.mark.filterwarnings("ignore::bayes_sysid.SysIdWarning")
ROWS = 600
U, E = np.random.default_rng(0).standard_normal((2, ROWS))


def lagged(u, pole=0.6, delay=0):
    return signal.lfilter([0] * (delay + 1) + [1 - pole], [1, -pole], u)


def fir(y, u=U, **options):
    """The plain fit, in which the fault stays for the verdict to find."""
    return bs.fit(bs.FIR(20), bs.Data(y, u), disturbance="white", robust=False, **options)


def faults(verdict):
    return {check.topic: check.level for check in verdict.checks if check.level != "good"}


def said(verdict, topic):
    return next(check.text for check in verdict.checks if check.topic == topic)


def percent(text):
    return float(text.split("about ")[1].split("%")[0])


def test_true_models_are_good(ss_posterior, mimo_posterior):
    for post, test in (
        (ss_posterior, armax_record(300, seed=1)),
        (mimo_posterior, record_of(TWO_BY_TWO, 300, 1)),
    ):
        assert bs.assess(post).level == bs.assess(post, test).level == "good"
    assert not any(word in str(bs.assess(ss_posterior)) for word in ("feedback", "spike", "drift", "changes"))


@pytest.mark.parametrize(("echo", "level"), [(0.02, "good"), (0.07, "care"), (0.6, "bad")])
def test_a_missed_response_is_weighed_by_its_size(echo, level):
    # The echo comes after the last tap. It is significant in every case.
    post = fir(lagged(U) + echo * lagged(U, delay=22) + 0.002 * E)
    verdict, lags = bs.assess(post), ROWS // 4
    missed = echo * lagged(np.ones(lags), delay=22)
    assert not bs.check_residuals(post, lags=40).uncorrelated and verdict.level == level
    size = 100 * np.linalg.norm(missed) / np.linalg.norm(post.map().step(lags))
    assert percent(said(verdict, "misfit")) == pytest.approx(size, rel=0.35)
    assert ("length=40" in verdict.reasons[0]) == (level != "good")


@pytest.mark.slow
def test_a_long_dead_time_that_a_noise_model_hides():
    rng = np.random.default_rng(1)
    u = rng.uniform(-1, 1, 9).repeat(rng.integers(120, 260, 9))[:1500]
    drift = signal.lfilter([0.005], [1, -0.99], rng.normal(size=len(u)))
    y = 2 * lagged(u - u[0], np.exp(-1 / 60), delay=35) + drift + 0.02 * rng.normal(size=len(u))
    post = bs.fit(bs.StateSpace(2, delay=5), bs.Data(y.round(2), u))
    verdict, checks = bs.assess(post), bs.check_residuals(post)
    assert "misfit" in faults(verdict) and checks.lags > 200 and not checks.uncorrelated
    assert "StateSpace" not in str(verdict) + str(checks)
    assert 30 <= int(with_flags(said(verdict, "misfit")).split("--delay ")[1].split(",")[0]) <= 45


def test_a_gain_that_changes_with_time():
    verdict = bs.assess(fir(lagged(U * np.repeat([0.85, 1.15], ROWS // 2)) + 0.05 * E))
    assert faults(verdict) == {"change": "care"} and percent(verdict.reasons[0]) == pytest.approx(15, abs=3)


@pytest.mark.parametrize("at_the_input", [True, False])
def test_a_gain_that_changes_with_the_level(at_the_input):
    def bent(x):
        return x + 0.1 * x**2 / x.std()  # its slope changes by 20% for each deviation

    verdict = bs.assess(fir((lagged(bent(U)) if at_the_input else bent(lagged(U))) + 0.05 * E))
    assert faults(verdict) == {"levels": "care"} and percent(verdict.reasons[0]) == pytest.approx(20, abs=4)


def test_a_faint_trend_is_named():
    verdict = bs.assess(fir(lagged(U) + np.linspace(0, 0.1, ROWS) + 0.1 * E))
    assert faults(verdict) == {"drift": "care"} and 'disturbance="drift"' in verdict.reasons[0]


def test_coloured_errors_narrow_the_bands_by_the_known_factor():
    u, noise = signal.lfilter([1], [1, -0.8], [U, E])
    text = said(bs.assess(fir(lagged(u) + 0.2 * noise, u)), "colour")
    assert float(text.split("about ")[1].split()[0]) ** 2 == pytest.approx(1.7 / 0.3, rel=0.4)
    assert "--disturbance coloured" in with_flags(text)


@pytest.mark.slow
def test_a_temperature_that_is_too_low():
    bayes = ROWS / (2 * 0.3**2)
    sound, cold = (bs.assess(fir(lagged(U) + 0.3 * E, inverse_temperature=k * bayes)) for k in (1, 25))
    assert (
        sound.level == "good"
        and "temperature is too low" in cold.reasons[0]
        and "5.0 times" in cold.reasons[0]
    )


def test_spikes_and_poor_excitation_are_named():
    assert faults(bs.assess(fir(lagged(U) + 0.05 * E + 3 * (np.arange(ROWS) == 77))))["spikes"] == "care"
    wave = np.sin(0.3 * np.arange(ROWS))
    assert faults(bs.assess(fir(lagged(wave) + 0.05 * E, wave))) == {"excitation": "care"}


@pytest.mark.slow
def test_backlash_is_named_and_the_tuner_allows_for_the_higher_gain():
    rng = np.random.default_rng(2)
    u = np.cumsum(rng.uniform(3, 6, 20) * np.resize([1, -1, -1, 1, -1, 1], 20)).repeat(30)
    valve = u.copy()
    for t in range(1, ROWS):
        valve[t] = np.clip(valve[t - 1], u[t] - 1, u[t] + 1)
    post = bs.fit(bs.ProcessModel(1), bs.Data(0.8 * lagged(valve - u[0], 0.85, 3) + 0.03 * E, u))
    verdict = bs.assess(post)
    assert faults(verdict)["backlash"] == "care"
    assert float(said(verdict, "backlash").split("about ")[1].split()[0]) == pytest.approx(2, rel=0.3)
    assert verdict.gain_range[1] == pytest.approx(
        4.5 / 2.5, rel=0.15
    )  # a usual move, over what a reversal leaves
    pi, z = bs.tune_pi(post, force=True), np.exp(1j * np.geomspace(1e-3, np.pi, 2000))
    loop = pi.gain * (1 + (z + 1) / (z - 1) / 2 / pi.integral_time) * 0.8 * 0.15 / (z - 0.85) / z**3
    assert 1.3 < 1 / np.abs(1 + loop).min() < 1.65


def test_saturation_is_named_and_no_larger_moves_are_asked_for():
    verdict = bs.assess(fir(lagged(U.clip(-1.3, 1.3)) + 0.05 * E))
    assert faults(verdict)["saturation"] == "care" and "both ends" in said(verdict, "saturation")
    assert "larger moves" not in str(verdict)


def test_inputs_that_move_together_or_only_once_are_named():
    u, step = np.column_stack([U, 0.8 * U + 0.1 * E]), 1.0 * (np.arange(ROWS) > 50)
    (together,) = inputs.that_move_together([bs.Data(E, u)])
    assert "'u0' and 'u1' move together" in together.text and "98." in together.text
    assert not inputs.that_move_together([bs.Data(E, np.column_stack([U, step]))])
    assert "'u1' moved only once" in inputs.that_step_once([bs.Data(E, np.column_stack([U, step]))])[0].text


def test_a_plant_that_explains_little_of_the_record_is_not_good():
    assert faults(bs.assess(fir(lagged(U) + E)))["simulation"] == "care"


@pytest.mark.slow
def test_a_long_dead_time_leaves_the_band_in_view():
    u = np.random.default_rng(3).normal(size=15).repeat(40)
    verdict = bs.assess(bs.fit(bs.ProcessModel(1), bs.Data(2 * lagged(u - u[0], 0.9, 170) + 0.8 * E, u)))
    assert float(str(verdict).split("90% band is ")[1].split("%")[0]) > 2


def test_a_model_that_is_judged_bad_is_not_tuned(ss_posterior):
    with pytest.raises(bs.NotApplicableError, match="not converged.*force=True"):
        bs.tune_pi(unconverged(ss_posterior))
    assert "not converged" in " ".join(bs.tune_pi(unconverged(ss_posterior), force=True).warnings)


@pytest.mark.parametrize(("pole", "level"), [(1.1, "care"), (-1.1, "bad")])
def test_an_unstable_mode_that_no_loop_could_hold_is_bad(pole, level):
    y = np.r_[0.0, U[:-1]] + 0.1 * E
    assert faults(bs.assess(bs.fit(bs.ARX(2, 2), bs.Data(y, U - pole * y))))["unstable"] == level


def test_new_rows_show_a_plant_that_has_changed():
    post = fir(lagged(U) + 0.05 * E)
    same, stronger, noisier = (
        bs.assess(post, bs.Data(gain * lagged(E) + noise * U, E))
        for gain, noise in ((1, 0.05), (1.12, 0.05), (1, 0.2))
    )
    assert same.level == "good" and faults(noisier) == {"new rows": "care", "new bands": "care"}
    assert faults(stronger)["change"] == "care" and percent(stronger.reasons[0]) == pytest.approx(12, abs=3)


def test_fitted_rows_are_no_test(ss_posterior):
    assert faults(bs.assess(ss_posterior, ss_posterior.records[0])) == {"new rows": "care"}


def test_the_worst_reason_comes_first_and_names_stay_text(ss_posterior):
    test = armax_record(300, seed=1)
    verdict = bs.assess(unconverged(ss_posterior), bs.Data(test.y, -test.u))
    assert (
        verdict.level == "bad" and "not converged" in verdict.reasons[0] and "order=1" in verdict.reasons[0]
    )
    assert "does not simulate" in str(verdict) and verdict.to_dict()["reasons"] == verdict.reasons
    named = bs.fit(
        bs.FIR(20),
        bs.Data(lagged(U) + np.linspace(0, 0.1, ROWS) + 0.1 * E, U, output_names=["<i>"]),
        disturbance="white",
    )
    for shown in (bs.assess(named)._repr_html_(), named._repr_html_()):
        assert "&lt;i&gt;" in shown and "<i>" not in shown


@pytest.mark.parametrize(("name", "missing"), [("ss_posterior", [0]), ("mimo_posterior", [1])])
def test_new_rows_in_which_an_output_was_never_measured_are_not_tested(name, missing, request):
    posterior = request.getfixturevalue(name)
    other = armax_record(seed=5) if name == "ss_posterior" else record_of(TWO_BY_TWO, seed=5)
    y = other.y.copy()
    y[10:, missing] = np.nan
    verdict = bs.assess(posterior, bs.Data(y, other.u, gaps="keep")[10:])
    assert faults(verdict)["new rows"] == "care" and "not tested on new rows" in said(verdict, "new rows")
