"""Every structure, loss and format survives saving and loading, twice over. Nothing here runs a sampler."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import ROOT, draws_at
from numpy.testing import assert_equal
from own_structures import Laguerre, SaturatedLag
from plants import TWO_BY_TWO, lag_record, record_of, with_holes

import bayes_sysid as bs
from bayes_sysid.core.losses import LOSSES
from bayes_sysid.inference.arguments import build_problem

FIXTURES = ROOT / "tests/fixtures"
NARROW, WIDE = lag_record(60), record_of(TWO_BY_TWO, 60)
BOX = bs.GreyBox(
    {"pole": dist.Beta(4.0, 2.0), "gain": dist.Normal(0.0, 2.0)}, lambda pole, gain: (pole, gain, 1.0, 0)
)


def log_cosh(errors):
    return jnp.logaddexp(errors, -errors)


def unsampled(structure, data, **options):
    """A posterior whose draws are arbitrary points."""
    problem, rng = build_problem(structure, data, **options), np.random.default_rng(0)
    x, coefficients = (
        0.1 * rng.random((4, size)) for size in (problem.coordinates.size, problem.design.count)
    )
    draws, other = draws_at(problem, x, coefficients), bs.load(FIXTURES / "format3_huber.nc")._sample
    sample = dataclasses.replace(
        other,
        problem=problem,
        chains=draws.in_chains(1),
        estimates=draws.take([0, 1]),
        statistics={"lp": rng.random((1, 4))},
        diagnostics=dataclasses.replace(other.diagnostics, evaluator=problem.design.evaluator),
    )
    return bs.Posterior(sample)


def assert_survives(posterior, path, **own_code):
    before, after = posterior._sample, posterior
    for _ in range(2):
        bs.save(after, path)
        after = bs.load(path, **own_code)
    assert_equal(whole(after._sample), whole(before))


def whole(sample):
    """Every field, so that one which is added later and never saved is noticed."""
    problem = {part.name: getattr(sample.problem, part.name) for part in dataclasses.fields(sample.problem)}
    problem["records"] = [
        (r.y, r.u, r.dt, r.output_names, r.input_names, r.output_units, r.input_units, r.time_unit)
        for r in sample.problem.records
    ]
    problem["learned"] = vars(sample.problem.learned) | {"scaling": vars(sample.problem.scaling)}
    problem["given"] = vars(sample.problem.given) | {"priors": list(sample.problem.given.priors)}
    draws = {name: vars(getattr(sample, name)) for name in ("chains", "estimates")}
    draws["diagnostics"] = vars(sample.diagnostics)  # Gaussian draws have an R-hat of NaN
    pool = sample.pool and vars(sample.pool)
    return vars(sample) | draws | {"problem": problem, "pool": pool, "built_solver": None}


@pytest.mark.parametrize(
    ("loss", "temperature"),
    [(loss, None) for loss in LOSSES] + [(loss, 30.0) for loss in LOSSES if loss != "student"],
)
def test_every_loss_survives(loss, temperature, tmp_path):
    options = {"huber_threshold": 0.3} if loss == "huber" and temperature else {}
    posterior = unsampled(bs.ARX(2, 2), NARROW, loss=loss, inverse_temperature=temperature, **options)
    assert_survives(posterior, tmp_path / "fit.nc")


CASES = {
    "state space": (
        bs.StateSpace(2, delay=[1, 20]),
        WIDE,
        {"loss": "huber", "stable": True, "tilt_weight": 2.0},
    ),
    "output error": (bs.StateSpace(1, "output"), with_holes(NARROW, 0.2), {"disturbance": "drift"}),
    "bounded state space": (bs.StateSpace(1, max_pole=0.6, prior=bs.UniformPrior(1)), NARROW, {}),
    "FIR": (bs.FIR(3, "dc"), [NARROW[:30], NARROW[30:]], {"disturbance": "coloured", "offset": False}),
    "Gaussian FIR": (
        bs.FIR(3, prior=bs.GaussianPrior(np.zeros(3), np.eye(3))),
        NARROW,
        {"initial_state": "zero"},
    ),
    "time series": (bs.ARX(1, 0), bs.Data(NARROW.y), {"inverse_temperature": "calibrated", "robust": True}),
    "ARMAX": (bs.ARMAX(1, 1, 1), NARROW, {"loss": "huber", "priors": {"dc_gain": dist.Normal(2.0, 1.0)}}),
    "Box-Jenkins": (bs.BoxJenkins(1, 1, 1, 1), NARROW, {"loss": "l1", "initial_state": "rest"}),
    "process model": (bs.ProcessModel(1), NARROW, {"loss": "huber"}),
    "integrator": (bs.ProcessModel(1, integrator=True), NARROW, {"initial_state": "rest"}),
    "kernel": (bs.KernelRegression(nb=1, length_scale=1.0, rank=4), NARROW, {"loss": "huber"}),
    "grey box": (BOX.with_delay(2), NARROW, {"loss": "huber", "disturbance": "drift"}),
    "own linear structure": (Laguerre(2), NARROW, {"loss": "huber"}),
    "own nonlinear structure": (SaturatedLag(), NARROW, {}),
    "own loss": (bs.FIR(3), NARROW, {"loss": log_cosh, "inverse_temperature": 30.0}),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_every_structure_survives(case, tmp_path):
    structure, data, options = CASES[case]
    own_code = {}
    if callable(options.get("loss")):
        own_code["loss"] = options["loss"]
    if isinstance(structure, bs.GreyBox | Laguerre | SaturatedLag):
        own_code["structure"] = structure
    assert_survives(unsampled(structure, data, **options), tmp_path / "fit.nc", **own_code)


@pytest.mark.parametrize("name", ["format1", "format2_huber", "format3_huber"])
@pytest.mark.newest
def test_every_format_survives(name, tmp_path):
    assert_survives(bs.load(FIXTURES / f"{name}.nc"), tmp_path / "fit.nc")


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(FIXTURES.glob("format*.nc")), ids=lambda path: path.stem)
def test_every_kept_file_survives(path, tmp_path):
    structure = BOX if "grey_box" in path.stem else None
    assert_survives(bs.load(path, structure=structure), tmp_path / "fit.nc", structure=structure)
