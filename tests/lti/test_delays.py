"""A model that shifts its inputs, against the same model with a state for every delayed value."""

import dataclasses
import pickle

import numpy as np
import pytest
from helpers import ROOT, draws_at
from numpy.testing import assert_allclose
from plants import TWO_BY_TWO, record_of, with_holes
from scipy import signal

import bayes_sysid as bs
from bayes_sysid.data.channels import Order
from bayes_sysid.inference.arguments import build_problem
from bayes_sysid.lti.assembly import in_order, with_delays

pytestmark = pytest.mark.quick

DELAYS = (30, 4)
RECORD = record_of(TWO_BY_TWO, 300)
LATE = bs.Data(RECORD.y[:-30], np.column_stack([RECORD.u[d : d + 270, j] for j, d in enumerate(DELAYS)]))


@pytest.fixture
def model():
    return with_delays(TWO_BY_TWO, np.array([DELAYS]), np.array([0.5, 3.0]))


def test_it_answers_as_its_own_matrices_do(model):
    plain = dataclasses.replace(model)
    assert (model.delayed.order, model.delayed.longest) == (2, 30) and not plain.delayed.longest
    assert model.order == plain.order == 36
    state = np.random.default_rng(0).normal(size=36)
    for use in (
        lambda m: m.impulse(50),
        lambda m: m.frequency_response([0.1, 2.0]),
        lambda m: m.dc_gain(),
        lambda m: m.simulate(LATE, state),
        lambda m: m.predict(with_holes(LATE, 0.3), 3, state),
        lambda m: m.final_state(LATE[:20], state),
        lambda m: m.initial_state(LATE),
        lambda m: np.sort_complex(m.poles())[-2:],
    ):
        assert_allclose(use(model), use(plain), atol=1e-8)
    for j, delay in enumerate(DELAYS):
        assert_allclose(model.impulse(50)[delay:, :, j], TWO_BY_TWO.impulse(50 - delay)[..., j])
    assert_allclose(pickle.loads(pickle.dumps(model)).step(40), plain.step(40))


def test_its_channels_can_be_reordered_without_states_for_the_delays(model):
    swapped = in_order(model, Order([1, 0], [1, 0]))
    assert swapped.delayed.rows.tolist() == [[4, 30]] and swapped.delayed.order == 2
    assert_allclose(swapped.predict(bs.Data(LATE.y[:, ::-1], LATE.u[:, ::-1]))[:, ::-1], model.predict(LATE))


def test_draws_of_an_fir_model_share_their_large_matrix():
    first, second = bs.load(ROOT / "tests/fixtures/format2_fir.nc").models(2)
    assert first.A is second.A and not first.A.flags.writeable and not np.array_equal(first.B, second.B)


def test_scoring_builds_no_states_and_the_unknown_past_costs_nothing(model):
    errors = (LATE.y - model.predict(LATE))[model.initial_rows :]
    assert_allclose(errors, (RECORD.y - TWO_BY_TWO.predict(RECORD))[model.initial_rows : -30], atol=1e-4)
    bs.compare(model, with_holes(LATE, 0.1), horizon=3), bs.check_residuals(model, LATE)
    assert "matrices" not in vars(model._simulator)


@pytest.mark.parametrize(
    "structure",
    [bs.StateSpace(2, "output", delay=[5, 1]), bs.FIR(6, delay=3), bs.ARMAX(1, 1, 1, feedthrough=True)],
    ids=repr,
)
def test_from_rest_is_a_record_that_held_its_first_row_for_long(structure):
    records = [LATE[:40], LATE[100:150]]
    problem = build_problem(structure, records, initial_state="rest")
    rng = np.random.default_rng(0)
    draws = draws_at(
        problem, *(0.3 * rng.normal(size=(1, n)) for n in (problem.coordinates.size, problem.design.count))
    )
    model, expected = problem.models(draws)[0], []
    for record in records:
        w = np.hstack([record.y - model.y_offset, record.u - model.u_offset])
        w = np.pad(w, ((2000, 0), (0, 0)), "edge")
        expected.append((w[:, :2] - signal.dlsim((*model.predictor, 1), w)[1])[2001:])
    errors = np.concatenate(list(problem.residuals(draws)), axis=1)[0] * problem.output_scale
    assert_allclose(errors, np.vstack(expected), atol=1e-8)
