"""Models as pytrees, against the NumPy ones and finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import ROOT
from numpy.testing import assert_allclose
from plants import TWO_BY_TWO, lag_record, record_of, with_holes

import bayes_sysid as bs
from bayes_sysid.lti.jax_model import require_room_for
from bayes_sysid.runtime.threads import float64


@pytest.mark.quick
@float64
def test_a_linear_model_runs_as_in_numpy():
    record, tree, state = record_of(TWO_BY_TWO, 50), TWO_BY_TWO.to_jax(), np.arange(TWO_BY_TWO.order)
    assert_allclose(jax.jit(lambda m: m.simulate(record.u))(tree), TWO_BY_TWO.simulate(record, 0), atol=1e-12)
    assert_allclose(tree.predict(record.y, record.u, state), TWO_BY_TWO.predict(record, 1, state), atol=1e-12)
    slopes = jax.grad(lambda u: tree.simulate(u)[-1, 0])(record.u)
    assert_allclose(slopes[::-1], TWO_BY_TWO.impulse(50)[:, 0], atol=1e-12)


@pytest.mark.quick
def test_it_runs_in_the_callers_precision_and_has_a_gradient_across_gaps():
    record, tree = with_holes(record_of(TWO_BY_TWO, 50), 0.3), TWO_BY_TWO.to_jax()
    assert tree.simulate(record.u).dtype == jnp.float32
    assert np.isfinite(jax.grad(lambda m: m.predict(record.y, record.u).sum())(tree).params["K"]).all()


@pytest.mark.quick
def test_wrong_shapes_and_oversized_stacks_are_refused():
    with pytest.raises(ValueError, match=r"Give \(rows, 2\)"):
        TWO_BY_TWO.to_jax().simulate(np.ones(5))
    with pytest.raises(ValueError, match="at most 50 can be stacked"):
        require_room_for(200, 1000)


@float64
def test_a_pools_draws_stack_though_their_orders_differ():
    post = bs.load(ROOT / "tests/fixtures/format5.nc")
    models, stack, record = post.models(100), post.to_jax(100), post.records[0][:80]
    assert len({model.order for model in models}) > 1
    runs = jax.vmap(lambda draw: draw.simulate(record.u))(stack)
    assert_allclose(runs, [model.simulate(record, 0) for model in models], rtol=1e-9)
    with pytest.raises(ValueError, match="vmap"):
        stack.simulate(record.u)


@pytest.mark.slow
@float64
def test_a_kernel_model_runs_as_in_numpy():
    record = lag_record(120)
    model = bs.kernel_ridge(
        bs.KernelRegression(na=2, nb=2, kernel="matern", length_scale=2.0), record, ridge=1e-3
    ).model
    tree, first = model.to_jax(), model.initial_rows
    window = np.hstack([record.y, record.u])[:first].ravel()
    assert_allclose(tree.predict(record.y, record.u)[first:], model.predict(record)[first:], atol=1e-8)
    assert_allclose(tree.simulate(record.u[first:], window), model.simulate(record)[first:], atol=1e-8)
    ends = [float(tree.simulate(np.full(500, level))[-1, 0]) for level in (0.0999, 0.1001)]
    assert model.linearised([0.1]).dc_gain().item() == pytest.approx((ends[1] - ends[0]) / 2e-4, rel=1e-4)
