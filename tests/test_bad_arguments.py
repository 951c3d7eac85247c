"""Every argument of every public call, given values that are wrong in type, shape or range.

Each must be refused by the package itself with a ValueError, or give a result without NaN.
"""

import dataclasses
import functools
import importlib
import inspect
import traceback
import warnings
from pathlib import Path

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import ROOT, altered
from matplotlib.figure import Figure
from plants import ARMAX_MODEL, lag_record

import bayes_sysid as bs
from bayes_sysid import certification as cert
from bayes_sysid.certification.sweep import Sweep, SweepRow
from bayes_sysid.control.dynamics import Dynamics
from bayes_sysid.families.kernel.ridge import RidgeFit
from bayes_sysid.inference.posterior import sample_of

BAD = [
    None,
    "x",
    -1,
    0,
    1.5,
    np.nan,
    np.inf,
    1e150,
    1e-150,
    10**30,
    1j,
    True,
    [],
    [np.nan],
    {"a": 1},
    object(),
]
BAD += [np.zeros((2, 3, 4)), [[1], [1, 2]], b"\xff"]
HEATER = ROOT / "examples" / "heater.csv"
RESULTS = {
    "Certificate",
    "KernelModel",
    "Posterior",
    "Structure",
    "Predictor",
    "LinearPredictor",
}  # results, and plain containers that `fit` checks
FRESH = object()  # stands for a new figure


class Accepted(Exception):
    """The arguments passed their checks, and the long part of the work would begin."""


