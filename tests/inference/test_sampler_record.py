"""What a posterior shows of its sampler and its temperature. No filler may pass for a measurement."""

import arviz as az
import numpy as np
import pytest
from helpers import ROOT, altered
from numpy.testing import assert_array_equal
from plants import A, lag_record

import bayes_sysid as bs
from bayes_sysid.inference.sampler_record import OF_ONE_STEP
from bayes_sysid.sampling.trace import Trace


@pytest.fixture(scope="module")
def exact():
    return bs.fit(bs.FIR(20, scale=2.0, decay=0.7), lag_record(), inverse_temperature=3000)


@pytest.mark.newest
def test_the_statistics_of_nuts_exist_only_where_it_took_a_step(ss_posterior):
    stats = {name: values.values for name, values in ss_posterior.idata["sample_stats"].data_vars.items()}
    stepped = stats["n_steps"] > 0
    assert "energy" not in stats and stepped.sum() == ss_posterior.diagnostics.transitions < stepped.size / 4
    for name in OF_ONE_STEP:
        assert_array_equal(np.isfinite(stats[name]), stepped)
    assert (stats["n_steps"] >= 2 ** (stats["tree_depth"] - 1))[stepped].all()  # its last doubling was begun
    assert 0.7 < np.nanmean(stats["acceptance_rate"]) < 0.97  # the steps are tuned to 0.85
    assert f"0 divergences in {stepped.sum()} steps of NUTS" in str(ss_posterior.diagnostics)
    assert az.summary(ss_posterior.idata, group="sample_stats", var_names=["lp"])["ess_bulk"].item() > 400


def test_a_thinned_draw_reports_its_last_step_of_nuts():
    steps = np.array([[3, 7, 0, 0, 0, 0, 0, 0, 1]])
    order, measured = np.arange(9)[None], np.where(steps, np.arange(9), np.nan)
    kept = Trace(order[..., None], order, measured, steps == 3, steps, measured, measured, order).thinned(3)
    for values in (kept.acceptance, kept.depth, kept.step_size):
        assert_array_equal(values, [[1, np.nan, 8]])
    assert_array_equal(
        [kept.potential[0], kept.steps[0], kept.diverging[0]], [[2, 5, 8], [10, 0, 1], [1, 0, 0]]
    )


@pytest.mark.newest
def test_exact_draws_claim_no_sampler(exact, tmp_path):
    bs.save(exact, tmp_path / "fit.nc")
    zeros = dict.fromkeys(
        ("lp", "energy", "diverging", "n_steps", "jumped", *OF_ONE_STEP), np.zeros((4, 500))
    )
    for post in exact, bs.load(tmp_path / "fit.nc"), altered(exact, statistics=zeros):
        checks = post.diagnostics
        assert "sample_stats" not in post.idata and checks.converged
        assert (checks.source, checks.divergences, checks.transitions) == ("exact", None, 0)
        assert "no sampler ran" in str(checks) and "divergences" not in str(checks) + post._repr_html_()


def test_the_filler_of_an_old_file_is_not_shown():
    """Earlier releases gave a draw without a step of NUTS a depth of 0, an acceptance of 1 and a random energy."""
    loaded = bs.load(ROOT / "tests" / "fixtures" / "format3.nc")
    stored, stepped = loaded._sample.statistics, np.tile(np.arange(10) % 5 == 0, (2, 1))
    assert "energy" in stored and "energy" not in loaded.idata["sample_stats"]
    assert_array_equal(loaded.idata["sample_stats"]["tree_depth"], stored["tree_depth"])

    filler = {"tree_depth": 0, "n_steps": 0, "acceptance_rate": 1.0}
    mixed = stored | {name: np.where(stepped, stored[name], value) for name, value in filler.items()}
    post = altered(loaded, statistics=mixed)
    assert post.diagnostics.transitions == 4
    for name in OF_ONE_STEP:
        assert_array_equal(post.idata["sample_stats"][name], np.where(stepped, stored[name], np.nan))
    hidden = altered(loaded, statistics=mixed | {"tree_depth": 0 * stored["tree_depth"]})
    assert set(hidden.idata["sample_stats"].data_vars) == {"lp", "diverging", "n_steps", "jumped"}


def test_a_gibbs_posterior_shows_its_temperature(exact, fir_posterior):
    assert exact.idata["constant_data"]["inverse_temperature"].item() == 3000
    assert all("inverse temperature 3000" in text for text in (repr(exact), exact._repr_html_()))
    assert "inverse_temperature" not in fir_posterior.idata["constant_data"]
    assert "temperature" not in repr(fir_posterior) + fir_posterior._repr_html_()


def test_a_state_space_posterior_prints_its_poles_gain_and_noise(ss_posterior):
    table, pole = ss_posterior.summary()["median"], np.roots(A)[0]
    truth = {"poles[0, real]": pole.real, "poles[0, imaginary]": abs(pole.imag), "noise_std[y0]": 0.3}
    for name, value in (truth | {"dc_gain[y0, u0]": 1.5 / sum(A)}).items():
        assert table[name] == pytest.approx(value, rel=0.03)
        assert f"{name}: {table[name]:.4g} (" in repr(ss_posterior)
