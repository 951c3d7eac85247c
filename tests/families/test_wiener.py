"""The Wiener model, against a plain recursion, and from a messy log to a certificate."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayes_sysid as bs
from bayes_sysid.core.prior_draws import draw_from_prior
from bayes_sysid.inference.arguments import build_problem
from bayes_sysid.storage.objects import built, description

CURVES = {
    "tanh": lambda x: 50 + 30 * np.tanh((x - 50) / 30),
    "arctan": lambda x: 50 + 60 / np.pi * np.arctan(np.pi * (x - 50) / 60),
    "clip": lambda x: min(max(x, 20), 80),
}


def response(curve, u, gain, bias, times, dt):
    """Of one output with the limits 20 and 80, whose lags start midway between them."""
    x, y = [50.0] * len(times), []
    for row in u:
        y.append(CURVES[curve](x[-1]))
        for k, time in enumerate(times):
            target = x[k - 1] if k else bias + np.dot(gain, row)
            x[k] += (1 - np.exp(-dt / time)) * (target - x[k])
    return np.array(y)


@pytest.mark.parametrize(
    "curve, lags",
    [("tanh", 2), *(pytest.param(*case, marks=pytest.mark.slow) for case in [("arctan", 3), ("clip", 1)])],
)
def test_a_draw_follows_the_plain_recursion(curve, lags):
    rng = np.random.default_rng(0)
    record = bs.Data(rng.uniform(20, 80, (60, 2)), np.repeat(rng.normal(size=(6, 3)), 10, axis=0), dt=0.5)
    problem = build_problem(bs.Wiener(curve, (20, 80), lags), record, disturbance="white", robust=False)
    model = problem.models(draw_from_prior(problem, rng, 1))[0]
    sites, simulated = model.params, model.simulate(record, 0)
    assert np.ptp(simulated) > 10
    for i in range(2):
        times = np.cumprod([sites["time_constant"][i], *(sites["lag_ratio"][i] if lags > 1 else [])])
        assert_allclose(
            simulated[:, i], response(curve, record.u, sites["gain"][i], sites["bias"][i], times, 0.5)
        )
    assert_array_equal(model.predict(record, 1, 0), simulated)


@pytest.mark.parametrize(
    "arguments, named",
    [
        (("sine", (0, 1)), "curve"),
        (("tanh", 1), "limits"),
        (("tanh", (1, 0)), "limits"),
        (("tanh", (0, 1), 4), "lags"),
    ],
)
def test_wrong_arguments_are_named(arguments, named):
    with pytest.raises(ValueError, match=named):
        bs.Wiener(*arguments)


def test_limits_in_other_units_are_refused_but_spikes_are_not():
    y = np.linspace(0, 100, 50)
    with pytest.raises(bs.DataError, match="'y0' has 49 values far outside `limits`"):
        bs.fit(bs.Wiener("tanh", (0, 1)), bs.Data(y))
    y[[3, 30]] = 999
    bs.Wiener("tanh", (0, 100)).check_record(bs.Data(y))


def test_a_file_can_hold_the_structure():
    structure = bs.Wiener("clip", [0, 5], lags=2)
    assert built(description(structure)) == structure


@pytest.mark.slow
def test_a_log_with_gaps_and_drift_works_from_fit_to_certificate(tmp_path):
    levels, white, steps = np.random.default_rng(0).standard_normal((3, 400))
    u = 10 + 4 * levels[np.arange(400) // 20, None]
    y = response("tanh", u, [6.0], -10.0, [12.0], 2.0) + 0.5 * white + 0.1 * steps.cumsum()
    y[150:170] = y[5::17] = np.nan
    data = bs.Data(y, u, dt=2.0, gaps="keep")
    post = bs.fit(bs.Wiener("tanh", (20, 80)), data)
    assert post.diagnostics.converged and post.disturbance != "white"
    for name, truth in {"gain": 6.0, "bias": -10.0, "time_constant": 12.0}.items():
        draws = post.idata["posterior"][name].values
        assert abs(draws.mean() - truth) < 3.5 * draws.std() < 0.3 * abs(truth)
    assert bs.assess(post).level == "good"

    certificate = bs.certify(post)
    assert 0.5**2 < certificate.bound < certificate.baselines["persistence"]
    bs.report(post, page := tmp_path / "report.html")
    assert "time_constant[0]" in page.read_text() and "What is guaranteed?" in page.read_text()
    assert "A Wiener model with 1 lag and the curve tanh" in page.read_text()
    bs.save(post, path := tmp_path / "fit.nc")
    loaded = bs.load(path)
    assert loaded.structure == post.structure
    assert_array_equal(loaded.mep().predict(data), post.mep().predict(data))