@pytest.fixture(scope="module")
def calls(ss_posterior):
    """Good values for each call's required arguments, and for those that bring others into play."""
    few = jax.tree.map(
        lambda part: part[:, :10], sample_of(ss_posterior).chains
    )  # their number is not under test
    post = altered(ss_posterior, chains=few, statistics={})
    data, model = ss_posterior.records[0][:80], ss_posterior.map()
    generator, region = bs.Generator.from_plant(ARMAX_MODEL), bs.confidence_set(post)
    bounded = bs.Generator(0.0, [0.0, 0.3], [1.0, 0.0], [[0.65, 0.8], [0.8, 1.0]], noise="uniform")
    boxed = bs.fit(
        bs.FIR(2, prior=bs.UniformPrior((1.0, 0.5))), bounded.simulate(300), inverse_temperature=30.0
    )
    exact = bs.confidence_set(post, memory="auto")
    row = SweepRow(1.0, "map", bs.certify(ARMAX_MODEL, data=data), None, True)
    sweep = Sweep(boxed, (boxed,), (row,), "map")
    pairs, kernel = lag_record(30), bs.KernelRegression(length_scale=1.0)
    ridge = bs.kernel_ridge(kernel, pairs, ridge=0.1)
    fitted, run = {"structure": bs.StateSpace(2), "data": data}, {"posterior": post, "data": data}
    mixing = {"posterior": boxed, "generator": bounded, "form": "corollary"}
    sizes = {
        "data": cert.DataBounds.from_generator(bounded),
        "predictors": cert.PredictorBounds(l1=1, mixing=1),
    }
    drawn, loop = {"posterior": post, "ax": FRESH}, bs.closed_loop(post, 0.1, draws=3)
    return {
        bs.Data: {"y": data.y, "u": data.u},
        bs.Data.from_frame: {"frame": pd.read_csv(HEATER)[:20], "inputs": 1, "outputs": 2},
        data.split: {"fraction": 0.5},
        bs.split_at_gaps: {"y": data.y, "u": data.u},
        bs.read: {"path": HEATER, "inputs": 1, "outputs": 2},
        bs.inspect_file: {"path": HEATER},
        bs.StateSpace: {"order": 2},
        bs.FIR: {"length": 3, "kernel": "dc"},
        bs.ARX: {"na": 1, "nb": 1, "kernel": "dc"},
        bs.ARMAX: {"na": 1, "nb": 1, "nc": 1},
        bs.BoxJenkins: {"nb": 1, "nc": 1, "nd": 1, "nf": 1},
        bs.ProcessModel: {},
        bs.spectrum: {"data": data},
        bs.tune_pi: {"posterior": post, "probability": 0.5, "draws": 2},
        bs.tune_pid: {"posterior": post, "probability": 0.5, "draws": 2},
        bs.design_experiment: {"posterior": post, "rows": 50},
        functools.partial(bs.design_experiment): {"rows": 50, "amplitude": 1.0, "settling_time": 5.0},
        bs.monitor: {"posterior": post, "data": data, "controller": 0.1},
        bs.export: {"posterior": post, "path": "model.json"},
        functools.partial(bs.simulate): {"posterior": post, "u": np.ones(4)},
        exact.simulation_error: {"model": "map", "u": np.ones(4)},
        loop.step_band: {},
        bs.plots.loop_step: {"loop": loop, "ax": FRESH},
        bs.GreyBox: {"parameters": {"pole": dist.Normal()}, "matrices": lambda pole: (pole, 1, 1, 0)},
        bs.KernelRegression: {"kernel": "matern"},
        bs.Wiener: {"curve": "tanh", "limits": (0, 1)},
        bs.HammersteinWiener: {"linear": bs.ProcessModel()},
        bs.NonlinearStateSpace: {},
        bs.ODE: {"priors": {"rate": dist.Normal()}, "derivative": max, "output": max},
        post.linearised: {"u": 1.0},
        bs.plots.curves: drawn,
        bs.UniformPrior: {"bound": 1},
        bs.TruncatedGaussianPrior: {"std": 1, "bound": 1},
        bs.fit: fitted,
        bs.numpyro_model: fitted,
        bs.from_numpyro: {"samples": post.idata, **fitted},
        bs.to_arviz: {"posterior": post},
        bs.Dims: {"ny": 1, "nu": 1},
        bs.GaussianPrior: {"mean": 0, "cov": 1},
        cert.sequential_bound: {"losses": np.ones(9), "kl": 1, "clip": 2},
        bs.select: {"structures": [bs.StateSpace(2)], "data": data},
        bs.fit_many: {"structure": bs.StateSpace(2), "records": [data]},
        bs.map_jobs: {"job": repr, "items": [1]},
        bs.prior_predictive: {**fitted, "draws": 2},
        bs.kernel_ridge: {"structure": kernel, "data": pairs},
        bs.ridge_schedule: {"rows": 10},
        ridge.inverse_temperature: {"scale": 1.0},
        ridge.stability: {"output_bound": 9.0},
        ridge.model.predict: {"data": pairs},
        ridge.model.simulate: {"data": pairs},
        post.draw: {},
        post.summary: {},
        post.models: {"count": 2},
        bs.evidence: {"posterior": post, "samples": 100},
        bs.compare: run,
        bs.predict: run,
        bs.simulate: run,
        bs.forecast: {"posterior": post, "history": data, "future_u": np.ones(4)},
        bs.check_residuals: {"model_or_posterior": model, "data": data},
        bs.identify: {"data": data},
        bs.assess: {"posterior": post, "test": data},
        bs.dynamics: {"posterior": post, "draws": 3},
        bs.closed_loop: {"posterior": post, "controller": 0.1, "draws": 3},
        bs.save: {"posterior": post, "path": "fit.nc"},
        bs.load: {"path": ROOT / "tests/fixtures/format1.nc"},
        bs.report: {"posterior": post, "path": "report.html"},
        bs.Model: {"A": 0.5, "B": 1, "C": 1, "D": 0},
        **{method: {"data": data} for method in (model.predict, model.simulate, model.final_state)},
        model.initial_state: {"data": data},
        **{
            method: {"lags": 3}
            for method in (model.impulse, model.step, region.impulse_band, region.step_band)
        },
        **{method: {"frequencies": [1.0]} for method in (model.frequency_response, region.gain_band)},
        model.to_mat: {"path": "model.mat"},
        bs.Generator: {name: getattr(generator, name) for name in ("A", "K", "C", "noise_cov")},
        bs.Generator.from_plant: {"model": ARMAX_MODEL},
        bs.Generator.from_data: {"data": data},
        generator.simulate: {"rows": 5},
        generator.true_error: {"model": model},
        generator.error_system: {"model": model},
        generator.excitation: {},
        bs.certify: {"posterior": post, "method": "spectral", "generator": generator},
        functools.partial(bs.certify): {"posterior": model, "data": data},
        bs.temperature_sweep: {**fitted, "temperatures": [10.0], "test": data},
        bs.FadingMemory: {"size": 5, "rate": 0.7},
        bs.Model.from_scipy: {"system": model.to_scipy()},
        bs.Model.from_control: {"system": model.to_control()},
        region.certify_loop: {"controller": 0.1},
        region.hankel_error: {},
        exact.matrix_error: {},
        exact.frequency_band: {"frequencies": [1.0]},
        bs.plots.temperature: {"sweep": sweep, "ax": FRESH},
        bs.certify_all: {"posterior": post},
        bs.confidence_set: {"posterior": post},
        region.contains: {"model": model},
        region.parameter_error: {},
        region.h2_error: {},
        cert.generalization_gap: mixing,
        cert.excess_risk_bound: mixing,
        cert.parameter_error_bound: mixing,
        cert.h2_error_bound: mixing,
        cert.hankel_error_bound: {**mixing, "block_rows": 2, "block_columns": 2},
        cert.matrix_error_bound: mixing,
        cert.theory_temperature: {"structure": boxed.structure, "data": boxed.records, "generator": bounded},
        cert.DataBounds: {"l1": 2, "mixing": 1, "channels": 2, "noise_bound": 1},
        cert.DataBounds.from_generator: {"generator": generator},
        cert.PredictorBounds: {"l1": 1, "mixing": 1},
        cert.PredictorBounds.from_fir: {"radii": [1, 0.5]},
        cert.PredictorBounds.from_state_space: {"decay": 0.5, "b_norm": 1, "c_norm": 1},
        cert.mixing_gap: {"n": 1000, "kl": 1, **sizes},
        cert.samples_needed: {"gap": 0.1, "kl": 1, **sizes},
        cert.ridge_certificate: {"estimate": ridge, "noise_bound": 3.0, "norm_bound": 9.0},
        cert.ridge_variance_certificate: {"fit": ridge, "output_bound": 9.0},
        **dict.fromkeys((bs.plots.bode, bs.plots.step, bs.plots.impulse, bs.plots.poles_zeros), drawn),
        bs.plots.prediction: {**drawn, "data": data},
        bs.plots.residuals: drawn,
        bs.plots.data: {"data": data, "ax": FRESH},
        bs.plots.certificate: {"certificate": cert.generalization_gap(**mixing), "ax": FRESH},
        bs.plots.bound_against_rows: {"rows": [1e3, 1e4], "kl": 1, **sizes, "ax": FRESH},
    }


