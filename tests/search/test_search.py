"""The search alone, which needs no sampling."""

import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from plant_families import case_of
from plant_tests import Path
from scipy import signal

import bayes_sysid as bs
from bayes_sysid.cleaning.faults import find_faults
from bayes_sysid.data.feedback import Feedback, detect_feedback
from bayes_sysid.data.repairs import all_repaired
from bayes_sysid.families.process.candidates import price_of
from bayes_sysid.families.process.form import PathForm, Shape
from bayes_sysid.families.state_space.form import SectionForm
from bayes_sysid.least_squares.candidate import count_price
from bayes_sysid.least_squares.descent import first_noise, trial_at
from bayes_sysid.least_squares.rows import Rows
from bayes_sysid.search.delays import delay_guess
from bayes_sysid.search.explanation import explained, names_of
from bayes_sysid.search.members import rank


def searched(*records):
    cleaned, first = all_repaired(records, [fault.as_missing() for fault in find_faults(records)]), records[0]
    feedback = detect_feedback(cleaned)
    ranking = rank(Rows.of(cleaned, False), feedback, first._channels)
    names = names_of([own.candidate for own in ranking.weighed], first.output_names, first.input_names)
    assert len(set(names)) == len(names)
    return ranking.weighed[0].candidate, explained(ranking, names, names, feedback, first.input_names, [])


def filtered_record(b, a, rows=500, noise=0.1, seed=0):
    u, e = np.random.default_rng(seed).standard_normal((2, rows))
    return bs.Data(signal.lfilter(b, a, u) + noise * e, u)


@pytest.mark.parametrize("integrator", [False, True])
def test_a_paths_response_is_the_closed_form(integrator):
    x = np.array([7.3, math.log(25), math.log(3), 0, 0, 0])  # the second lag is a quarter of the first
    found = Shape(2, integrator=integrator).forced(x, np.ones(200))[0]
    expected = Path(1.0, 7.3, (20.0, 5.0), integrator).step(200)
    assert_allclose(found / found[-1], expected / expected[-1], atol=1e-9)


@pytest.mark.parametrize("innovation", [False, True])
def test_the_slopes_of_a_state_space_form_are_its_differences(innovation):
    rng = np.random.default_rng(0)
    rows = Rows.of([bs.Data(rng.normal(size=(80, 2)), rng.normal(size=(80, 2)))], False)
    form, x = SectionForm((2, 1), innovation, (0, 3), True, 0.99), rng.normal(size=9) / 2
    weights = rng.normal(size=len(form.columns(rows, x)))
    ends = [
        [np.tensordot(weights, form.columns(rows, x + h * unit), 1) for unit in np.eye(9)]
        for h in (1e-6, -1e-6)
    ]
    assert_allclose(form.slopes(rows, x, weights), np.subtract(*ends) / 2e-6, atol=2e-3, rtol=1e-3)


def test_the_cost_of_a_white_trial_is_that_of_plain_least_squares():
    data = filtered_record([0, 0.2], [1, -0.8])
    rows = Rows.of([data], True)
    trial = trial_at(PathForm((Shape(1),)), rows, np.array([0.01, math.log(4)]), first_noise(1, False))
    columns = np.column_stack([Path(1.0, 0.01, (4.0,)).response(rows.u[0, 0]), np.ones(500)])[2:]
    squares = np.linalg.lstsq(columns, rows.y[0, 0, 2:])[1].item()
    assert trial.cost == pytest.approx(498 / 2 * math.log(squares / 498), abs=0.01)


@pytest.mark.quick
def test_the_prices_are_a_code():
    assert sum(math.exp(-count_price(n)) for n in range(10_000)) == pytest.approx(1 - 1 / 10_001)
    forms = itertools.product(range(4), *[(False, True)] * 3)
    assert sum(math.exp(-price_of(shape)) for shape in (None, *map(Shape._make, forms))) == pytest.approx(1)


@pytest.mark.quick
@pytest.mark.parametrize("delay", [0, 6, 140])
def test_a_delay_of_any_length_is_guessed(delay):
    data = filtered_record([0] * (delay + 1) + [1, 0.5], [1, -1.5, 0.9])
    assert delay_guess(Rows.of([data], False)) == (delay,)


