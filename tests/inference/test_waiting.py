"""Time limits and notes on a long wait. The clock is replaced, so nothing here depends on the machine's speed."""

import logging
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import flat
from plants import armax_record

import bayes_sysid as bs
from bayes_sysid.runtime import waiting
from bayes_sysid.sampling import chain
from bayes_sysid.sampling.chains import Chains
from bayes_sysid.sampling.sampler import FEWEST_DRAWS
from bayes_sysid.sampling.walkers import STAGE_LENGTH, Walkers


@pytest.fixture
def clock(monkeypatch):
    """It stands still until a test sets `now`."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(waiting, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(waiting, "LONG_WAIT", 1e6)
    return clock


def cut_short(**options):
    with pytest.warns(bs.ConvergenceWarning, match="`time_limit` ran out"):
        post = bs.fit(bs.StateSpace(2), armax_record(), seed=0, **options)
    assert post.diagnostics.timed_out and not post.diagnostics.converged
    return post


def test_a_limit_that_is_not_reached_changes_nothing(ss_posterior):
    post = bs.fit(bs.StateSpace(2), armax_record(), seed=0, time_limit=1e6)
    assert post.diagnostics == ss_posterior.diagnostics
    np.testing.assert_array_equal(flat(post, "dc_gain"), flat(ss_posterior, "dc_gain"))


def test_with_no_time_at_all_there_is_still_a_model_and_a_certificate(ss_posterior, tmp_path):
    post = cut_short(time_limit=1e-9)
    assert post.idata["posterior"]["dc_gain"].shape[:2] == (4, FEWEST_DRAWS)
    assert np.isfinite(post.mep().simulate(armax_record())).all()
    assert "a density fitted to the posterior" in str(bs.certify(post)).replace("\n  ", " ")
    bs.save(post, tmp_path / "fit.nc")
    assert bs.load(tmp_path / "fit.nc").diagnostics == post.diagnostics
    with pytest.raises(bs.DataError, match="within the `time_limit`"):
        bs.select([bs.StateSpace(2)], armax_record(), time_limit=1e-9)


def test_chains_that_are_cut_keep_the_draws_that_all_have_made(ss_posterior, clock, monkeypatch):
    sample, done, meeting = Chains.sample, threading.local(), threading.Barrier(4, timeout=300)

    def is_up_after_some_iterations():
        done.count = getattr(done, "count", 0) + 1
        if done.count == 400:  # a draw takes up to four iterations
            meeting.wait()  # which would never end unless the chains ran abreast
            clock.now = 2.0
        return waiting.time_is_up()

    def sample_to_the_limit(*args):
        monkeypatch.setattr(chain, "time_is_up", is_up_after_some_iterations)
        return sample(*args)

    monkeypatch.setattr(Chains, "sample", sample_to_the_limit)
    cut, whole = (post.idata["posterior"]["noise_scale"] for post in (cut_short(time_limit=1), ss_posterior))
    assert 99 <= cut.shape[1] < 500
    np.testing.assert_array_equal(cut, whole[:, : cut.shape[1]])


def test_a_round_that_is_cut_gives_way_to_the_one_before(ss_posterior, clock, monkeypatch):
    monkeypatch.setattr("bayes_sysid.sampling.diagnostics.MIN_ESS", np.inf)
    monkeypatch.setattr(Chains, "learn", lambda *_: setattr(clock, "now", 2.0))
    np.testing.assert_array_equal(flat(cut_short(time_limit=1), "dc_gain"), flat(ss_posterior, "dc_gain"))


@pytest.mark.slow
def test_walkers_stop_at_the_limit_and_agree_with_the_chains(ss_posterior, clock, monkeypatch):
    run, runs = Walkers._run, []
    monkeypatch.setattr("bayes_sysid.sampling.sampler.STILL", 0.5)  # so that each iteration gives a draw

    def run_to_the_limit(walkers, moves, gains, *args):
        runs.append(not gains.any())
        clock.now = 2.0 * (sum(runs) > 8)
        return run(walkers, moves, gains, *args)

    monkeypatch.setattr(Chains, "warm_up", lambda *_, give_up: give_up())
    monkeypatch.setattr(Walkers, "_run", run_to_the_limit)
    post = cut_short(time_limit=1)
    assert post.idata["posterior"]["noise_scale"].shape[:2] == (4, 9 * STAGE_LENGTH)
    for name in ("dc_gain", "noise_scale"):
        walked, chained = flat(post, name), flat(ss_posterior, name)
        assert abs(walked.mean() - chained.mean()) < 0.2 * chained.std()
        assert walked.std() == pytest.approx(chained.std(), rel=0.15)


def test_a_long_wait_is_reported(monkeypatch, caplog):
    monkeypatch.setattr(waiting, "LONG_WAIT", 1e-4)
    with caplog.at_level(logging.WARNING, "bayes_sysid"):
        bs.fit(bs.StateSpace(2), armax_record(), seed=0)
    assert "and is searching and compiling. With a time limit" in caplog.text
