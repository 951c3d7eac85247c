"""What `fit` does unasked: it chooses a disturbance and sets spikes aside, says so, and pays for it."""

import math

import jax
import numpy as np
import pytest
from helpers import flat
from numpyro.infer.util import log_density
from plants import lag_record, with_holes
from scipy import signal

import bayes_sysid as bs
from bayes_sysid.core import tables
from bayes_sysid.inference.arguments import build_problem
from bayes_sysid.inference.exploration import explore
from bayes_sysid.inference.posterior import sample_of
from bayes_sysid.runtime.batches import take_rows
from bayes_sysid.search.colour import disturbance_for

SPIKES = [100, 333]


def wandering_record(seed=0):
    """A lag with a gain of 2.5, under noise with a pole at 0.95."""
    record, rng = lag_record(seed=seed), np.random.default_rng([1, seed])
    return bs.Data(record.y[:, 0] + signal.lfilter([0.1], [1, -0.95], rng.normal(size=500)), record.u)


def spiked(record):
    y = record.y.copy()
    y[SPIKES] += 20
    return bs.Data(y, record.u)


@pytest.fixture(scope="module")
def disturbed():
    return bs.fit(bs.FIR(20), wandering_record())


def test_a_clean_record_gets_the_draws_of_the_plain_fit(fir_posterior):
    plain = bs.fit(bs.FIR(20), lag_record(), disturbance="white", robust=False)
    np.testing.assert_array_equal(flat(fir_posterior, "coefficients"), flat(plain, "coefficients"))
    assert (fir_posterior.disturbance, fir_posterior.faults) == ("white", [])
    paid, free = (bs.certify(post).prices for post in (fir_posterior, plain))
    assert {name: paid[name] for name in paid.keys() - free.keys()} == pytest.approx(
        {"the kind of disturbance": -math.log(0.8), "the handling of spikes": -math.log(0.9)}
    )


def test_coloured_errors_get_a_disturbance_whose_band_is_that_of_generalised_least_squares(disturbed):
    assert disturbed.disturbance == "slow" and "so a slow disturbance was added" in repr(disturbed)
    assert "slow disturbance was added" in disturbed._repr_html_()
    u, rows = disturbed.records[0].u[:, 0], np.arange(19, 500)
    X = np.column_stack([u[rows[:, None] - np.arange(20)], np.ones(len(rows))])
    noise = 0.01 / (1 - 0.95**2) * 0.95 ** np.abs(rows[:, None] - rows) + 0.05**2 * np.eye(len(rows))
    deviation = np.sqrt(np.linalg.inv(X.T @ np.linalg.solve(noise, X))[:20, :20].sum())
    gains = flat(disturbed, "dc_gain")
    assert gains.std() == pytest.approx(deviation, rel=0.35) and abs(gains.mean() - 2.46) < 3 * gains.std()


@pytest.mark.parametrize("estimate", ["posterior", "map"])
def test_the_disturbance_is_paid_for_by_every_estimate(disturbed, estimate):
    assert bs.certify(disturbed, estimate=estimate).prices["the kind of disturbance"] == pytest.approx(
        math.log(10)
    )


def test_the_numpyro_model_makes_the_same_choices(disturbed):
    sample = sample_of(disturbed)
    draws = sample.draws.spread_out(3)
    sites, expected = sample.problem.sites(draws), sample.log_densities(draws)[0] - sample.problem.log_units
    with jax.enable_x64(True):
        model = bs.numpyro_model(bs.FIR(20), wandering_record())
        density = jax.jit(lambda values: log_density(model, (), {}, values)[0])
        for index in range(3):
            scale = sample.problem.design.coefficient_prior(take_rows(draws.params, index), np.ones(2)).scale
            found = density(take_rows(sites, index)) - np.log(scale).sum()
            assert float(found) == pytest.approx(expected[index], abs=1e-5)


