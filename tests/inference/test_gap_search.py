"""The search across gaps, where a line through a gap is far from what is missing."""

import numpy as np
import pytest
from plants import TWO_BY_TWO, armax_record, record_of, with_holes
from scipy import signal

import bayes_sysid as bs
from bayes_sysid.data.missing import bridged
from bayes_sysid.data.scaling import Scaling
from bayes_sysid.inference.arguments import build_problem
from bayes_sysid.inference.exploration import explore
from bayes_sysid.inference.unbroken_runs import guided_by, model_of_runs

RINGING = [1, -0.4, 0.72]


def ringing_record(seed, noise=0.02):
    """It opens with a swing of about 50 times the later response."""
    rng = np.random.default_rng(seed)
    u = np.repeat(rng.standard_normal(120), 5)
    y = signal.lfilter([0, 1, 0.5], RINGING, u) + signal.lfilter([100, 40], RINGING, np.eye(1, 600)[0])
    return bs.Data(y + noise * rng.standard_normal(600), u)


@pytest.mark.slow
def test_gaps_in_a_large_transient_do_not_hide_the_plant():
    problem = build_problem(bs.StateSpace(2), with_holes(ringing_record(7), 0.3, seed=7))
    model = explore(problem, np.random.default_rng(0)).model
    np.testing.assert_allclose(np.poly(model.poles()), RINGING, atol=0.005)
    assert model.noise_cov.item() ** 0.5 == pytest.approx(0.02, rel=0.15)


def test_the_runs_restore_records_without_noise_in_any_units():
    whole = [bs.Data(1e9 * r.y, r.u) for r in (ringing_record(seed, noise=0.0) for seed in range(2))]
    holed = [with_holes(record, 0.3, seed) for seed, record in enumerate(whole)]
    problem = build_problem(bs.StateSpace(2), holed).taught(scaling=Scaling.identity(2))  # as a grey box's
    for record, filled in zip(whole, guided_by(problem, model_of_runs(problem)).completed, strict=True):
        np.testing.assert_allclose(filled.y[8:] / 1e9, record.y[8:] / 1e9, atol=1e-3)


def test_the_runs_give_the_innovations_variance_and_beat_a_bridge_with_two_outputs():
    whole = record_of(TWO_BY_TWO, 3000)
    holed = with_holes(whole, 0.1)
    problem = build_problem(bs.StateSpace(2), holed)
    model = model_of_runs(problem)
    assert model.log_variance == pytest.approx(np.linalg.slogdet(TWO_BY_TWO.noise_cov)[1], abs=0.25)
    guided, line = (
        np.std(r.y - whole.y, axis=0) for r in (guided_by(problem, model).completed[0], bridged(holed))
    )
    assert (guided < 0.6 * line).all()


def test_a_slow_sensor_has_no_runs():
    record = armax_record()
    y = np.where(np.arange(600)[:, None] % 2, np.nan, record.y)
    assert model_of_runs(build_problem(bs.StateSpace(1), bs.Data(y, record.u, gaps="keep"))) is None