@pytest.mark.slow
def test_a_long_dead_time_is_found():
    case = case_of("far", 0)
    chosen, choice = searched(case.data)
    onset = np.flatnonzero(np.abs(case.truth) > 1e-9)[0]
    assert chosen.structure == bs.ProcessModel(2) and onset > 100
    assert chosen.hint(1.0)["dead_time"].item() == pytest.approx(onset, abs=3)
    assert chosen.options == {"disturbance": "slow"} and not choice.limits
    assert len(choice.rivals) == 3 and all(rival.behind > 0 for rival in choice.rivals)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "structure"),
    [
        ("resonant", bs.StateSpace(4, "output")),
        ("level", bs.ProcessModel(1, integrator=True)),
        ("inverse", bs.ProcessModel(2, zero=True)),
        ("loop", bs.ProcessModel(1)),
        ("historian", bs.ProcessModel(2)),
    ],
)
def test_the_true_structure_wins(family, structure):
    chosen, choice = searched(case_of(family, 1).data)
    assert chosen.structure == structure
    assert ("feedback" in str(choice)) == (family == "loop")


@pytest.mark.slow
def test_feedthrough_is_found_in_two_records():
    chosen, _ = searched(
        *(filtered_record([1, -0.2, 0.8], [1, -1.2, 0.8], 200, seed=seed) for seed in (0, 1))
    )
    assert chosen.structure == bs.StateSpace(2, "output", feedthrough=True)


def test_a_search_that_ends_at_its_edge_says_so():
    a = np.poly(0.9 * np.exp(1j * np.array([0.4, -0.4, 1.2, -1.2, 2.2, -2.2]))).real
    chosen, choice = searched(filtered_record([0, 1], a, rows=70, noise=1e-3))
    assert chosen.structure.order < 6
    assert f"ended at order {chosen.structure.order}" in str(choice)


def test_noise_is_not_taken_for_a_plant():
    u, e, idle = np.random.default_rng(1).normal(size=(3, 300))
    y = signal.lfilter([0, 0, 0, 0.1], [1, -0.9], u) + 0.02 * e
    chosen, _ = searched(bs.Data(y, np.c_[u, idle]))
    assert chosen.structure == bs.ProcessModel([[1, None]])
    assert searched(bs.Data(e.cumsum()))[0].structure == bs.StateSpace(1)


def test_a_time_series_gets_a_noise_model():
    y = signal.lfilter([1], [1, -1.5, 0.8], np.random.default_rng(0).normal(size=400))
    assert searched(bs.Data(y))[0].structure == bs.StateSpace(2)


def loop_around(pole, rows=500):
    """A controller cancels the plant's unstable pole exactly."""
    r, e = np.random.default_rng(0).standard_normal((2, rows))
    y = np.r_[0.0, r[:-1]] + 0.1 * e
    return bs.Data(y, r - pole * y)


@pytest.mark.slow
def test_an_unstable_plant_is_found_in_a_loop_unless_it_is_too_fast_to_be_held():
    chosen, _ = searched(loop_around(1.1))
    assert chosen.structure == bs.StateSpace(1)
    assert np.divide(*np.diff(chosen.steps(9)[-3:, 0, 0])[::-1]) == pytest.approx(1.1, abs=0.02)
    chosen, _ = searched(loop_around(-1.1))
    assert np.abs(chosen.steps(200)).max() < 1e3


def test_a_loop_that_shows_no_feedback_is_known_by_its_unstable_plant():
    setpoint, e = np.random.default_rng(0).standard_normal((2, 600))
    y = signal.lfilter([0, 0.7], [1, -0.6], setpoint) + signal.lfilter([0.1], [1, -0.6], e)
    data, none = bs.Data(y, 1.4 * (setpoint - y)), np.zeros(1, bool)
    ranking = rank(Rows.of([data], False), Feedback(none, none, np.zeros(1)), data._channels)
    assert ranking.in_a_loop
    assert np.abs(ranking.members[0].model.poles()).max() == pytest.approx(1.3, abs=0.03)


@pytest.mark.slow
def test_tones_in_the_noise_leave_the_plant_as_it_is():
    u, e = np.random.default_rng(0).standard_normal((2, 300))
    tones = np.poly(0.97 * np.exp(1j * np.array([0.5, 1.4, 2.3, -0.5, -1.4, -2.3]))).real
    data = bs.Data(signal.lfilter([0, 1], [1, -0.5], u) + signal.lfilter([0.01], tones, e), u)
    model = searched(data)[0].model(data._channels)
    assert_allclose(model.step(20)[:, 0, 0], 2 * (1 - 0.5 ** np.arange(20)), atol=0.02)
