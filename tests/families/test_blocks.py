"""Hammerstein-Wiener models, against plain NumPy and SciPy, and from a messy log to a certificate."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from plant_tests import Path
from valves import valve_record

import bayes_sysid as bs
from bayes_sysid.certification.budget.change_of_measure import lead_in_of
from bayes_sysid.core.prior_draws import draw_from_prior
from bayes_sysid.families.blocks.kinds import Curve
from bayes_sysid.families.recurrent.ranges import COUNTS, Range, _price, rounded
from bayes_sysid.inference.arguments import build_problem
from bayes_sysid.inference.faults import with_faults_set_aside
from bayes_sysid.storage.objects import built, description

PLAIN = {"disturbance": "white", "robust": False}


def trailing(v, width):
    position = v.copy()
    for t in range(1, len(v)):
        position[t] = np.clip(position[t - 1], v[t] - width / 2, v[t] + width / 2)
    return position


def levels_record(ny, nu, rows=120, dt=0.5):
    rng = np.random.default_rng(0)
    u = np.repeat(rng.uniform(0, 100, (rows // 10, nu)), 10, axis=0)
    return bs.Data(rng.uniform(-4, 4, (rows, ny)), u, dt=dt)


def steady_draw(structure, record, **sites):
    """A problem, one draw of its prior with these sites, and that draw's model. It starts steady."""
    problem = build_problem(structure, record, **PLAIN)
    draws = draw_from_prior(problem, np.random.default_rng(1), 1)
    draws.params.update({name: np.array([value], float) for name, value in sites.items()})
    draws.coefficients[:] = 0.0
    return problem, draws, problem.models(draws)[0]


def free_run(problem, draws):
    return problem.outputs - np.concatenate(list(problem.residuals(draws)), axis=1)[0]


def test_blocks_around_a_process_model_follow_its_closed_form():
    record = levels_record(1, 2)
    structure = bs.HammersteinWiener(bs.ProcessModel(2), ["backlash", "dead_zone"], "saturation")
    sites = {"input_0_width": 12, "input_1_low": 30, "input_1_high": 55, "output_low": -3, "output_high": 2}
    sites |= {"dead_time": [[1.3, 4.9]], "lag_sum": [3, 2], "linear_coefficients": [1.5, -2], "bias": [0.5]}
    problem, draws, model = steady_draw(structure, record, **sites)

    moved = trailing(record.u[:, 0], 12), record.u[:, 1] - record.u[:, 1].clip(30, 55)
    middles = problem.design.structure.usual_inputs
    before = middles[0], middles[1] - np.clip(middles[1], 30, 55)
    expected = np.full(len(record), 0.5)
    for j, (v, level) in enumerate(zip(moved, before, strict=True)):
        gain, dead_time, lags = (model.params[name][0, j] for name in ("gain", "dead_time", "time_constant"))
        expected += gain * (v[0] - level) + Path(gain, dead_time / 0.5, tuple(lags / 0.5)).response(v - v[0])
    expected = expected.clip(-3, 2)[:, None]
    assert (expected == -3).any() and (expected == 2).any() and len(np.unique(expected)) > 30

    state = model._state_from(draws.coefficients[0], record.u[0])
    assert_allclose(free_run(problem, draws), expected, atol=1e-5)
    assert_allclose(model.simulate(record, state), expected, atol=1e-5)
    with jax.enable_x64(True):
        assert_allclose(model.to_jax().simulate(record.u, state), expected, atol=1e-5)

    point = model.linearised([50.0, 40.0])  # the second input is in its dead zone, and play is left out
    assert_allclose(point.dc_gain(), [[model.params["gain"][0, 0], 0.0]], atol=1e-9)
    assert_allclose(point.continuous.dead_times, [[1.3, 4.9]])


@pytest.mark.slow
def test_an_integrator_ramps_by_what_the_block_lets_through():
    record = levels_record(1, 1)
    structure = bs.HammersteinWiener(bs.ProcessModel(1, integrator=True), "saturation")
    sites = {"input_low": 20, "input_high": 70, "imbalance": [3], "dead_time": [[0.8]], "lag_sum": [2]}
    problem, draws, model = steady_draw(structure, record, **sites)
    slope, (balance,) = model.params["gain"].item(), problem.design.structure.usual_inputs + 3
    v = record.u[:, 0].clip(20, 70) - balance
    ramp = Path(slope * 0.5, 1.6, (4.0,), integrator=True).response(v - v[0])
    expected = model.params["bias"] + ramp + slope * v[0] * 0.5 * np.arange(len(v))
    assert_allclose(free_run(problem, draws)[:, 0], expected, atol=1e-4)
    assert model.linearised(50.0).continuous.numerators[0, 0, -1] == pytest.approx(slope)


