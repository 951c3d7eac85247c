"""The weight on the prior's tilt against slow poles."""

import jax
import numpy as np
import pytest
from numpyro import handlers
from plants import armax_record, heater_rig, lag_record
from scipy import signal, stats

import bayes_sysid as bs
from bayes_sysid.checks.scores import fit_percent
from bayes_sysid.data.excitation import input_moves
from bayes_sysid.inference.arguments import build_problem
from bayes_sysid.inference.exploration import explore
from bayes_sysid.inference.tilt import weight_for_inputs, weight_for_residuals

NOISE = np.random.default_rng(0).normal(size=(20_000, 1))
WHITE_INPUT = [bs.Data(NOISE, NOISE[::-1])]


@pytest.mark.parametrize("repeat", [1, 300])
def test_the_moves_of_a_square_wave_do_not_depend_on_the_sampling(repeat):
    u = np.tile(np.repeat([3.0, 5.0], 400 * repeat), 5)
    assert input_moves([np.reshape(u, (-1, 1))]) == pytest.approx(36)


def test_the_moves_of_a_sinusoid():
    """Its autocorrelation passes a half after a sixth of a period."""
    u = np.sin(np.arange(6000) * 2 * np.pi / 600)
    assert input_moves([np.reshape(u, (-1, 1))]) == pytest.approx(60, rel=0.05)


def test_only_a_few_moves_raise_the_weight():
    data = armax_record()
    assert weight_for_inputs([data]) == weight_for_inputs([bs.Data(data.y)]) == 1
    step = np.arange(600) > 200
    assert weight_for_inputs([bs.Data(data.y, np.c_[data.u, step])]) == 8


@pytest.mark.parametrize(
    ("pole", "size", "weight"),
    [(0.0, 0.5, 1), (0.0, 1e-9, 1), (7 / 9, 0.5, 8), (0.5, 0.025, 64), (0.5, 1e-9, 128)],
)
def test_the_weight_of_coloured_errors(pole, size, weight):
    """First-order noise has the correlation time (1 + pole) / (1 - pole), and (0.2 / 0.025)^2 is 64."""
    errors = signal.lfilter([size * np.sqrt(1 - pole**2)], [1, -pole], NOISE, axis=0)
    assert weight_for_residuals(WHITE_INPUT, np.array_split(errors, 3)) == weight


@pytest.mark.slow
def test_a_model_of_a_few_steps_carries_over_to_new_levels():
    def score(seed, **options):
        data = heater_rig(np.random.default_rng(seed))
        model = explore(
            build_problem(bs.StateSpace(4), data[:360], **options), np.random.default_rng(seed)
        ).model
        return fit_percent(data.y[360:], model.predict(data)[360:]).mean()

    weighted, plain = np.transpose([(score(seed), score(seed, tilt_weight=1.0)) for seed in range(3)])
    assert weighted.min() > 80 and (weighted > plain).all()


def test_the_lead_in_does_not_inherit_the_weight():
    problem = build_problem(bs.StateSpace(2), bs.Data(armax_record().y, np.arange(600) > 20))
    assert problem.learned.tilt_weight > 1 == problem.head(120).learned.tilt_weight


@pytest.mark.slow
def test_the_fit_the_numpyro_model_and_a_saved_file_share_the_weight(tmp_path):
    data, structure = lag_record(noise=0.0), bs.StateSpace(1, "output", feedthrough=True)
    data = bs.Data(data.y + signal.lfilter([0.02], [1, -0.9], NOISE[:500], axis=0), data.u)
    post = bs.fit(structure, data, disturbance="white")
    bs.save(post, tmp_path / "fit.nc")
    weight = bs.load(tmp_path / "fit.nc").tilt_weight
    assert weight == post.tilt_weight >= 8 and not bs.certify(post).vacuous

    model = handlers.substitute(
        bs.numpyro_model(structure, data, disturbance="white"), {"pole_coordinates": np.ones((1, 1))}
    )
    with jax.enable_x64(True):
        site = handlers.trace(handlers.seed(model, 0)).get_trace()["pole_coordinates"]
        tilt = site["fn"].log_prob(site["value"]) - stats.norm(0, 3).logpdf(1)
    pole = 0.9999 * np.tanh(1)
    assert float(tilt) == pytest.approx(-weight * 0.02 * pole**2 / (1 - pole**2))
