"""Effective samples per second on system S4 against NumPyro and Stan, and the time of long records and the command.

Stan is skipped where `cmdstanpy` and CmdStan are not installed.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import peers
from systems import cold_pool, print_row, s4_record

import bayes_sysid as bs

CAP = 60.0  # seconds for each peer
HEATER = Path(__file__).parents[1] / "heater.csv"


def run_ours(rows: int) -> peers.Result:
    """The median of three whole fits, search and diagnostics included. One before them compiles."""
    data, runs = s4_record(rows, seed=0), []
    for seed in range(4):
        began = time.perf_counter()
        post = bs.fit(bs.StateSpace(4), data, draws=1000, seed=seed)
        runs.append((post.diagnostics.ess, time.perf_counter() - began))
    ess, seconds = sorted(runs[1:], key=lambda run: run[0] / run[1])[1]
    return peers.Result(ess, seconds, runs[0][1] - seconds)


def race(folder: Path) -> None:
    stan, compiling = peers.build_stan(folder / "armax.stan", peers.STAN_ARMAX)
    print_row("rows", "sampler", "ESS per second", "ours is faster by", "compiling", "stopped")
    for rows in (10**3, 10**4):
        data = s4_record(rows, seed=0)
        with cold_pool() as fresh:
            ours = fresh.submit(run_ours, rows).result()
        results = {"bayes_sysid": ours}
        if rows == 10**3:  # on more, neither peer ends within its cap
            results["NumPyro"] = peers.run_numpyro(data, 1000, CAP)
            if stan:
                results["Stan"] = peers.run_stan(stan, compiling, data, 1000, CAP)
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


def command(folder: Path) -> None:
    """That of the README, without its cache and then with it."""
    line = [sys.executable, "-m", "bayes_sysid", "fit", str(HEATER), "--time", "time", "--inputs", "power"]
    line += ["--outputs", "temperature", "--out", str(folder / "run"), "--force"]
    for name in ("cold", "cached"):
        began = time.perf_counter()
        subprocess.run(
            line, env=os.environ | {"XDG_CACHE_HOME": str(folder)}, capture_output=True, check=True
        )
        print(f"The command, {name}: {time.perf_counter() - began:.1f} s", flush=True)


def report() -> None:
    with tempfile.TemporaryDirectory() as folder:
        race(Path(folder))
        with cold_pool() as fresh:
            fresh.submit(long_records).result()
        command(Path(folder))