@pytest.mark.slow
def test_a_function_around_a_state_space_model_takes_several_records_and_its_slope_is_the_gain():
    whole, power = (
        levels_record(2, 2),
        (lambda v, exponent: (v / 10) ** exponent, {"exponent": dist.Uniform(1, 2)}),
    )
    structure = bs.HammersteinWiener(bs.StateSpace(3, delay=[2, 0]), [power, None], [None, jnp.tanh])
    problem, draws, model = steady_draw(structure, [whole[:70], whole[70:]], exponent=1.5, bias=[1.0, 0.2])
    draws.coefficients[:] = np.random.default_rng(0).normal(size=10)
    state = model._state_from(draws.coefficients[0, 5:], whole.u[70])
    assert_allclose(free_run(problem, draws)[70:], model.simulate(whole[70:], state), atol=1e-9)

    def settled(u):
        held = bs.Data(np.zeros((3, 2)), np.tile(u, (3, 1)), dt=0.5)
        return model.simulate(held, model._state_from(np.zeros(5), u))[-1]

    u = problem.design.structure.usual_inputs
    slopes = np.transpose([(settled(u + step) - settled(u - step)) / 2e-4 for step in 1e-4 * np.eye(2)])
    assert_allclose(model.linearised(u).dc_gain(), slopes, rtol=1e-5)
    assert_allclose(slopes[0], model.params["gain"][0] * [0.15 * (u[0] / 10) ** 0.5, 1], rtol=1e-5)
    assert description(structure) is None


@pytest.mark.parametrize("is_output, anchors", [(False, [10.0, 90.0]), (True, [30.0, 70.0])])
def test_a_curve_keeps_two_values_and_goes_on_straight(is_output, anchors):
    curve = Curve(Range(10.0, 90.0), is_output)
    prior = curve.priors()["shape"]
    shape = prior.scale * np.random.default_rng(0).normal(size=prior.shape())
    v = np.array([*anchors, 50.0, 90 - 1e-5, 90 + 1e-5, 1e3, 2e3, 3e3])
    with jax.enable_x64(True):
        *kept, middle, below, above, first, second, third = np.asarray(
            jax.jit(lambda own: curve.value(curve.constants({"shape": own}), v))(shape)
        )
    assert_allclose(kept, anchors)
    assert abs(middle - 50) > 1 and abs(above - below) < 1e-3
    assert third - second == pytest.approx(second - first)


@pytest.mark.quick
def test_the_ranges_weights_sum_to_at_most_one():
    assert 0.9999 < sum(math.exp(-_price(n)) for n in range(-(10**5), 10**5)) <= 1
    rng, counts = np.random.default_rng(0), set()
    for low, span in zip(rng.normal(size=3000) * 100, 10 ** rng.uniform(-3, 3, 3000), strict=True):
        found, _ = rounded(low, low + span)
        step = min(s for e in range(-6, 4) for m in (1, 2, 5) if span / (s := m * 10.0**e) <= 25)
        assert low - step < found.low <= low and low + span <= found.high < low + span + step
        counts.add(round(2 * found.half / step))
    assert max(counts) - min(counts) < COUNTS
    assert rounded(10.0, 90.0) == (Range(10.0, 90.0), pytest.approx(math.log(1.5 * 12 * 1.5 * 12 * 20)))


def test_the_scored_rows_reach_the_reference_prior_only_through_the_paid_ranges():
    data = valve_record("curve", 0)[0]
    structure, y = bs.HammersteinWiener(bs.ProcessModel(1)), data.y.copy()
    y[300:] = y[300:][::-1]
    first, shuffled, wider = (
        build_problem(structure, bs.Data(own, data.u), **PLAIN)
        for own in (data.y, y, np.r_[y[:300], 3 * y[300:]])
    )
    assert lead_in_of(first, 0.2)[0].design == lead_in_of(shuffled, 0.2)[0].design
    assert lead_in_of(first, 0.2)[0].design != lead_in_of(wider, 0.2)[0].design
    assert first.picks != wider.picks and wider.prices["the channels' ranges"] > 10


