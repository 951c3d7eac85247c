"""What must not matter: units, the order of the inputs, the state's basis, and a trip through a file."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from plants import TWO_BY_TWO, record_of
from scipy import linalg

import bayes_sysid as bs

few = settings(max_examples=5, deadline=None, derandomize=True)
pytestmark = pytest.mark.filterwarnings("ignore::bayes_sysid.ConvergenceWarning")
BRIEF = {"chains": 1, "draws": 8}  # the MAP does not depend on the draws
GAINS = st.floats(-30, 30).map(lambda exponent: 10.0**exponent)
LEVELS = st.floats(-1e3, 1e3)


@few
@given(GAINS, GAINS, LEVELS, LEVELS)
@pytest.mark.slow
def test_units_change_no_result(fir_posterior, y_gain, u_gain, y_level, u_level):
    data = fir_posterior.records[0]
    other = bs.Data((data.y + y_level) * y_gain, (data.u + u_level) * u_gain)
    model = bs.fit(bs.FIR(20), other, **BRIEF).map()
    assert_allclose(model.impulse(20) * u_gain / y_gain, fir_posterior.map().impulse(20), atol=1e-6)
    assert_allclose(model.predict(other) / y_gain - y_level, fir_posterior.map().predict(data), atol=1e-5)


@pytest.mark.slow
@few
@given(st.integers(0, 999))
def test_the_order_of_the_inputs_changes_no_result(seed):
    data = record_of(TWO_BY_TWO, seed=seed)
    one, other = (
        bs.fit(bs.StateSpace(2), bs.Data(data.y, u), **BRIEF).map().impulse(9)
        for u in (data.u, data.u[:, ::-1])
    )
    assert_allclose(one, other[..., ::-1], atol=1e-5)


@settings(few, max_examples=25)
@given(st.integers(0, 999), st.integers(1, 5))
def test_the_state_basis_changes_no_result(seed, horizon):
    T, m, data = (
        linalg.expm(np.random.default_rng(seed).normal(size=(2, 2))),
        TWO_BY_TWO,
        record_of(TWO_BY_TWO, 60),
    )
    other = bs.Model(
        T @ m.A @ linalg.inv(T), T @ m.B, m.C @ linalg.inv(T), m.D, T @ m.K, noise_cov=m.noise_cov
    )
    assert_allclose(other.predict(data, horizon), m.predict(data, horizon), atol=1e-8)
    assert_allclose(other.simulate(data), m.simulate(data), atol=1e-8)


@few
@given(st.text(st.characters(exclude_categories=["Cs", "Cc"]), min_size=1), GAINS, st.integers(0, 99))
def test_saving_and_loading_changes_nothing(fir_posterior, tmp_path_factory, name, dt, seed):
    data = fir_posterior.records[0]
    post = bs.fit(
        bs.FIR(20), bs.Data(data.y, data.u, dt, output_names=[name], input_units=[name]), seed=seed, **BRIEF
    )
    path = tmp_path_factory.mktemp("saved") / "posterior.nc"
    bs.save(post, path)
    back = bs.load(path)
    assert (back.records[0].output_names, back.records[0].input_units, back.map().dt) == (
        (name,),
        (name,),
        dt,
    )
    assert_array_equal(back.draw(seed).predict(data), post.draw(seed).predict(data))
    assert back.diagnostics == post.diagnostics
