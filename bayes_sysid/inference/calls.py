"""The call of `fit` that gives a problem's posterior."""

from collections.abc import Mapping
from typing import Any

from ..core.problem import Problem
from ..core.protocols import as_call


def fit_call(problem: Problem) -> str:
    """Your own structure, loss or priors appear under their names, since their code cannot be printed."""
    given, loss, options = problem.given, problem.observation.loss, dict[str, Any]()
    if not loss.quadratic:
        options["loss"] = loss.name
    if temperature := "calibrated" if given.calibrated else problem.observation.inverse_temperature:
        options |= {**loss.options, "inverse_temperature": temperature}
    usual = {"offset": not given.structure.physical, "stable": False, "tilt_weight": None, "robust": None}
    options |= {name: getattr(given, name) for name, value in usual.items() if getattr(given, name) != value}
    if given.start != "estimate":
        options["initial_state"] = given.start
    if not given.structure.needs_clean_rows:
        options["disturbance"] = problem.design.disturbance_kind or given.disturbance
    return (
        call_with(problem.design.structure.source, options)[:-1]
        + ", priors=priors" * bool(given.priors)
        + ")"
    )


def call_with(structure: Any, options: Mapping[str, Any]) -> str:
    words = [f"{name}={value!r}".replace("'", '"') for name, value in options.items() if value is not None]
    prefix = "bs." if type(structure).__module__.startswith("bayes_sysid.") else ""
    return f"bs.fit({', '.join([prefix + as_call(structure), 'data', *words])})"
