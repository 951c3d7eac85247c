"""Measure the figures of docs/benchmarks.md: python examples/benchmarks/run.py [FOLDER] [--only STUDY ...]

FOLDER holds the public records: `data/records.json`, `logs/logs.json` and `nonlinear/benchmarks.json`, each beside its
files. A study whose records or peers are not given is left out. The defaults were chosen on other seeds than those
that are scored here, but for the study "sampler". Many studies take times, so nothing else should run meanwhile.
"""

import argparse
import os
import tempfile
import time
from functools import partial
from pathlib import Path

import bands
import calibration
import certificates
import hard_posteriors
import no_choices
import nonlinear
import on_the_plant
import paper_rows
import process
import records
import rough
import speed
import valves
import wiener
from features import FEATURES
from nonlinear_records import NAMES
from systems import process_pool

# These share their jobs among the cores.
SIMULATED = {
    "steps": process.lone_steps,
    "bands": bands.report,
    "wiener": wiener.report,
    "valves": valves.report,
    "rough": rough.report,
    "identify": no_choices.report,
    "control": on_the_plant.tuning_and_monitoring,
    "design": on_the_plant.designing,
    "free-run": on_the_plant.guaranteeing,
    "certificates": certificates.report,
    "paper": paper_rows.report,
    "sampler": hard_posteriors.report,
    "calibration": calibration.report,
    "nonlinear-plants": nonlinear.nonlinear_plants,
    "linear-plants": nonlinear.linear_plants,
}
PUBLIC = {"heater": records.step_test, "records": records.report, "nonlinear-records": nonlinear.real_records}

# These give each job all the cores, and a fresh process.
TIMED = {
    "long-spring": nonlinear.long_records,
    "features": speed.features,
    "cores": speed.two_cores,
    "race": speed.stan_race,
    "peers": speed.point_estimates,
}
TIMED_PUBLIC = {
    **{name: partial(nonlinear.public, name) for name in (*NAMES, "equation")},
    "jax-sysid": nonlinear.peer,
    "command": speed.command,
    "record-times": speed.real_records,
}
STUDIES = [*SIMULATED, *PUBLIC, *TIMED, *TIMED_PUBLIC]


def absolute(text: str) -> Path:
    return Path(text).absolute()


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=absolute, nargs="?")
    parser.add_argument(
        "--only", nargs="+", choices=STUDIES, default=STUDIES, metavar="STUDY", help="of %(choices)s"
    )
    parser.add_argument(
        "--features",
        nargs="+",
        choices=FEATURES,
        default=list(FEATURES),
        metavar="NAME",
        help="to time, of %(choices)s",
    )
    parser.add_argument("--earlier", type=absolute, metavar="CHECKOUT", help="of an earlier release")
    parser.add_argument("--newest", type=absolute, metavar="PYTHON", help="that has the newest JAX")
    parser.add_argument("--peer", type=absolute, metavar="PYTHON", help="that has jax-sysid")
    return parser.parse_args()


def measure(name: str, work: Path, args: argparse.Namespace) -> None:
    if name in SIMULATED:
        with process_pool(os.environ.get("JAX_COMPILATION_CACHE_DIR", str(work / "compiled"))) as pool:
            SIMULATED[name](pool)
    elif name in TIMED:
        TIMED[name](work, args)
    elif not args.folder:
        print("Left out, since it needs the public records.")
    elif name in PUBLIC:
        with process_pool(None) as pool:  # their times include compiling
            PUBLIC[name](pool, args.folder)
    else:
        TIMED_PUBLIC[name](work, args)


def main() -> None:
    args, began = arguments(), time.monotonic()
    with tempfile.TemporaryDirectory() as work:
        for name in args.only:
            print(f"\n## {name}, after {(time.monotonic() - began) / 60:.1f} minutes\n", flush=True)
            measure(name, Path(work), args)
    print(f"\nThat took {(time.monotonic() - began) / 60:.0f} minutes.")


if __name__ == "__main__":
    main()
