"""Every family and loss, end to end, and the choice among structures."""

import concurrent.futures

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from plants import ARMAX_MODEL, armax_record, lag_record
from scipy import signal

import bayes_sysid as bs


@pytest.mark.slow
def test_armax_agrees_with_statsmodels():
    from statsmodels.tsa.arima.model import ARIMA

    y = 5 + signal.lfilter([1, 0.4], [1, -1.2, 0.5], np.random.default_rng(0).normal(size=3000))
    post = bs.fit(bs.ARMAX(2, 0, 1), bs.Data(y))
    theirs, model = ARIMA(y, order=(2, 0, 1)).fit(), post.map()
    ours = [*model.y_offset, *-np.poly(model.A)[1:], np.poly(model.predictor.A)[1], model.noise_cov[0, 0]]
    assert (np.abs(ours - theirs.params) < 0.25 * theirs.bse).all()
    assert post.diagnostics.converged and not bs.certify(post).vacuous


@pytest.mark.slow
def test_box_jenkins_separates_plant_from_noise():
    u, e = np.random.default_rng(1).normal(size=(2, 1500))
    data = bs.Data(signal.lfilter([0.3, 1], [1, -0.6], u) + signal.lfilter([1, 0.3], [1, -0.9], 0.2 * e), u)
    post = bs.fit(bs.BoxJenkins(1, 1, 1, 1, feedthrough=True), data)
    assert_allclose(
        post.map().impulse(6).ravel(), signal.lfilter([0.3, 1], [1, -0.6], np.eye(6)[0]), atol=0.02
    )
    assert_allclose(np.sort(post.map().poles().real)[-2:], [0.6, 0.9], atol=0.04)
    assert post.diagnostics.converged and bs.certify(post).bound < 1.6 * 0.04


@pytest.mark.slow
def test_a_grey_box_finds_its_physical_parameters():
    def matrices(time_constant, gain):
        return -1 / time_constant, gain / time_constant, jnp.ones(1), 0

    record = lag_record(300, state=4.0)
    priors = {"time_constant": dist.LogNormal(2.0, 1.0), "gain": dist.Gamma(2.0, 0.5)}
    post = bs.fit(bs.GreyBox(priors, matrices, continuous=True), bs.Data(record.y, record.u, dt=2.0))
    for name, truth in {"time_constant": -2 / np.log(0.8), "gain": 2.5}.items():
        draws = post.idata["posterior"][name].values
        assert abs(draws.mean() - truth) < 4 * draws.std() < 0.05 * truth
    assert bs.confidence_set(post).contains(bs.Model(0.8, 0.5, 1, 0))


@pytest.mark.slow
def test_huber_loss_shrugs_off_outliers(fir_posterior):
    data = lag_record()
    y = data.y + 30.0 * (np.arange(500) % 50 == 25)[:, None]
    robust, plain = (
        bs.fit(s, bs.Data(y, data.u), loss=loss, robust=False)
        for s, loss in [(bs.FIR(8), "huber"), (bs.FIR(20), "quadratic")]
    )
    errors = [
        np.linalg.norm(p.mep().impulse(8) - bs.Model(0.8, 0.5, 1, 0).impulse(8)) for p in (robust, plain)
    ]
    assert robust.diagnostics.converged and errors[0] < errors[1] / 3
    assert not bs.certify(robust).vacuous


@pytest.mark.slow
def test_stability_can_be_required():
    u, e = np.random.default_rng(3).normal(size=(2, 200))
    data = bs.Data(signal.lfilter([0, 0.5], [1, -1.0], u + e), u)
    free, held = (bs.fit(bs.ARX(1, 1), data, stable=stable) for stable in (False, True))
    assert free.diagnostics.unstable_share > 0.02 and held.diagnostics.unstable_share == 0
    assert held.map().stable and held.mep().stable and held.diagnostics.converged
    assert abs(held.map().poles()[0] - 1) < 0.05 and not bs.certify(held).vacuous


def test_evidence_finds_the_delay_and_the_certificate_pays_for_it():
    data = armax_record()
    late = bs.Data(data.y[:-2], data.u[2:])
    chosen = bs.select([bs.StateSpace(2, delay=d) for d in range(4)] + [bs.StateSpace(2, delay=900)], late)
    assert chosen.best.structure == chosen.ranking[0].structure == bs.StateSpace(2, delay=2)
    assert chosen.ranking[0].probability > 0.99 and "too short" in str(chosen)
    same_rows = bs.fit(chosen.best.structure, late[1:])  # the longest delay needs one more row of history
    assert chosen.ranking[0].log_evidence == pytest.approx(bs.evidence(same_rows).log_evidence, abs=0.3)
    assert bs.certify(chosen.best).prices["the choice of structure"] == pytest.approx(np.log(5))
    assert_allclose(chosen.best.map().impulse(9)[2:], ARMAX_MODEL.impulse(7), atol=0.1)


@pytest.fixture(params=["threads", "dask"])
def executor(request, monkeypatch):
    if request.param == "threads":
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            yield pool
        return
    import jax
    from distributed import Client, LocalCluster

    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", jax.config.jax_compilation_cache_dir)
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        yield client.get_executor()


@pytest.mark.slow
def test_a_fleet_equals_the_serial_fits_and_survives_a_bad_record(fir_posterior, executor):
    records = [lag_record(), bs.Data(np.ones(99), np.arange(99.0)), lag_record(seed=1)]
    first, failed, last = bs.fit_many(bs.FIR(20), records, executor=executor)
    assert isinstance(failed, bs.DataError) and "constant" in str(failed)
    assert_array_equal(first.draw().impulse(20), fir_posterior.draw().impulse(20))
    assert_array_equal(last.draw().impulse(20), bs.fit(bs.FIR(20), records[2]).draw().impulse(20))


def test_a_memory_mapped_record_is_not_copied(ss_posterior, tmp_path):
    data = armax_record()
    np.save(tmp_path / "log.npy", np.hstack([data.y, data.u]))
    table = np.load(tmp_path / "log.npy", mmap_mode="r")
    post = bs.fit(bs.StateSpace(2), bs.Data(table[:, 0], table[:, 1]))
    assert np.shares_memory(post.records[0].y, table)
    assert_allclose(post.map().impulse(9), ss_posterior.map().impulse(9), atol=1e-7)
