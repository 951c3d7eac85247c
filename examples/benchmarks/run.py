"""Measure the figures of docs/benchmarks.md: python examples/benchmarks/run.py [FOLDER] [--only STUDY ...]

FOLDER holds the public records: `data/records.json` and `logs/logs.json`, each beside its files. Without it they are
left out. `nonlinear.py` measures those of the nonlinear search, and `speed.py` the times. The defaults were chosen on
other seeds than those that are scored here.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import bands
import calibration
import certificates
import hard_posteriors
import no_choices
import on_the_plant
import paper_rows
import process
import records
import rough
import valves
import wiener
from systems import process_pool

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
}
PUBLIC = {"heater": records.step_test, "records": records.report}


def main() -> None:
    names = [*SIMULATED, *PUBLIC]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    args, began = parser.parse_args(), time.monotonic()
    with tempfile.TemporaryDirectory() as cache:
        for name in args.only:
            print(f"\n## {name}, after {(time.monotonic() - began) / 60:.1f} minutes\n", flush=True)
            if name in SIMULATED:
                with process_pool(os.environ.get("JAX_COMPILATION_CACHE_DIR", cache)) as pool:
                    SIMULATED[name](pool)
            elif args.folder:
                with process_pool(None) as pool:  # their times include compiling
                    PUBLIC[name](pool, args.folder)
    print(f"\nThat took {(time.monotonic() - began) / 60:.0f} minutes.")


if __name__ == "__main__":
    main()