def test_a_spike_does_not_widen_the_range():
    data = valve_record("curve", 0)[0]
    y = data.y.copy()
    y[200] = 1e4
    problem = with_faults_set_aside(
        build_problem(bs.HammersteinWiener(bs.ProcessModel(1)), bs.Data(y, data.u))
    )
    assert problem.design.structure.outputs.blocks[0].span == (0, 100)


@pytest.mark.quick
@pytest.mark.parametrize(
    "arguments, named",
    [
        ((bs.FIR(3),), "`linear` must be"),
        ((bs.ProcessModel(), "stiction"), "`input` must be one of"),
        ((bs.ProcessModel(), None), "no block"),
        ((bs.ProcessModel(), ["curve", None]), "has 2 blocks, but the record has 1 inputs"),
        ((bs.ProcessModel(), (lambda v, gain: gain * v, {"gain": dist.Normal()})), "'gain' is taken"),
        ((bs.ProcessModel(), lambda v: v if v > 0 else 0), "no Python `if`"),
        (
            (bs.ProcessModel(), *((lambda v, k: k * v, {"k": dist.Normal(n)}) for n in (1, 2))),
            "different priors",
        ),
        ((bs.StateSpace(1, delay=[1, 2]),), "`delay` has 2 entries"),
    ],
)
def test_wrong_arguments_are_named(arguments, named):
    with pytest.raises(ValueError, match=named):
        bs.fit(bs.HammersteinWiener(*arguments), levels_record(1, 1))


@pytest.mark.quick
def test_a_file_can_hold_the_structure():
    structure = bs.HammersteinWiener(bs.StateSpace(2, delay=[1, 0]), ["backlash", None], "curve")
    assert structure.linear == bs.StateSpace(2, "output", delay=[1, 0])
    assert built(description(structure)) == structure


@pytest.mark.slow
def test_a_messy_log_works_from_fit_to_certificate(tmp_path):
    clean, truth = valve_record("dead_zone", 1)
    y = clean.y.copy()
    y[150:170], y[[60, 400]] = np.nan, 500.0
    data = bs.Data(y, clean.u, gaps="keep")
    post = bs.fit(bs.HammersteinWiener(bs.ProcessModel(2), "dead_zone"), data)
    assert post.diagnostics.converged and post.outliers[0].tolist() == [60, 400]
    for name, value in truth.items():
        median, lower, upper = post.summary().loc[name]
        assert abs(median - value) < upper - lower < 0.15 * abs(value)
    assert post.idata["posterior"]["gain"].dims == ("chain", "draw", "output", "input")
    assert bs.assess(post).level == "good"

    for horizon in (1, 4):
        certificate = bs.certify(post, horizon=horizon)
        assert post.map().noise_cov.item() < certificate.bound < certificate.baselines["mean"]
        assert certificate.prices["the channels' ranges"] > 10

    point = post.linearised(90.0)
    assert np.median(bs.dynamics(point).dc_gain) == pytest.approx(truth["gain[y0, u0]"], rel=0.05)
    assert bs.closed_loop(point, bs.tune_pi(point)).stable_probability == 1
    assert bs.plots.bode(point, ax=Figure()).shape == (2, 1)
    with pytest.raises(ValueError, match="its `source`"):
        bs.assess(point)
    with pytest.raises(ValueError, match="not Linearised"):
        bs.certify(point)
    with pytest.raises(bs.NotApplicableError, match=r"post.linearised\(u="):
        bs.tune_pi(post)
    further = bs.Data(clean.y, 1.2 * clean.u)
    for run in (
        lambda: bs.simulate(post, further),
        lambda: post.mep().simulate(further),
        lambda: post.linearised(120),
    ):
        with pytest.warns(bs.SysIdWarning, match="reaches 120, but the fitted record visited only 0 to 100"):
            run()

    assert "reaches 120" in " ".join(bs.assess(post, further).reasons)

    bs.report(post, page := tmp_path / "report.html")
    assert all(
        text in page.read_text() for text in ("input_low[u0]", "gain at 90", "What each nonlinear block")
    )
    bs.save(post, path := tmp_path / "fit.nc")
    loaded = bs.load(path)
    assert loaded.structure == post.structure
    assert_array_equal(loaded.mep().predict(data), post.mep().predict(data))
