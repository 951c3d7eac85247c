"""Each feature as a job for Python and for the command. `python features.py NAME TAG` times one, among its records.

It imports no other benchmark and uses only public names, so that an earlier release can run it too.
"""

import json
import resource
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpyro.distributions as dist

import bayes_sysid as bs

TANK = {"inflow": dist.LogNormal(-2, 1), "drain": dist.LogNormal(-2, 1)}


class Feature(NamedTuple):
    """`job` takes the `record`, or the posterior of the feature `source` and a later record."""

    record: str
    job: Callable[..., Any]
    words: str
    source: str | None = None


def rates(x: Any, u: Any, inflow: Any, drain: Any) -> Any:
    return inflow * u[0] - drain * jnp.sqrt(jnp.maximum(x, 1e-9))


def tank() -> Any:
    return bs.ODE(TANK, rates, lambda x, u, **_: x)


def fitting(record: str, structure: Callable[[], Any], words: str, **options: Any) -> Feature:
    return Feature(record, lambda data: bs.fit(structure(), data, **options), f"fit RECORD {words}")


FEATURES = {
    "state space": fitting("clean", lambda: bs.StateSpace(3), "--order 3"),
    "gaps": fitting("gaps", lambda: bs.StateSpace(3), "--order 3"),
    "disturbance": fitting(
        "clean",
        lambda: bs.StateSpace(3, "output"),
        "--order 3 --noise output --disturbance coloured",
        disturbance="coloured",
    ),
    "process model": fitting("steps", lambda: bs.ProcessModel(2), "--model process"),
    "two outputs": fitting("pair", lambda: bs.StateSpace(3), "--order 3"),
    "FIR": fitting("clean", lambda: bs.FIR(40), "--model fir --order 40"),
    "identify": Feature("steps", lambda data: bs.identify(data), "fit RECORD"),
    "blocks": fitting(
        "valve",
        lambda: bs.HammersteinWiener(bs.ProcessModel(2), "saturation"),
        "--model process --input-block saturation",
    ),
    "equation": fitting("tank", tank, "--structure tank.py:tank"),
    "network": fitting("spring", lambda: bs.NonlinearStateSpace(2), "--model network --order 2"),
    "kernel": fitting("spring", lambda: bs.KernelRegression(na=2, nb=2), "--structure kernel.py:kernel"),
    "certify": Feature("clean", lambda post, _: bs.certify(post), "certify POSTERIOR", "state space"),
    "confidence set": Feature(
        "clean", lambda post, _: str(bs.confidence_set(post)), "certify POSTERIOR --method set", "state space"
    ),
    "simulate": Feature(
        "steps",
        lambda *given: bs.simulate(*given),
        "predict POSTERIOR RECORD --simulate --out OUT.csv",
        "process model",
    ),
    "tune": Feature(
        "steps",
        lambda post, _: bs.tune_pid(post, force=True),
        "tune POSTERIOR --even-if-bad",
        "process model",
    ),
    "design": Feature(
        "steps",
        lambda post, later: bs.design_experiment(post, rows=len(later) // 2, amplitude=1.0),
        "design POSTERIOR --rows HALF --amplitude 1 --out OUT.csv",
        "process model",
    ),
    "monitor": Feature(
        "steps", lambda *given: bs.monitor(*given), "monitor POSTERIOR RECORD", "process model"
    ),
    "report": Feature(
        "steps",
        lambda post, _: bs.report(post, "OUT.html"),
        "report POSTERIOR --out OUT.html",
        "process model",
    ),
    "read": Feature("long", lambda _: read(Path("long.csv")), "inspect long.csv"),
}


def read(path: Path) -> bs.Data:
    names = path.open().readline().strip().split(",")
    columns = {
        side: [name for name in names if name[0] == letter]
        for side, letter in (("inputs", "u"), ("outputs", "y"))
    }
    return bs.read(path, dt=1.0, gaps="keep", **columns)


def timed(name: str, tag: str) -> dict[str, Any]:
    """The first call and the second. A posterior is saved under the `tag`, where other features find it."""
    feature, seconds = FEATURES[name], []
    given: list[Any] = [None]
    if feature.source:
        given = [None, read(Path(f"later {feature.record}.csv"))]
    elif name != "read":
        given = [read(Path(f"{feature.record}.csv"))]
    for _ in range(2):
        if feature.source:  # anew, so that it remembers nothing
            given[0] = bs.load(f"{feature.source} {tag}.nc")
        began = time.perf_counter()
        found = feature.job(*given)
        seconds.append(time.perf_counter() - began)
    if any(other.source == name for other in FEATURES.values()):
        bs.save(found, f"{name} {tag}.nc")
    state = getattr(getattr(found, "diagnostics", None), "converged", True)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return {"cold": seconds[0], "warm": seconds[1], "memory": memory, "converged": bool(state)}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(timed(*sys.argv[1:])))
