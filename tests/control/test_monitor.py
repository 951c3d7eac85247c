from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from plant_tests import Path as TruePath
from plants import TWO_BY_TWO, record_of

import bayes_sysid as bs
from bayes_sysid.checks.linear import steady_outputs, steady_point
from bayes_sysid.control.monitoring.paths import Path


def move_of(change, cause):
    return next(move for move in change.moves if move.cause == cause)


@pytest.mark.parametrize(
    ("stretches", "integrates", "lags"),
    [(True, False, (45, 15)), (False, False, (45, 10)), (True, True, (45, 15))],
)
def test_a_moved_path_is_the_plant_with_those_values(stretches, integrates, lags):
    old, new = TruePath(2, 10, (30, 10), integrates), TruePath(2.6, 14.5, lags, integrates)
    path, sizes = Path(0, old.step(600), integrates, 10, 30), np.array([0.3, np.log(1.5), 0.45])
    assert_allclose(
        path.moved_step(sizes, stretches, 900), new.step(900), atol=3e-3 * (30 if integrates else 1)
    )

    def response(plant, w):
        lagging = np.prod([1 + 1j * w * lag for lag in plant.lags], axis=0) * (1j * w) ** integrates
        return plant.gain * np.exp(-1j * w * (plant.dead_time + 0.5)) / lagging

    angles = np.geomspace(1e-3, 0.3, 20)
    moved = path.moved_response(partial(response, old), sizes, stretches, angles)
    assert_allclose(moved, response(new, angles), rtol=0.01)


@pytest.mark.parametrize("closed", [False, True])
@pytest.mark.parametrize(
    ("cause", "size"), [("gain", 1.3), ("time_constant", 1.3), ("dead_time", 0.3 * 12.4)]
)
def test_a_change_is_named_and_measured(rig, rig_posterior, cause, size, closed):
    new = rig.later(rig.changed(cause, 1.3), 0, 0.0, closed, np.random.default_rng(1))
    change = bs.monitor(rig_posterior, new)
    assert change.changed == [cause] and change.level == "care"
    assert move_of(change, cause).size == pytest.approx(size, rel=0.3 if cause == "dead_time" else 0.1)


@pytest.mark.slow
@pytest.mark.parametrize("closed", [False, True])
def test_an_offset_is_harmless_and_a_tripled_dead_time_is_not(rig, rig_posterior, pid, closed):
    def checked(path, offset):
        return bs.monitor(rig_posterior, rig.later(path, 700, offset, closed, np.random.default_rng(2)), pid)

    same, warmer, late = (
        checked(rig.path, 0.0),
        checked(rig.path, 1.0),
        checked(rig.changed("dead_time", 3), 0.0),
    )
    assert (same.changed, same.level, warmer.changed, warmer.level) == ([], "good", ["offset"], "good")
    assert (
        move_of(warmer, "offset").size == pytest.approx(1, abs=0.1) and move_of(warmer, "offset").row == 700
    )
    assert warmer.within_limit and np.median(warmer.peak_sensitivity) == pytest.approx(
        rig.peak(pid), rel=0.05
    )
    assert late.changed == ["dead_time"] and late.level == "bad" and not late.within_limit
    assert 550 < move_of(late, "dead_time").row < 900 and "NOT within" in str(late)


def test_the_changed_loop_is_the_true_one(rig, rig_posterior, pid):
    path = rig.changed("gain", 1.3)
    change = bs.monitor(rig_posterior, rig.later(path, 0, 0.0, True, np.random.default_rng(3)), pid)
    assert np.median(change.peak_sensitivity) == pytest.approx(rig._replace(path=path).peak(pid), rel=0.05)


def test_a_quiet_record_cannot_tell_but_shows_its_noise(rig, rig_posterior):
    rng = np.random.default_rng(4)
    quiet = rig.test(np.zeros(800), rng)
    change = bs.monitor(rig_posterior, quiet)
    assert change.unknown == ["gain", "time_constant", "dead_time"] and not change.changed
    assert change.level == "care" and "cannot tell" in str(change)
    noisy = quiet.y[:, 0] + 0.03 * rng.normal(size=800) * (np.arange(800) >= 500)
    move = move_of(bs.monitor(rig_posterior, bs.Data(noisy, quiet.u)), "noise")
    assert move.state == "moved" and 3 < move.size < 6 and abs(move.row - 500) < 10


def test_gaps_and_spikes_change_nothing(rig, rig_posterior):
    rng = np.random.default_rng(5)
    new = rig.later(rig.path, 0, 0.0, False, rng)
    y = new.y[:, 0] + 2.0 * (rng.random(len(new)) < 0.01)
    y[rng.random(len(y)) < 0.08], y[400:460] = np.nan, np.nan
    change = bs.monitor(rig_posterior, bs.Data(y, new.u, gaps="keep"))
    assert change.level == "good" and not change.changed and "set aside" in str(change)


def test_the_path_is_named_among_several(mimo_posterior):
    weaker = bs.Model(
        TWO_BY_TWO.A, TWO_BY_TWO.B * [1, 0.6], TWO_BY_TWO.C, 0, TWO_BY_TWO.K, noise_cov=TWO_BY_TWO.noise_cov
    )
    moved = [
        move for move in bs.monitor(mimo_posterior, record_of(weaker, 300, 1)).moves if move.state == "moved"
    ]
    assert [(move.cause, move.input) for move in moved] == [("gain", "u1")] * 2
    assert_allclose([move.size for move in moved], 0.6, atol=0.06)


def test_an_integrator_leaves_the_levels_of_other_paths_as_they_are():
    tank = bs.Model(np.diag([1.0, 0.5]), [[0.1, 0.0], [1.0, 2.0]], np.eye(2), 0, u_offset=[3.0, 1.0])
    u = np.array([5.0, 2.0])
    assert_allclose(steady_outputs(tank, u), [0.0, 2 * 2 + 4 * 1], atol=1e-5)
    assert_allclose(steady_point(tank, u), [[0.0, 4 * 1], [3.0, 2.0]], atol=1e-5)
