"""Each sensor fault is named with its rows, and what a sound plant does is none."""

import numpy as np
import plants
import pytest
from plant_families import MAIN, case_of
from plants import armax_record, with_holes
from rough_plants import INPUTS, PLANT_TROUBLES, SENSOR_FAULTS, rough_record
from scipy import signal

import bayes_sysid as bs
from bayes_sysid.cleaning import faults
from bayes_sysid.cleaning.faults import find_faults
from bayes_sysid.data.repairs import repaired

pytestmark = pytest.mark.quick
ROWS, POLE = 600, np.exp(-0.1)
RNG = np.random.default_rng(0)
U, NOISE = RNG.normal(size=ROWS // 40).repeat(40), 0.05 * RNG.normal(size=ROWS)
CLEAN = signal.lfilter([0, 0, 0, 0, 2 - 2 * POLE], [1, -POLE], U)


def found(y, u=U):
    return {
        (fault.kind, fault.channel): fault.rows.tolist()
        for fault in find_faults([bs.Data(y, u, gaps="keep")])
    }


def changed(rows, values):
    y = CLEAN + NOISE
    y[rows] = values
    return y


def test_a_jump_is_taken_out_and_the_later_level_kept():
    y = CLEAN + NOISE + 3 * (np.arange(ROWS) >= 310)
    assert found(y) == {("jump", 0): [310]}
    record = bs.Data(y, U)
    np.testing.assert_allclose(repaired(record, find_faults([record])).y[:, 0], CLEAN + NOISE + 3, atol=0.1)


@pytest.mark.parametrize("length", [8, 30])
def test_a_dropout_is_named(length):
    assert found(changed(slice(205, 205 + length), 0.0)) == {("dropout", 0): [*range(205, 205 + length)]}


def test_a_dropout_that_keeps_its_noise_is_named():
    assert found(changed(slice(205, 225), NOISE[:20] - 9))["dropout", 0] == [*range(205, 225)]


def test_a_frozen_stretch_keeps_its_first_reading():
    assert found(changed(slice(300, 400), (CLEAN + NOISE)[300])) == {("frozen", 0): [*range(301, 400)]}


@pytest.mark.parametrize("period", [2, 10, 6.25])
def test_held_readings_are_named(period):
    fresh = np.unique(np.ceil(np.arange(0, ROWS - 1, period)).astype(int))
    y = (CLEAN + NOISE)[fresh[np.searchsorted(fresh, np.arange(ROWS), "right") - 1]]
    assert found(y) == {("held", 0): np.setdiff1d(np.arange(ROWS), fresh).tolist()}


def test_both_ends_of_a_clipped_range_are_named():
    y = CLEAN + NOISE
    assert found(y.clip(-1.5, 1.5)) == {("clipped", 0): np.flatnonzero(np.abs(y) >= 1.5).tolist()}


@pytest.mark.parametrize(("turn", "low"), [(360, -180), (2 * np.pi, 0)])
def test_an_angle_is_unwrapped(turn, low):
    angle = (CLEAN + NOISE) * turn / 4
    record = bs.Data((angle - low) % turn + low, U)
    (fault,) = find_faults([record])
    assert fault.kind == "wrapped" and np.ptp(repaired(record, [fault]).y[:, 0] - angle) < 1e-9


@pytest.mark.parametrize("step", [0.2, 0.5])
def test_a_plant_at_rest_behind_a_coarse_sensor_is_not_frozen(step):
    u = np.repeat([0.0, 1, -1, 0.5], ROWS // 4)
    y = signal.lfilter([0, 2 - 2 * POLE], [1, -POLE], u) + NOISE / 5
    assert found(np.round(y / step) * step, u) == {}


@pytest.mark.parametrize("noise", [0.0, 1e-4, 0.02, 1.0])
@pytest.mark.parametrize("delay", [0, 3, 170])
@pytest.mark.parametrize("u", [U, 1.0 * (np.arange(ROWS) >= 2), 1.0 * (np.abs(np.arange(ROWS) - 200) < 50)])
def test_a_real_step_is_no_jump(u, delay, noise):
    assert found(signal.lfilter([0] * delay + [1.6], [1, -0.2], u - u[0]) + noise * NOISE, u) == {}


def test_spikes_are_found_at_the_ends_in_runs_and_between_gaps():
    record = armax_record()

    def spiked(rows, size, base=record):
        return found(base.y[:, 0] + size * np.isin(np.arange(ROWS), rows), record.u)

    assert spiked([0, 40, 41, 599], 200.0) == {("spike", 0): [0, 40, 41, 599]}
    assert spiked([300], 3.0) == {("spike", 0): [300]}
    holes = with_holes(record, 0.3)
    rows = np.flatnonzero(~np.isnan(holes.y))[50::100].tolist()
    assert spiked(rows, 20.0, holes) == {("spike", 0): rows}


def test_kicks_that_really_move_the_plant_and_heavy_tails_are_no_faults():
    record, kicks = armax_record(), np.zeros(ROWS)
    kicks[[100, 300, 500]] = 3, -6, 30
    assert found(record.y[:, 0] + signal.lfilter(plants.C, plants.A, kicks), record.u) == {}
    assert found(CLEAN + NOISE + signal.lfilter([1], [1, -0.98], 3.0 * (np.arange(ROWS) == 210))) == {}
    assert (
        found(np.round(record.y), record.u) == found(CLEAN + 0.05 * RNG.standard_t(3, ROWS).clip(-9, 9)) == {}
    )


def test_an_input_spike_counts_only_if_the_plant_does_not_answer():
    record, pulse = armax_record(), 100.0 * (np.arange(ROWS) == 77)[:, None]
    assert found(record.y, record.u + pulse) == {("spike", 1): [77]}
    assert found(record.y + plants.ARMAX_MODEL.simulate(bs.Data(pulse, pulse), 0), record.u + pulse) == {}


def test_a_late_piece_of_a_long_record_is_searched(monkeypatch):
    monkeypatch.setattr(faults, "PIECE", 200)
    assert found(changed(450, 30.0)) == {("spike", 0): [450]}


def test_rough_records_have_their_own_fault_and_seldom_another():
    def kinds(inputs, trouble):
        return {fault.kind for fault in find_faults([rough_record(inputs, trouble, 50).data])}

    assert all(trouble in kinds(inputs, trouble) for inputs in INPUTS for trouble in SENSOR_FAULTS)
    false = [kinds(inputs, trouble) for inputs in INPUTS for trouble in ("none", *PLANT_TROUBLES)]
    false += [find_faults([case_of(family, 50).data]) for family in MAIN if family != "historian"]
    assert sum(map(bool, false)) <= 0.05 * len(false)
