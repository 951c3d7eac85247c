"""A fit sees a grey box's function as it is at the call, and keeps it so."""

import pickle

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_array_equal
from plants import lag_record

import bayes_sysid as bs
from bayes_sysid.inference.arguments import build_problem

GAINS = {"number": 1.0, "array": np.ones(1)}


def lag(b):
    return 0.8, b * GAINS["number"] * GAINS["array"], 1.0, 0


BOX = bs.GreyBox({"b": dist.Normal(0, 3)}, lag)


@pytest.fixture(autouse=True)
def own_gains(monkeypatch):
    monkeypatch.setitem(GAINS, "number", 1.0)
    monkeypatch.setitem(GAINS, "array", np.ones(1))


@pytest.mark.slow
def test_a_changed_global_reaches_the_next_fit_and_no_earlier_one(tmp_path):
    first = bs.fit(BOX, lag_record())
    sent = pickle.dumps(first)
    bs.save(first, tmp_path / "fit.nc")
    assert_array_equal(pickle.loads(sent).map().B, first.map().B)

    GAINS["number"] = 4.0
    second = bs.fit(BOX, lag_record(200))
    for post, b in ((first, 0.5), (second, 0.125)):
        assert post.structure is BOX and post.map().B.item() == pytest.approx(0.5, abs=0.01)
        assert float(post.idata["posterior"]["b"].mean()) == pytest.approx(b, rel=0.02)
    band = bs.confidence_set(first).impulse_band(2)  # this compiles only now
    assert 0.47 < band.lower[1].item() < 0.5 < band.upper[1].item() < 0.53
    with pytest.raises(bs.DataError, match="does not reproduce"):
        bs.load(tmp_path / "fit.nc", structure=BOX)
    with pytest.raises(ValueError, match="now computes something else"), jax.enable_x64(True):
        pickle.loads(sent)._sample.problem.design.template({"b": 1.0})


def test_only_an_unchanged_box_shares_compiled_code():
    def design():
        return build_problem(BOX, lag_record()).design

    before = design()
    assert design() == before
    GAINS["array"][0] = 1 + 1e-12
    assert design() != before
