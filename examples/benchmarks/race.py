"""Effective samples per second on system S4 against NumPyro and Stan, and the time of very long records.

`python race.py ROWS` prints this interpreter's own result. Stan is skipped where `cmdstanpy` and CmdStan are not
installed.
"""

import json
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path

import peers
from systems import print_row, s4_record

import bayes_sysid as bs

CAP = 60.0  # seconds for each peer


def run_ours(rows: int) -> peers.Result:
    """The median of five whole fits, search and diagnostics included. One before them compiles."""
    data, runs = s4_record(rows, seed=0), []
    for seed in range(6):
        began = time.perf_counter()
        post = bs.fit(bs.StateSpace(4), data, draws=1000, seed=seed)
        runs.append((post.diagnostics.ess, time.perf_counter() - began))
    ess, seconds = sorted(runs[1:], key=lambda run: run[0] / run[1])[2]
    return peers.Result(ess, seconds, runs[0][1] - seconds)


def race(folder: Path, versions: dict[str, Callable[[int], peers.Result]]) -> None:
    """Each of the `versions` gives `run_ours` in a fresh process. The first is the one that is compared."""
    stan, compiling = peers.build_stan(folder / "armax.stan", peers.STAN_ARMAX)
    print_row("rows", "sampler", "ESS per second", "ours is faster by", "compiling", "stopped")
    for rows in (10**3, 10**4):
        data, results = s4_record(rows, seed=0), {name: run(rows) for name, run in versions.items()}
        ours = next(iter(results.values()))
        if stan:
            results["Stan"] = peers.run_stan(stan, compiling, data, 1000, CAP)
        if rows == 10**3:  # on more, it does not end within its cap
            results["NumPyro"] = peers.run_numpyro(data, 1000, CAP)
        for name, result in results.items():
            rate = result.ess / result.seconds
            ratio = ours.ess / ours.seconds / rate
            print_row(rows, name, f"{rate:.1f}", f"{ratio:.1f}", f"{result.compiling:.0f}", result.stopped)


def long_records() -> None:
    bs.certify(bs.fit(bs.StateSpace(4), s4_record(1000, 1)))
    print_row("rows", "warm fit", "certify", "GB")
    for rows in (10**3, 10**5, 10**7):
        data, began = s4_record(rows, 0), time.perf_counter()
        post = bs.fit(bs.StateSpace(4), data)
        fitted = time.perf_counter()
        bs.certify(post)
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print_row(rows, f"{fitted - began:.1f}", f"{time.perf_counter() - fitted:.1f}", f"{memory:.2f}")


if __name__ == "__main__":
    print(json.dumps(run_ours(int(sys.argv[1]))))