def holds_nan(result):
    if isinstance(result, bs.Certificate):
        return np.isnan(result.bound)
    if isinstance(result, RidgeFit):  # an interpolant's leave-one-out error is NaN by design
        return holds_nan((result.model, result.norm, result.leave_one_out if result.ridge else 0))
    if isinstance(result, Dynamics):  # what a draw lacks is NaN by design
        return holds_nan((result.dc_gain, result.bandwidth, result.settling_time, result.slope, result.poles))
    if dataclasses.is_dataclass(result):
        return any(holds_nan(part) for name, part in vars(result).items() if not name.startswith("_"))
    if isinstance(result, list | tuple):
        return any(map(holds_nan, result))
    return (
        isinstance(result, float | np.ndarray)
        and np.result_type(result).kind in "fc"
        and np.isnan(result).any()
    )


def fault_of(call, arguments):
    """What is wrong with the way in which `call` answers, if anything."""
    try:
        result = call(**{name: Figure() if value is FRESH else value for name, value in arguments.items()})
    except Accepted:
        return None
    except Exception as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        own = Path(bs.__file__).parent in Path(last.filename).parents and last.line.startswith("raise")
        return None if own and isinstance(error, ValueError) else f"{error!r:.80} in {last.name}"
    return "NaN" if holds_nan(result) else None


@pytest.mark.slow
def test_the_table_covers_every_export(calls):
    exports = [getattr(m, name) for m in (bs, cert, bs.plots) for name in m.__all__ if name not in RESULTS]
    errors = [e for e in exports if isinstance(e, type) and issubclass(e, Exception)]
    assert [e for e in exports if callable(e) and e not in calls and e not in errors] == []


@pytest.mark.slow
def test_bad_values_get_a_clear_error_or_a_sound_result(calls, tmp_path, monkeypatch):
    def stop(*args, **options):
        raise Accepted

    for module, name in [
        ("inference.fit", "explore"),
        ("inference.identify", "rank"),
        ("inference.imported", "explore"),
        ("inference.numpyro_model", "explore"),
        ("inference.full_idata", "posterior_groups"),
        ("certification.budget.change_of_measure", "learn_reference"),
        ("certification.sets.search.figures", "ranges"),
        ("certification.sets.search.figures", "largest"),
        ("certification.sets.search.loops", "largest"),
        ("reporting.page", "gather"),
        ("control.tuning", "best_shape"),
        ("control.experiment.design", "best_input"),
        ("control.monitoring.monitor", "explained"),
    ]:
        monkeypatch.setattr(importlib.import_module(f"bayes_sysid.{module}"), name, stop)
    monkeypatch.setattr("bayes_sysid.plots.responses.DRAWS", 5)
    monkeypatch.setattr("bayes_sysid.inference.selection._trial", stop)
    monkeypatch.chdir(tmp_path)
    warnings.simplefilter("ignore", bs.SysIdWarning)
    faults = []
    for call, good in calls.items():
        assert fault_of(call, good) is None, call
        listed = [p.name for p in inspect.signature(call).parameters.values() if p.kind != p.VAR_KEYWORD]
        for name in {*listed, *good} - {"_width", "_placement"}:
            for value in BAD:
                if not (name == "ax" and value is None) and (fault := fault_of(call, {**good, name: value})):
                    faults.append(
                        f"{getattr(call, 'func', call).__qualname__}({name}={value!r:.14}): {fault}"
                    )
    assert not faults, "\n".join(faults)
