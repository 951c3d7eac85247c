"""`identify(nonlinear=True)`: the pool's rules against hand-worked numbers, and whole searches."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

import bayes_sysid as bs
from bayes_sysid.inference.arguments import build_problem
from bayes_sysid.lti.guarded_mean import guarded_mean
from bayes_sysid.runtime.threads import float64
from bayes_sysid.search.nonlinear.candidates import Curved, _networks
from bayes_sysid.search.nonlinear.descent import Descent
from bayes_sysid.search.nonlinear.errors import memory_of, surprise
from bayes_sysid.search.nonlinear.starts import HeldOut, best_fits, held_out, missed_by
from bayes_sysid.search.nonlinear.weights import is_clearly_better, outweighs_a_loop


@pytest.mark.quick
def test_the_guarded_mean_is_the_mean_until_one_value_strays():
    values, weights = np.array([[1.0, 1], [2, 2], [3, 3], [4, 4], [5, 500]]), np.full(5, 0.2)
    expected = [3.0, (1 + 2 + 3 + 4 + 3 + 3 * 2) / 5]  # the median is 3, and four lie within 2 of it
    assert_allclose(guarded_mean(values, weights), expected)
    assert_allclose(jax.jit(guarded_mean)(values, weights), expected, rtol=1e-6)
    assert_array_equal(guarded_mean(values, np.eye(5)[4]), values[4])


@pytest.mark.quick
def test_errors_of_a_known_autoregression():
    white = np.random.default_rng(0).normal(size=(10_000, 20))
    coloured = signal.lfilter([1], [1, -0.8], white, axis=0)
    assert memory_of(coloured) == pytest.approx((1 + 0.8) / (1 - 0.8), rel=0.1)
    assert surprise(2 * coloured) - surprise(white) == pytest.approx(white.size * np.log(2), rel=0.01)

    held = HeldOut(5 * white, 5 * white, np.zeros(1), np.full(white.shape, 4.0**2))
    assert missed_by([held], [1.0]) == pytest.approx([3.0] * 20, rel=0.1)


def lagging(rows, seed, bend):
    """A lag behind a valve, with a sensor that reads its square as well."""
    rng = np.random.default_rng(seed)
    u = np.repeat(np.r_[-1, 1, rng.uniform(-1, 1, rows // 10 - 2)], 10)
    x = signal.lfilter([0, 0.2], [1, -0.8], u + bend * u**2)
    clean = x + bend * x**2 / 2
    return bs.Data(clean + 0.02 * rng.normal(size=rows), u), clean[:, None]


@pytest.mark.quick
@pytest.mark.parametrize(("needed", "highest"), [(0, 3), (6, 7)])
def test_the_order_rises_to_the_linear_models_although_no_state_pays_on_the_way(needed, highest):
    def network(form, smaller=()):
        return SimpleNamespace(structure=form, size=1.0 if form.order < 6 else 0.1, guesses=())

    found = _networks(network, bs.NonlinearStateSpace(1), needed, 8, to_beat=0.9)
    assert max(own.structure.order for own in found) == highest


@pytest.mark.quick
@pytest.mark.parametrize(("size", "is_better"), [(0.6, True), (3.0, False)])
def test_smaller_errors_count_for_nothing_if_new_inputs_would_scatter_the_fits(size, is_better):
    linear = np.random.default_rng(0).normal(size=(500, 1))
    candidate = SimpleNamespace(sizes=np.array([size]), fits=[SimpleNamespace(determined=np.ones(10))])
    assert is_clearly_better(candidate, linear, linear / 2) == is_better


def candidate_for(data):
    structure, rng = bs.NonlinearStateSpace(1), np.random.default_rng(0)
    descent = Descent.of(build_problem(structure, [data], disturbance="white", robust=False))
    fits = best_fits(descent, rng)
    return Curved(structure, "network", 0.0, descent, fits, held_out(descent, fits))


@pytest.mark.slow
@pytest.mark.newest
@float64
def test_a_candidates_draws_stay_near_it_and_only_a_bend_outweighs_a_loop():
    data, rng = lagging(400, 0, 0.4)[0], np.random.default_rng(1)
    bent, straight = candidate_for(data), candidate_for(lagging(400, 0, 0.0)[0])
    assert outweighs_a_loop(0.9, bent, rng)
    assert not outweighs_a_loop(0.5, bent, rng) and not outweighs_a_loop(0.9, straight, rng)

    widened = bent._replace(fits=[bent.fits[0]._replace(widening=100.0)])
    draws = widened.draws(20, rng).models(bent.descent.problem, None, np.eye(1) * 0.02**2)
    errors = [np.std((data.y - model.simulate(data))[20:]) for model in draws]
    assert 0.018 < min(errors) < max(errors) < 0.04


@pytest.mark.slow
def test_a_bent_plant_gets_a_nonlinear_pool_that_a_file_keeps(tmp_path):
    (data, _), (new, clean) = lagging(400, 0, 0.4), lagging(400, 1, 0.4)
    assert "bs.identify(data, nonlinear=True)" in str(bs.assess(bs.identify(data)))
    post = bs.identify(data, nonlinear=True)
    assert "not linear" in str(post) and sum(member.weight for member in post.pool) == pytest.approx(1)
    mean = post.mep()
    assert np.std(mean.simulate(new) - clean) < 0.015 and 0.8 < bs.simulate(post, new).coverage[0] < 0.98
    with jax.enable_x64(True):
        state = mean.initial_state(new)
        assert_allclose(mean.to_jax().predict(new.y, new.u, state), mean.predict(new, 1, state), atol=1e-8)
    for u in (-0.5, 0.5):
        gain = (1 + 0.8 * u) * (1 + 0.4 * (u + 0.4 * u**2))
        assert post.linearised(u).mep().dc_gain().item() == pytest.approx(gain, rel=0.1)

    certificate = bs.certify(post)
    assert certificate.prices["whether the model is linear"] == pytest.approx(np.log(4))
    assert certificate.prices["the choice of structure"] > 2
    assert 0.02**2 < bs.certify(post, estimate="mep").bound < 0.1 * data.y.var()

    bs.save(post, path := tmp_path / "pool.nc")
    loaded = bs.load(path)
    assert loaded.pool == post.pool
    assert_array_equal(loaded.mep().simulate(new), mean.simulate(new))
    assert_array_equal(bs.simulate(loaded, new).lower, bs.simulate(post, new).lower)


@pytest.mark.slow
def test_a_linear_plant_keeps_the_linear_answer_and_pays_for_the_question():
    data = lagging(400, 0, 0.0)[0]
    plain, either = bs.identify(data), bs.identify(data, nonlinear=True)
    assert_array_equal(either.mep().step(20), plain.mep().step(20))
    assert "the answer is linear" in str(either)
    assert bs.certify(either).prices["whether the model is linear"] == pytest.approx(np.log(2))
