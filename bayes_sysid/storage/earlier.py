"""Earlier formats, each turned into the next.

Formats 1 and 2 hold the sampler's coordinates and no prior. So the priors of their time stand here, and must never
change.
"""

import math
from typing import Any

import numpy as np

from ..core.given import SELECTION, START, TEMPERATURE
from ..core.observations import Observation
from ..core.protocols import Dims
from ..data.missing import held
from ..inference.arguments import observation_of
from .content import problem_from
from .objects import built

NOISE_POLES, PLANT_POLES = (1.5, 0.1), (3.0, 0.02)  # the spread of the coordinates, and the tilt's cost
POLES = {"c_coordinates": NOISE_POLES, "d_coordinates": PLANT_POLES, "f_coordinates": PLANT_POLES}
SCALES: dict[str, Any] = {  # each prior's class, and its two numbers
    "coefficient_scale": ("LogNormal", -1.0, 1.5),
    "kernel_scale": ("LogNormal", -1.0, 2.0),
    "correlation_coordinate": ("Normal", 0.7, 1.0),
    "amplitude": ("LogNormal", 0.0, 1.5),
    "noise_scale": ("LogNormal", math.log(0.1), 3.0),
    "noise_coupling": ("Normal", 0.0, 2.0),
}


def upgraded(
    version: int, content: dict[str, Any], y: np.ndarray, u: np.ndarray, given: Any
) -> dict[str, Any]:
    """The content in the current format. `given` is the structure that the file cannot hold, if there is one."""
    if version < 3:
        content = _as_format_3(content, y, u, given)
    if version < 4:
        content = _as_format_4(content)
    return _as_format_5(content, y, u) if version < 5 else content


def _as_format_5(content: dict[str, Any], y: np.ndarray, u: np.ndarray) -> dict[str, Any]:
    """Format 4 has no pool, and no faults but spikes. It lists their rows and channels, record by record."""
    learned, repairs, ny = dict(content["learned"]), [], y.shape[1]
    ends = np.cumsum([record["rows"] for record in content["records"]])
    for index, (spikes, z) in enumerate(
        zip(learned.pop("spikes", ()), np.split(np.hstack([y, u]), ends), strict=False)
    ):
        z[tuple(spikes.T)] = np.nan
        z[:, ny:] = held(z[:, ny:])
        for channel in np.unique(spikes[:, 1]).tolist():
            rows = spikes[spikes[:, 1] == channel, 0]
            repairs.append(
                {
                    "kind": "spike",
                    "record": index,
                    "channel": channel,
                    "rows": rows,
                    "values": z[rows, channel],
                }
            )
    return content | {"learned": learned, "repairs": tuple(repairs), "pool": None}


def _as_format_4(content: dict[str, Any]) -> dict[str, Any]:
    """Format 3 has the values that the options ended with, and one list of prices."""
    old, prior, prices = content["options"], content["prior"], dict(content["prices"])
    picks = {
        name: {"option": "", "value": None, "price": prices.pop(name)}
        for name in (SELECTION, TEMPERATURE)
        if name in prices
    }
    options = {
        "offset": old["offset"],
        "start": "zero" if old["at_rest"] else "rest" if old.get("steady") else "estimate",
        "steady": False,
        "robust": old.get("robust", False),
        "disturbance": old.get("disturbance") or "white",
        "stable": old["stable"],
        "calibrated": old.get("calibrated", False),
        "tilt_weight": None,
    }
    if (content["structure"] or {}).get("class") == "ProcessModel":  # its start may have been picked
        picks[START.name] = START.pick(bool(old.get("held")))[START.name]._asdict()
        options["steady"] = None
    learned = {
        name: content[name] for name in ("spikes", "guide", "noise_floor", "widening") if name in content
    }
    return content | {
        "options": options,
        "picks": picks,
        "learned": learned | {"tilt_weight": prior["tilt_weight"]},
        "prior": {"given": {}, **prior, "stationary_start": False},
        "prices": prices,
    }


