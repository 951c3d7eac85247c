"""The posterior as an ArviZ container, on ArviZ 0.23 and 1.x."""

import warnings
from typing import Any

import numpy as np

from ..core.draws import Draws
from ..core.problem import Problem
from .sample import Sample
from .sampler_record import measured_statistics
from .variables import draw_variables, step_lags

Group = dict[str, tuple[list[str], np.ndarray]]  # each variable's and coordinate's dimensions and values
DIMENSIONS = {
    "impulse_response": ["lag", "output", "input"],
    "step_response": ["step_lag", "output", "input"],
    "dc_gain": ["output", "input"],
    "poles": ["pole", "part"],
    "A": ["next_state", "model_state"],
    "B": ["model_state", "input"],
    "C": ["output", "model_state"],
    "D": ["output", "input"],
    "K": ["model_state", "output"],
    "coefficients": ["scaled_coefficient"],
    "unit_coefficients": ["scaled_coefficient"],
    "noise_std": ["output"],
    "noise_scale": ["output"],
    "noise_coupling": ["output_pair"],
    "disturbance_zeros": ["output", "disturbance_zero"],
    "disturbance_poles": ["output", "disturbance_pole"],
    "drift_ratio": ["output"],
    "drift_rows": ["output"],
}


def posterior_groups(sample: Sample) -> dict[str, Group]:
    problem = sample.problem

    def joined(signal: str) -> np.ndarray:
        parts = [getattr(record, signal) for record in problem.records]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    constant: Group = {"record_length": (["record"], np.array([len(record) for record in problem.records]))}
    if problem.design.dims.nu:
        constant["u"] = (["row", "input"], joined("u"))
    if (temperature := problem.observation.inverse_temperature) is not None:
        constant["inverse_temperature"] = ([], np.array(float(temperature)))
    if problem.calibrates:
        constant["widening"] = ([], np.array(float(problem.learned.widening)))
    groups = {
        "posterior": draws_group(problem, sample.draws, sample.shape),
        "observed_data": with_labels(problem, {"y": (["row", "output"], joined("y"))}, indexed=False),
        "constant_data": with_labels(problem, constant, indexed=False),
    }
    if measured := measured_statistics(sample):
        statistics = {name: (["chain", "draw"], values) for name, values in measured.items()}
        groups["sample_stats"] = with_labels(problem, statistics)
    return groups


def draws_group(problem: Problem, draws: Draws, shape: tuple[int, ...], lags: range | None = None) -> Group:
    """Every site of flat draws, and what follows from them. A name that the user has taken is theirs."""
    structure, lags = problem.design.structure, lags or step_lags(problem, draws)
    users = (
        {*structure.priors(problem.design.dims), *structure.quantities}
        if structure.physical and not structure.bounded
        else set()
    )
    variables, axes = {}, {**DIMENSIONS, **structure.site_axes}
    for name, values in draw_variables(problem, draws, lags).items():
        numbered = [f"{name}_dim_{axis}" for axis in range(values.ndim - 1)]
        dims = numbered if name in users - structure.site_axes.keys() else axes.get(name, numbered)
        variables[name] = ["chain", "draw", *dims], values.reshape(*shape, *values.shape[1:])
    return with_labels(problem, variables, step_lag=lags)


def with_labels(problem: Problem, variables: Group, indexed: bool = True, **more: Any) -> Group:
    """With the coordinates of their dimensions. Unless `indexed`, only the dimensions that have names get any."""
    first = problem.records[0]
    known = {"output": first.output_names, "input": first.input_names, "lag": problem.impulse_lags, **more}
    known["part"] = ("real", "imaginary")
    labels = {
        dim: known.get(dim, range(size)) for dim, size in sizes(variables).items() if dim not in variables
    }
    return variables | {dim: ([dim], np.array(labels[dim])) for dim in labels if dim in known or indexed}


def sizes(group: Group) -> dict[str, int]:
    return {dim: n for dims, values in group.values() for dim, n in zip(dims, values.shape, strict=True)}


def container(plain: dict[str, Group]) -> Any:
    import xarray as xr

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # 0.23 announces 1.0 on import
        import arviz

    groups: Any = {name: xr.Dataset(group) for name, group in plain.items()}
    old = arviz.__version__.startswith("0.")
    return arviz.InferenceData(**groups) if old else xr.DataTree.from_dict(groups)
