"""The weights of a pool, its members' draws and its mean model, none of which needs sampling."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from plant_tests import Path
from rough_plants import rough_record
from scipy import signal

import bayes_sysid as bs
from bayes_sysid.data.feedback import detect_feedback
from bayes_sysid.families.process.candidates import ProcessCandidate
from bayes_sysid.families.process.form import PathForm, Shape
from bayes_sysid.inference.pool import shares_of
from bayes_sysid.least_squares.descent import descend, first_noise, trial_at
from bayes_sysid.least_squares.rows import Rows
from bayes_sysid.search.held_out import held_out
from bayes_sysid.search.mean_model import mean_model
from bayes_sysid.search.members import Weighed, rank
from bayes_sysid.search.weights import weights_of

ROWS = 600
RNG = np.random.default_rng(0)
U, OTHER = RNG.normal(size=(2, ROWS // 40)).repeat(40, axis=1)
U, NOISE = U - U[0], RNG.normal(size=(2, ROWS))


def ranked(data):
    return rank(Rows.of([data], False), detect_feedback([data]), data._channels)


def pooled_gains(ranking, data):
    rng, counts = np.random.default_rng(0), shares_of([own.weight for own in ranking.members], 200)
    pairs = zip(ranking.members, counts, strict=True)
    return np.array(
        [model.dc_gain()[0] for own, count in pairs for model in own.draws(count, data._channels, rng)]
    )


@pytest.mark.quick
def test_the_weights_by_hand():
    def weights(scores, errors, unsettled=(0.0, 0.0), prices=(0.0, 0.0)):
        errors = None if errors is None else np.array(errors)[:, None]
        return weights_of(np.array(scores), np.array(prices), errors, np.array(unsettled))

    def odds(*arguments, **options):
        return np.divide(*weights(*arguments, **options))

    assert odds([0, 1], [1, 1]) == pytest.approx(np.e)
    assert odds([0, 500], [1, 1]) == pytest.approx(np.exp(3))
    assert odds([0, 500], [1, 1], prices=[2, 2.5]) == pytest.approx(np.exp(3.5))
    assert odds([0, 500], [1.5, 1]) == pytest.approx(np.exp(3) / 1.5**8)
    assert odds([0, 0], [1, 1], unsettled=[0, 0.03]) == pytest.approx(4)
    assert weights([0, 500], None).tolist() == [1, 0]
    assert shares_of([0.5, 0.3, 0.2], 10) == [5, 3, 2] and shares_of([0.2, 0.8], 1) == [1, 0]


def lag_candidate(data, x=(3.0, 2.0)):
    rows = Rows.of([data], True)
    return ProcessCandidate(
        rows, [descend(trial_at(PathForm((Shape(1),)), rows, np.array(x), first_noise(1, False)))]
    )


@pytest.mark.quick
def test_a_members_draws_have_the_covariance_of_least_squares():
    data = bs.Data(5 + Path(2.0, 3.3, (10.0,)).response(U) + 0.1 * NOISE[0], U + 30, dt=2.0)
    candidate = lag_candidate(data)
    models = Weighed(candidate, None, 1.0, []).draws(300, data._channels, np.random.default_rng(0))
    forms = [model.to_continuous() for model in models]
    draws = np.array(
        [[f.numerators[0, 0, -1], f.dead_times[0, 0] / 2, f.denominators[0, 0, -2] / 2] for f in forms]
    )
    truth = np.array([2.0, 3.3, 10.0])
    nudged = [Path(a, b, (c,)).response(U) for a, b, c in truth + 1e-6 * np.eye(4, 3, -1)]
    table = np.column_stack([*((own - nudged[0]) / 1e-6 for own in nudged[1:]), np.ones(ROWS)])
    deviations = 0.1 * np.sqrt(np.diag(np.linalg.inv(table.T @ table)))[:3]
    assert_allclose(draws.std(axis=0), deviations, rtol=0.2)
    assert (np.abs(draws.mean(axis=0) - truth) < 3 * deviations).all()
    assert np.std(data.y - models[0].simulate(data, 0)) == pytest.approx(0.1, rel=0.1)


@pytest.mark.quick
def test_the_mean_model_has_the_mean_response_and_a_noise_model():
    paths = Path(2.0, 3.3, (10.0,)), Path(1.5, 30.7, (40.0,)), Path(1.6, 30.2, (41.0,))
    records = [bs.Data(5 + path.response(U) + 1e-4 * NOISE[0], U + 30) for path in paths]
    models = [
        lag_candidate(record, (path.dead_time, np.log(path.lags[0]))).model(record._channels)
        for record, path in zip(records, paths, strict=True)
    ]
    weights = [0.5, 0.3, 0.2]
    wander = signal.lfilter([0.05], [1, -0.9], NOISE[1])
    data = bs.Data(np.tensordot(weights, [record.y[:, 0] for record in records], 1) + wander, U + 30)
    mean = mean_model(models, weights, [data])
    assert_allclose(mean.step(300)[:, 0, 0], np.dot(weights, [path.step(300) for path in paths]), atol=5e-3)
    assert len(mean.delayed_plant.system.A) == 2  # two of the lags are nearly the same
    assert np.std(data.y - mean.predict(data)) == pytest.approx(0.05, rel=0.1)
    assert mean.noise_cov.item() == pytest.approx(0.05**2, rel=0.2)
    assert mean_model(models[1:2] * 2, [0.5, 0.5], [data]) is None


@pytest.mark.slow
def test_inputs_that_move_together_keep_both_paths_with_wide_bands():
    u = np.column_stack([U, 0.8 * U + 0.01 * NOISE[1]])
    y = (
        Path(1.0, 3.0, (10.0,)).response(u[:, 0])
        + Path(-3.0, 3.0, (10.0,)).response(u[:, 1])
        + 0.05 * NOISE[0]
    )
    data = bs.Data(y, u)
    gains = pooled_gains(ranked(data), data)
    low, high = np.quantile(gains, [0.05, 0.95], axis=0)
    assert gains.all() and (low < [1, -3]).all() and (high > [1, -3]).all()
    assert np.median(gains @ [1, 0.8]) == pytest.approx(-1.4, abs=0.03)


def test_a_load_that_passes_for_what_sets_two_inputs_apart_leaves_their_signs_open():
    """The load is the second input's own part through the plant, but for a half that no input explains."""
    own, unseen = (0.1 * np.random.default_rng(seed).normal(size=ROWS // 50).repeat(50) for seed in (2, 3))
    u, lag = np.column_stack([U, 0.8 * U + own]), Path(1.0, 3.0, (10.0,))
    data = bs.Data(lag.response(u @ [1.0, 1.0] - 1.5 * own + 1.5 * unseen) + 0.01 * NOISE[0], u)
    rows, start = Rows.of([data], True), np.array([3.0, 2.3, 3.0, 2.3])
    fit = ProcessCandidate(
        rows, [descend(trial_at(PathForm((Shape(1),) * 2), rows, start, first_noise(1, False)))]
    )
    member = Weighed(fit, fit.model(data._channels), 1.0, held_out(fit).refits)
    gains = [model.dc_gain()[0, 1] for model in member.draws(100, data._channels, np.random.default_rng(0))]
    low, middle, high = np.quantile(gains, [0.05, 0.5, 0.95])
    assert low < middle < 0 and high > 1


def test_a_slow_pole_that_follows_a_step_in_the_load_does_not_win_by_the_level():
    record = rough_record("levels", "load", 10)
    gains = pooled_gains(ranked(record.data), record.data) / record.gains
    assert np.median(gains) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("hold", [40, 10])
def test_a_plant_that_answers_within_the_row_is_no_loop(hold):
    u = np.random.default_rng(1).normal(size=ROWS // hold).repeat(hold)
    data = bs.Data(signal.lfilter([1.6], [1, -0.2], u) + 0.05 * NOISE[0], u)
    ranking = ranked(data)
    assert not detect_feedback([data]).found.any() and ranking.weighed[0].candidate.structure.feedthrough
    assert_allclose(np.quantile(pooled_gains(ranking, data), [0.05, 0.95]), 2, atol=0.04)
    assert ranking.errors.item() == pytest.approx(0.05, rel=0.15)