def _as_format_3(state: dict[str, Any], y: np.ndarray, u: np.ndarray, given: Any) -> dict[str, Any]:
    posterior = _fields(state["posterior"])
    problem, design = posterior["_problem"], posterior["_problem"]["design"]
    stored = state["posterior"]["fields"]["_problem"]["fields"]["design"]["fields"]["structure"]
    lam, described = problem["inverse_temperature"], None if state["needs"] else _described(stored)
    observation = {"loss": problem["loss"], "inverse_temperature": lam}
    if problem["loss"] == "huber" and lam is not None:
        observation["huber_threshold"] = problem["huber_threshold"]

    structure, dims = built(described) or given, Dims(**design["dims"])
    sites, costs = _prior(structure, dims, observation_of(dims.ny, **observation), built_in=bool(described))
    content = {
        "needs": {},
        "structure": described,
        "options": {"offset": design["offset"], "at_rest": design["at_rest"], "stable": problem["stable"]},
        "observation": observation,
        "prior": {
            "sites": sites,
            "pole_costs": costs,
            "tilt_weight": problem.get("tilt_weight", 1.0),
            "initial_std": 30.0,
            "offset_std": 10.0,
            "feedback_floor": design.get("feedback_floor", 0.0),
        },
        # These formats do not say whether a dt of 1 was given.
        "records": [
            {**r, "dt": r["dt"] if r["dt"] != 1 or r["time_unit"] else None} for r in problem["records"]
        ],
        "scaling": problem["scaling"],
        "statistics": posterior["_stats"],
        "diagnostics": posterior["diagnostics"],
        "prices": posterior["_prices"],
        "proposal": posterior["_mixture"],
        "checks": dict(zip(("responses", "potential"), state["checks"], strict=True)),
    }
    unpack = problem_from(_as_format_5(_as_format_4(content), y, u), y, u, {"structure": given}).log_priors
    for name in ("draws", "estimates"):
        old = posterior[f"_{name}"]
        batch = old["x"].shape[:-1]
        flat = unpack(old["x"].reshape(math.prod(batch), -1))[0]
        content[name] = old | {"sites": {site: v.reshape(*batch, *v.shape[1:]) for site, v in flat.items()}}
    return content


def _prior(structure: Any, dims: Dims, observation: Observation, built_in: bool) -> tuple[Any, Any]:
    """Of today's defaults only the names and shapes are used. The user's own priors stay None."""
    sites, costs = dict.fromkeys(structure.priors(dims)), {}
    frozen = observation.priors(dims.ny)
    if built_in and not structure.bounded:
        frozen = structure.priors(dims) | frozen
    for name, prior in frozen.items():
        kind, loc, scale = SCALES.get(name, ("Normal", 0.0, 1.0))
        if name == "decay_rate":
            kind, loc = "LogNormal", np.log([4 / (len(lags) + 4) for lags in structure.lags(dims).values()])
        elif name == "pole_coordinates":
            spread, costs[name] = NOISE_POLES if structure.noise == "innovation" else PLANT_POLES
            scale = spread / np.sqrt(np.arange(structure.order, 0, -1))[:, None]
        elif name in POLES:
            spread, costs[name] = POLES[name]
            scale = spread / np.sqrt(np.arange(1, prior.shape()[-1] + 1))
        sites[name] = {"class": kind, "arguments": {"loc": np.full(prior.shape(), loc), "scale": scale}}
    return sites, costs


def _fields(node: Any) -> Any:
    """The tree without the names of its classes."""
    match node:
        case {"type": "dict", "items": items}:
            return dict(items)
        case {"type": _, "fields": named, **rest}:
            return rest | {name: _fields(item) for name, item in named.items()}
        case tuple():
            return tuple(map(_fields, node))
    return node


def _described(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    return {"class": node["type"], "arguments": {k: _described(v) for k, v in node["fields"].items()}}