@pytest.mark.filterwarnings("ignore::bayes_sysid.ConvergenceWarning")
@pytest.mark.slow
def test_samples_of_that_model_come_back_with_their_disturbance(disturbed):
    mine = bs.from_numpyro(disturbed.idata, bs.FIR(20), wandering_record())
    assert mine.disturbance == "slow"
    np.testing.assert_allclose(flat(mine, "dc_gain"), flat(disturbed, "dc_gain"))
    with pytest.raises(bs.NotApplicableError, match='Fit with disturbance="white"'):
        bs.certification.ridge_certificate(mine, noise_bound=1.0, norm_bound=10.0)


def test_spikes_are_set_aside_and_named(fir_posterior, tmp_path):
    post = bs.fit(bs.FIR(20), spiked(lag_record()))
    bs.save(post, tmp_path / "fit.nc")
    for own in (post, bs.load(tmp_path / "fit.nc")):
        (fault,) = own.faults
        assert (fault.kind, fault.record, fault.channel, fault.rows.tolist()) == ("spike", 0, "y0", SPIKES)
        assert (
            "set aside: output 'y0' has spikes at rows 100 and 333" in repr(own)
            and own.disturbance == "white"
        )
    gains, clean = flat(post, "dc_gain"), flat(fir_posterior, "dc_gain")
    assert abs(gains.mean() - clean.mean()) < 0.5 * clean.std() and gains.std() < 1.15 * clean.std()
    certificate = bs.certify(post)
    assert certificate.prices["the handling of spikes"] == pytest.approx(math.log(10))
    assert certificate.rows == bs.certify(fir_posterior).rows


@pytest.mark.parametrize(
    ("structure", "options"),
    [
        (bs.FIR(20), {"inverse_temperature": 100.0}),
        (bs.ProcessModel(1), {"inverse_temperature": 100.0}),
        (bs.FIR(3, prior=bs.GaussianPrior(0.0, 1.0)), {}),
        (bs.FIR(3, prior=bs.UniformPrior(1.0)), {}),
        (bs.FIR(20), {"disturbance": "white", "robust": False}),
    ],
)
def test_nothing_is_added_to_a_posterior_that_is_defined_exactly(structure, options):
    given = build_problem(structure, spiked(wandering_record()), **options).given
    assert (given.disturbance, given.robust) == ("white", False)


def test_a_disturbance_that_is_too_large_to_fit_is_left_out_aloud(monkeypatch):
    monkeypatch.setattr(tables, "MAX_TABLE", 50_000)
    with pytest.warns(bs.SysIdWarning, match="bands too narrow.*coloured errors.*limited to"):
        found = explore(build_problem(bs.FIR(20), wandering_record()), np.random.default_rng(0))
    assert found.problem.design.disturbance_kind is None


@pytest.mark.parametrize("missing", [0.0, 0.3])
def test_each_kind_of_noise_gets_its_disturbance(missing):
    def kinds(shape):
        records = (bs.Data(shape(*np.random.default_rng(seed).normal(size=(2, 600)))) for seed in range(12))
        return {disturbance_for([with_holes(record, missing)], 2)[0] for record in records}

    assert kinds(lambda e, _: e) == {"white"}
    assert kinds(lambda e, w: e + 0.1 * w.cumsum()) == {"slow"}
    assert kinds(lambda e, _: signal.lfilter([1], [1, -1.2, 0.8], e)) == {"coloured"}


def test_an_input_that_was_stepped_before_the_log_is_asked_for_its_earlier_level():
    y = 20 + 2 * (1 - np.exp(-np.arange(100) / 20))
    with pytest.raises(bs.DataError, match="give its earlier level: put a row in front"):
        build_problem(bs.ProcessModel(1), bs.Data(y, np.ones(100)))
    assert build_problem(bs.ProcessModel(1), bs.Data(np.r_[y[0], y], np.r_[0, np.ones(100)])).design.steady
