"""Records with several outputs and little noise, some of which duplicate each other."""

import jax
import numpy as np
import pytest
from hard_systems import ROWS, trial, twin_trial

import bayes_sysid as bs
from bayes_sysid.inference.arguments import build_problem
from bayes_sysid.inference.exploration import explore
from bayes_sysid.inference.noise_floor import may_need_floor
from bayes_sysid.inference.posterior import sample_of
from bayes_sysid.inference.straightening import for_integration, mode_near
from bayes_sysid.sampling.chains import Chains
from bayes_sysid.sampling.density import objective
from bayes_sysid.sampling.mixture import Mixture
from bayes_sysid.sampling.modes import descend_from
from bayes_sysid.sampling.normalizer import estimate_normalizer
from bayes_sysid.solvers.charts import Charts
from bayes_sysid.solvers.straightened import Straightened


def test_the_straightened_density_is_the_solvers_times_the_jacobian(mimo_posterior):
    sample, rng = sample_of(mimo_posterior), np.random.default_rng(0)
    x = sample.solver.coordinates(sample.draws.spread_out(2))
    with jax.enable_x64(True):
        density = Straightened.about(sample.solver, x[0])
        z, steps = density.straight(x[1]), 1e-6 * np.eye(density.size)
        assert density.echelon and density.whitener is not None
        np.testing.assert_allclose(density.bent(z[None])[0], x[1], atol=1e-9)
        stretch = np.linalg.slogdet((density.bent(z + steps) - density.bent(z - steps)) / 2e-6)[1]
        value, gradient = density.gradients(z[None])
        assert value[0] == pytest.approx(sample.solver.potentials(x[1:])[0] - stretch, abs=1e-5)
        step = 1e-6 * rng.normal(size=density.size)
        ahead, behind = density.potentials(np.array([z + step, z - step]))
    assert gradient[0] @ step == pytest.approx((ahead - behind) / 2, rel=1e-3)


def test_all_charts_of_an_atlas_give_one_density(mimo_posterior):
    solver, rng = sample_of(mimo_posterior).solver, np.random.default_rng(0)
    x = solver.coordinates(sample_of(mimo_posterior).draws.spread_out(3))
    with jax.enable_x64(True):
        charts = Charts((), Straightened.about(solver, x[0]))
        for centre in 0.5 * rng.normal(size=(3, solver.size)):
            charts = charts.with_centre(centre)
        z, stretch = charts.located(x)
        back = [charts.mapped(k, z[k])[0] for k in range(3)]
        potentials = np.array([charts.densities[k].potentials(z[k]) for k in range(3)])
    np.testing.assert_allclose(back, [x] * 3, atol=1e-8)
    assert np.ptp(potentials + stretch, axis=0).max() < 1e-6


@pytest.mark.slow
def test_a_spare_pole_at_the_unit_circle_converges_on_an_atlas_and_is_certified_and_saved(
    tmp_path, monkeypatch
):
    plant, structure, data = trial(34)
    monkeypatch.setattr(
        Chains, "_struggles", True
    )  # so that the atlas takes over, whatever the mixture would do
    post = bs.fit(structure, data[:ROWS])
    assert structure.order > plant.order and post.diagnostics.converged
    assert post.idata.sample_stats["jumped"].mean() > 0.75
    errors = bs.compare(post.map(), data, start=ROWS, models={"true": plant}).mean_squared_error
    np.testing.assert_allclose(errors["model"], errors["true"], rtol=0.05)
    bs.save(post, tmp_path / "fit.nc")
    certificate = bs.certify(bs.load(tmp_path / "fit.nc"))
    assert certificate.empirical < certificate.bound < 2 * certificate.empirical


def test_the_evidence_is_the_same_in_both_coordinates(mimo_posterior):
    sample, rng = sample_of(mimo_posterior), np.random.default_rng(0)
    too_wide = Mixture.of([1.0], sample.proposal.means[:1], 1.3 * sample.proposal.factors[:1])
    plain = sample.solver, too_wide, sample.solver.coordinates(sample.draws)
    straight = for_integration(*plain)
    assert isinstance(straight[0], Straightened)
    first, second = (estimate_normalizer(*view, rng, "importance", 4000) for view in (plain, straight))
    assert abs(first.value - second.value) < 4 * np.hypot(first.error, second.error) < 0.2


@pytest.mark.slow
def test_six_quiet_outputs_of_three_states_converge_at_once():
    plant, structure, data = trial(8)
    post = bs.fit(structure, data[:ROWS], draws=500)
    assert post.diagnostics.converged and sample_of(post).problem.learned.noise_floor is None
    errors = bs.compare(post.map(), data, start=ROWS, models={"true": plant}).mean_squared_error
    np.testing.assert_allclose(errors["model"], errors["true"], rtol=0.04)
    solver = sample_of(post).solver
    starts = solver.coordinates(sample_of(post).draws.spread_out(3)) + np.array([[0.0], [0.1], [-0.1]])
    with jax.enable_x64(True):
        ends = [descend_from(objective(solver), x, ROWS)[1] for x in starts]
        assert np.ptp([mode_near(solver, x).potential for x in ends]) < 0.1
    found, certificate = bs.evidence(post), bs.certify(post)
    assert found.error < 0.05 and found.pareto_k < 0.7 and certificate.bound < 2 * certificate.empirical


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayes_sysid.ConvergenceWarning")
def test_a_twin_output_does_not_take_the_states_from_the_others(tmp_path):
    (structure, data), plant = twin_trial(38), trial(38)[0]
    with pytest.warns(bs.SysIdWarning, match="outputs 'y0', 'y2' have nearly the same errors"):
        post = bs.fit(structure, data[:ROWS], draws=50)
    problem = build_problem(structure, data[:ROWS])
    without = explore(problem, np.random.default_rng(0), floor=False).model
    ratios = [
        np.mean((data.y - model.predict(data))[ROWS:, :2] ** 2, axis=0) / np.diag(plant.noise_cov)
        for model in (post.map(), without)
    ]
    assert ratios[0].max() < 1.1 and ratios[1].max() > 1.5

    floored = sample_of(post).problem
    assert floored.head(200).learned.noise_floor is None  # it was learned from all rows
    assert (certificate := bs.certify(post)).empirical < certificate.bound
    bs.save(post, tmp_path / "fit.nc")
    np.testing.assert_array_equal(
        sample_of(bs.load(tmp_path / "fit.nc")).problem.learned.noise_floor, floored.learned.noise_floor
    )


@pytest.mark.slow
def test_twins_get_no_floor_if_the_order_suffices():
    data = trial(34)[2][:ROWS]
    twin = data.y + 1e-3 * data.y.std() * np.random.default_rng(0).normal(size=data.y.shape)
    problem = build_problem(bs.StateSpace(2), bs.Data(np.hstack([data.y, twin]), data.u))
    assert (
        may_need_floor(problem)
        and explore(problem, np.random.default_rng(0)).problem.learned.noise_floor is None
    )
