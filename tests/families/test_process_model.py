"""A process model's responses against SciPy on a finer grid, and its three ways to the errors against each other."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from helpers import draws_at
from numpy.testing import assert_allclose
from plants import TWO_BY_TWO, record_of
from scipy import signal

import bayes_sysid as bs
from bayes_sysid.certification.budget.transfer import transfer
from bayes_sysid.core.draws import Draws
from bayes_sysid.core.offers import LAG_SUMS
from bayes_sysid.data.scaling import Scaling
from bayes_sysid.inference.arguments import build_problem
from bayes_sysid.runtime.batches import take_rows
from bayes_sysid.solvers.choice import quadratic_sums

DT, FINE = 0.5, 20
EVERY_FORM = bs.ProcessModel(
    lags=[[3, 1, None], [0, 3, 1]],
    dead_time=[[True, True, True], [True, False, True]],
    zero=[[True, True, False], [False, False, True]],
    integrator=[[False, False, False], [True, False, True]],
    underdamped=[[True, False, False], [False, False, False]],
)


@pytest.fixture(scope="module", params=["estimate", "rest"])
def drawn(request):
    rng = np.random.default_rng(0)
    data = bs.Data(
        record_of(TWO_BY_TWO, 150).y * [3, 0.1] + [10, -2], rng.normal([1, 50, -3], [0.2, 7, 1], (150, 3)), DT
    )
    problem = build_problem(EVERY_FORM, [data[:90], data[90:]], initial_state=request.param)
    x, coefficients = (
        0.4 * rng.normal(size=(2, n)) for n in (problem.coordinates.size, problem.design.count)
    )
    draws = draws_at(problem, x, coefficients)
    draws.params["dead_time_list"] = np.array([[7.35, 2.6, 0.45, 19.9], [1.2, 0.05, 11.5, 3.15]]) * DT
    return problem, draws


def user_errors(problem, draws):
    return np.concatenate(list(problem.residuals(draws)), axis=1) * problem.output_scale


def test_the_sampled_model_is_the_continuous_one_with_its_named_parameters(drawn):
    problem, draws = drawn
    derived, lags = problem.derived(draws), problem.impulse_lags
    for k, model in enumerate(problem.models(draws)):
        named = {name: derived(name)[k] for name in EVERY_FORM.readings(problem.design.dims)}
        steps, form = model.step(64), model.to_continuous()
        for i, j in np.ndindex(2, 3):
            if EVERY_FORM.lags[i][j] is None:
                assert not steps[:, i, j].any() and not named["gain"][i, j]
                continue
            below = np.poly1d([1, 0] if EVERY_FORM.integrator[i][j] else [1])
            for lag in named["time_constant"][i, j]:
                below *= np.poly1d([lag, 1])
            if w := named["natural_frequency"][i, j]:
                below *= np.poly1d([1 / w**2, 2 * named["damping"][i, j] / w, 1])
            above = np.poly1d([named["zero"][i, j], 1]) * float(named["gain"][i, j])
            fine = signal.step((above.c, below.c), T=np.arange(64 * FINE) * DT / FINE)[1]
            expected = np.pad(fine, (round(named["dead_time"][i, j] / DT * FINE), 0))[::FINE][:64]
            assert_allclose(steps[:, i, j], expected, atol=1e-7 * np.abs(expected).max())
            assert_allclose(form.to_control(pade_order=0)(0.3j)[i, j], above(0.3j) / below(0.3j))
            assert_allclose(form.to_scipy(i, j, pade_order=0).freqresp([0.3])[1], above(0.3j) / below(0.3j))
        assert_allclose(form.dead_times, named["dead_time"])
        assert (np.diff(named["time_constant"]) <= 0).all()
        assert_allclose(np.stack(signal.dstep(model.to_scipy(), n=64)[1], axis=-1), steps, atol=1e-9)
        assert_allclose(derived.step_response(range(1, 64, 3))[k], steps[1::3], atol=1e-9)
        assert_allclose(derived.impulse_response()[k], model.impulse(64)[lags], atol=1e-9)
        assert np.sum(model.poles() == 1) == 1  # two paths share the level's integrator


def test_numpy_jax_the_gram_matrix_and_the_model_give_the_same_errors(drawn):
    problem, draws = drawn
    design, errors, record = problem.design, user_errors(problem, draws)[0], problem.records[0]
    table = design.table(problem.signals, 192)
    sums, whitener = quadratic_sums(LAG_SUMS, design, problem.signals, 192), np.array([[1.0, 0], [0.5, 2]])

    @jax.jit
    def both(template, coefficients):
        vector = design.full_vector(template, coefficients)
        return table.errors(template, vector), vector @ sums.gram(template, whitener) @ vector

    with jax.enable_x64(True):
        rows, squares = jax.device_get(both(take_rows(problem.templates(draws), 0), draws.coefficients[0]))
    assert_allclose(rows[: problem.rows] * problem.output_scale, errors, atol=1e-9)
    assert squares == pytest.approx(((errors / problem.output_scale @ whitener.T) ** 2).sum())

    # Once the unknown earlier inputs have arrived, the model may differ only by a free response of its core.
    model, rows, arrived = problem.models(draws)[0], 90 - design.skip, 22
    apart = ((record.y - model.predict(record, initial_state=0))[design.skip :] - errors[:rows])[arrived:]
    core = model.delayed_predictor.system
    free = np.vstack([core.C @ np.linalg.matrix_power(core.A, t) for t in range(rows - arrived)])
    assert_allclose(free @ np.linalg.lstsq(free, apart.ravel())[0], apart.ravel(), atol=1e-6)


def test_a_change_of_scaling_keeps_the_predictor_and_reports_its_jacobian(drawn):
    problem, draws = drawn
    center, scale = problem.scaling.center, problem.scaling.scale
    other = problem.taught(
        scaling=Scaling(center + scale * [0.5, -1, 2, 0.3, 1], scale * [2, 0.7, 3, 0.4, 5])
    )
    moved = transfer(problem, other, draws)
    assert_allclose(user_errors(other, Draws(*moved[:2], None)), user_errors(problem, draws), atol=1e-8)
    count = problem.design.count
    units = replace(draws.take([0] * (count + 1)), coefficients=np.eye(count + 1, count))
    ends = transfer(problem, other, units).coefficients
    expected = np.linalg.slogdet(ends[:-1] - ends[-1])[1] + np.log(1 / 2 / 0.7)  # and the two noise scales
    assert np.ravel(moved.log_jacobian)[0] == pytest.approx(expected)
