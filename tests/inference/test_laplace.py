"""The quick answer."""

import math

import numpy as np
import pytest
from helpers import flat
from plants import armax_record

import bayes_sysid as bs
from bayes_sysid.inference import rounds
from bayes_sysid.inference.arguments import build_problem
from bayes_sysid.inference.fit import run_sampler
from bayes_sysid.sampling.importance import flattened


@pytest.fixture(scope="module")
def quick():
    return bs.fit(bs.StateSpace(2), armax_record(), sampler="laplace")


def test_its_draws_match_those_of_the_chains(quick, ss_posterior):
    ours, theirs = (flat(post, "impulse_response")[:, :10, 0, 0] for post in (quick, ss_posterior))
    assert (np.abs(ours.mean(axis=0) - theirs.mean(axis=0)) < 0.25 * theirs.std(axis=0)).all()
    np.testing.assert_allclose(ours.std(axis=0), theirs.std(axis=0), rtol=0.15)


def test_it_is_labelled_approximate_and_invents_no_statistics(quick, tmp_path):
    bs.save(quick, tmp_path / "fit.nc")
    for post in (quick, bs.load(tmp_path / "fit.nc")):
        found = post.diagnostics
        assert found.source == "laplace" and found.pareto_k < 0.7 and math.isnan(found.r_hat)
        assert (
            "approximate" in repr(post)
            and list(post.idata["sample_stats"].data_vars) == ["lp"]
            and found.divergences is None
        )


def test_its_certificate_speaks_of_fresh_draws_of_known_density(quick):
    found = bs.certify(quick)
    assert "fitted to the posterior" in found.details["subject"] and found.guarantee
    assert found.prices["the kind of draws"] == pytest.approx(math.log(10))


@pytest.mark.quick
def test_weights_that_rest_on_a_few_draws_are_flattened():
    log_weights = np.r_[50 * np.random.default_rng(0).normal(size=1000), -np.inf]
    weights = flattened(log_weights)
    assert 1 / (weights @ weights) == pytest.approx(200, rel=0.05) and weights[-1] == 0
    np.testing.assert_allclose(flattened(np.log([1.0, 3.0])), [0.25, 0.75])


def test_a_brief_run_that_would_exceed_its_budget_falls_back_on_it(monkeypatch):
    problem = build_problem(bs.StateSpace(2), armax_record())
    assert run_sampler(problem, 4, None, 0, False, brief=True).diagnostics.source == "chains"
    monkeypatch.setattr(rounds, "BRIEF_WORK", 100.0)
    assert run_sampler(problem, 4, None, 0, False, brief=True).diagnostics.source == "laplace"
