"""Exports as other tools read them, planned runs, and the commands that work on a saved posterior."""

import contextlib
import io
import json

import control
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal
from scipy.io import loadmat

import bayes_sysid as bs
from bayes_sysid.cli import main


def run(*words):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        code = main(list(map(str, words)))
    return code, out.getvalue() + err.getvalue()


def read_back(path):
    if path.suffix == ".json":
        return json.loads(path.read_text())
    found = loadmat(path, simplify_cells=True)
    for own in (found, *found["draws"]):
        own["paths"] = np.atleast_1d(own["paths"])
    return found


def matrices(entry):
    A = np.atleast_2d(entry["A"])
    return (
        A,
        np.reshape(entry["B"], (len(A), -1)),
        np.reshape(entry["C"], (-1, len(A))),
        np.atleast_2d(entry["D"]),
    )


@pytest.mark.parametrize("suffix", [".mat", ".json"])
@pytest.mark.parametrize("name", ["rig_posterior", "mimo_posterior", "fir_posterior"])
def test_an_export_gives_the_step_response_in_each_of_its_forms(name, suffix, request, tmp_path):
    post, times = request.getfixturevalue(name), np.arange(80)
    bs.export(post, path := tmp_path / f"model{suffix}", draws=2, step_response=80)
    found, steps = read_back(path), post.map().step(80)
    whole = control.step_response(control.ss(*matrices(found["plant"]), found["Ts"]), times, squeeze=False)
    assert_allclose(np.moveaxis(whole.outputs, -1, 0), steps, atol=1e-9)
    assert_allclose(np.reshape(found["step_response"]["step"], steps.shape), steps)
    assert_allclose(found["y_offset"], post.map().y_offset)
    for entry, model in zip([found, *found["draws"]], [post.map(), *post.models(2)], strict=True):
        for own, step in zip(entry["paths"], model.step(80).reshape(80, -1).T, strict=True):
            late = signal.dlsim((*matrices(own), 1), 1.0 * (times >= own["delay_samples"]))[1]
            assert_allclose(late[:, 0], step, atol=1e-9)
            assert ("dead_time" in own) == (name != "fir_posterior")
            if "dead_time" in own:
                since = times - own["dead_time"]
                fine = np.arange(0, 80, 0.02)
                smooth = control.step_response(control.tf(own["numerator"], own["denominator"]), fine).outputs
                assert_allclose(np.interp(since, fine, smooth, left=0), step, atol=1e-4)


def test_an_export_keeps_names_and_sets_the_dead_time_and_the_disturbance_apart(rig_posterior, tmp_path):
    bs.export(rig_posterior, tmp_path / "model.mat", draws=2)
    found = read_back(tmp_path / "model.mat")
    assert (found["output_names"], found["output_units"], found["time_unit"]) == ("heat", "°C", "s")
    own, noise = found["paths"][0], found["disturbance"]
    assert len(own["A"]) <= 3 and own["delay_samples"] == np.floor(own["dead_time"])
    taps = signal.dimpulse((noise["A"], noise["K"][:, None], noise["C"][None], 1, 1), n=50)[1][0]
    assert_allclose(noise["noise_cov"] * np.sum(taps**2), rig_posterior.map().noise_variance(50, None)[-1])


def test_a_planned_run_starts_steady(rig, rig_posterior):
    moves = np.repeat([0.0, 1.0, -0.5], 100)
    band = bs.simulate(rig_posterior, u=30.5 + moves)
    truth = (50 + 0.5 * rig.path.gain + rig.path.response(moves))[:, None]
    assert_allclose(band.mean, truth, atol=0.06)
    assert np.ptp(band.mean[:100]) < 1e-6 and band.coverage is None
    assert np.mean((band.lower < truth) & (truth < band.upper)) > 0.9
    with pytest.raises(ValueError, match="either a record"):
        bs.simulate(rig_posterior)


@pytest.mark.slow
def test_the_commands_go_from_a_fit_to_next_months_check(rig, rig_posterior, tmp_path):
    bs.save(rig_posterior, saved := tmp_path / "fit.nc")
    code, text = run("tune", saved, "--out", settings := tmp_path / "pid.json")
    assert code == 0 and f"gain {json.loads(settings.read_text())['gain']:.4g} % per °C" in text
    assert run("tune", saved, "--pi", "--out", settings)[0] == 5

    assert (
        run("design", saved, "--rows", 300, "--amplitude", 2, "--centre", 30, "--out", tmp_path / "plan.csv")[
            0
        ]
        == 0
    )
    plan = pd.read_csv(tmp_path / "plan.csv")
    assert list(plan) == ["time (s)", "valve (%)"] and len(plan) == 300 and np.ptp(plan["valve (%)"]) == 4
    assert run("export", saved, "--step-response", "--out", tmp_path / "a.mat", tmp_path / "a.json")[0] == 0
    assert read_back(tmp_path / "a.json")["step_response"]["step"][-1] == [[pytest.approx(-1.5, rel=0.05)]]

    for factor, offset, expected in ((1.0, 1.0, 0), (1.3, 0.0, 7), (3.0, 0.0, 8)):
        new = rig.later(rig.changed("dead_time", factor), 0, offset, True, np.random.default_rng(1))
        table = pd.DataFrame({"time": np.arange(len(new)), "valve": new.u[:, 0], "heat": new.y[:, 0]})
        table.to_csv(log := tmp_path / "new.csv", index=False)
        code, text = run("monitor", saved, log, "--controller", settings)
        assert code == expected, text
    settings.write_text('{"gain": -0.3, "integral_time": 60}')
    assert run("monitor", saved, log, "--controller", settings)[0] == 7


def test_a_standard_signal_needs_no_posterior_and_its_names_stay_text(tmp_path):
    words = (
        "design",
        "--amplitude",
        1,
        "--settling-time",
        30,
        "--inputs",
        "=1+1",
        "--out",
        tmp_path / "plan.csv",
    )
    assert run(*words)[0] == 0 and list(pd.read_csv(tmp_path / "plan.csv")) == ["time", "'=1+1"]
    assert run("design", "--out", tmp_path / "other.csv") == (
        2,
        "error: Without a posterior, give --amplitude and a rough --settling-time.\n",
    )


@pytest.mark.slow
def test_the_command_keeps_a_process_model_within_bounds(rig, tmp_path):
    data = rig.test(np.repeat([0.0, 1.0], [30, 50]), np.random.default_rng(0))
    pd.DataFrame({"u": data.u[:, 0], "y": data.y[:, 0]}).to_csv(log := tmp_path / "log.csv", index=False)
    words = "fit", log, "--inputs", "u", "--outputs", "y", "--train", 1, "--out", tmp_path
    bounds = "--gain-bounds", -1.6, -1.4, "--lag-bounds", 15, 40, "--dead-time-bounds", 11, 14
    assert run(*words, *bounds)[0] == 2
    assert run(*words, *bounds, "--model", "process")[0] == 0
    draws = bs.load(tmp_path / "posterior.nc").idata["posterior"]
    for name, low, high in (("gain", -1.6, -1.4), ("time_constant", 15, 40), ("dead_time", 11, 14)):
        assert low <= draws[name].min() < draws[name].max() <= high
