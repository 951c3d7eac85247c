"""`bayes-sysid design`."""

from argparse import Namespace
from pathlib import Path

import numpy as np

import bayes_sysid as bs

from ..reporting.findings import labelled
from .console import Result, with_flags
from .files import check_writable, linear_posterior, posterior_path, write_table

OPTIONS = ("rate_limit", "output_limit", "centre", "settling_time", "kind", "inputs", "dt", "seed")


def run(args: Namespace, warned: list[str]) -> Result:
    out, is_given = Path(args.out), args.posterior is not None
    if not is_given and (args.at or args.structure):
        raise ValueError("--at and --structure need a posterior. Name one, or leave them out.")
    check_writable([out], args.force, [posterior_path(args.posterior)] if is_given else [])
    posterior = linear_posterior(args) if is_given else None
    plan = bs.design_experiment(
        posterior, args.rows, args.amplitude, **{n: getattr(args, n) for n in OPTIONS}
    )

    titles = ["time", *plan.input_names]
    if posterior:
        titles = labelled(titles, [posterior.records[0].time_unit, *posterior.records[0].input_units])
    write_table(out, titles, [np.arange(len(plan.u)) * plan.dt, *plan.u.T], float_format="%.12g")
    values = {name: getattr(plan, name) for name in ("dt", "input_names", "step", "width", "expected_width")}
    return Result(
        f"{with_flags(str(plan))}\nWrote {out}", {"rows": len(plan.u), **values, "files": [str(out)]}
    )
