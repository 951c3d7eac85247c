"""Smallest bulk ESS per second on system S4, against NumPyro and Stan: python speed.py [--rows 1000 ...]

A last row is a system with six outputs. Warm-up is included and compiling is reported apart.
Stan and dynamax are skipped where they are not installed.
"""

import argparse
import tempfile
import time
from pathlib import Path

import peers
from hard_systems import ROWS, trial
from systems import s4_model, s4_record

import bayes_sysid as bs
from bayes_sysid.inference.posterior import sample_of
from bayes_sysid.runtime.programs import map_rows
from bayes_sysid.sampling.density import potential_and_gradient


def run_ours(data: bs.Data, order: int) -> tuple[peers.Result, float]:
    """The median of three whole fits, search and diagnostics included; and the seconds for one gradient."""
    runs = []
    for seed in range(4):
        began = time.perf_counter()
        post = bs.fit(bs.StateSpace(order), data, draws=1000, seed=seed, progress=False)
        runs.append((post.diagnostics.ess, time.perf_counter() - began))
    ess, seconds = sorted(runs[1:], key=lambda run: run[0] / run[1])[1]
    sample = sample_of(post)
    x, began = sample.solver.coordinates(sample.draws.spread_out(128)), time.perf_counter()
    map_rows(potential_and_gradient, sample.solver, x)
    return peers.Result(ess, seconds, max(runs[0][1] - seconds, 0.0)), (time.perf_counter() - began) / len(x)


def show(case: str, ours: peers.Result, others: dict[str, peers.Result]) -> None:
    for name, result in {"bayes_sysid": ours, **others}.items():
        rate = result.ess / result.seconds
        print(
            f"{case:>12}  {name:12} ESS {result.ess:5.0f} in {result.seconds:6.1f} s = {rate:7.1f}/s  "
            f"ours is {ours.ess / ours.seconds / rate:6.1f}x  (compiling {result.compiling:.0f} s)"
            + "  STOPPED: its rate is lower still"
            * result.stopped,
            flush=True,
        )


def one_output(folder: Path, sizes: list[int], cap: float) -> None:
    stan, compiling = peers.build_stan(folder / "armax.stan", peers.STAN_ARMAX)
    for rows in sizes:
        data = s4_record(rows, seed=0)
        iterations = 1000 if rows <= 10**3 else 500 if rows <= 10**4 else 200  # and as many to warm up
        ours, gradient = run_ours(data, 4)
        others = {"NumPyro": peers.run_numpyro(data, iterations, cap)}
        if stan:
            others["Stan"] = peers.run_stan(stan, compiling, peers.armax_task(data), iterations, cap)
        show(f"{rows} rows", ours, others)
        kalman = peers.dynamax_gradient(data, s4_model())
        print(
            f"One gradient: ours {gradient * 1e3:.2f} ms, dynamax",
            f"{kalman * 1e3:.1f} ms" if kalman else "absent",
        )


def six_outputs(folder: Path, cap: float) -> None:
    (plant, _, data), others = trial(8), {}
    stan, compiling = peers.build_stan(folder / "state_space.stan", peers.STAN_STATE_SPACE)
    if stan:
        others["Stan"] = peers.run_stan(stan, compiling, peers.state_space_task(data[:ROWS], plant), 500, cap)
    show("six outputs", run_ours(data[:ROWS], plant.order)[0], others)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10**3, 10**4, 10**5])
    parser.add_argument("--cap", type=float, default=240, help="seconds allowed to each peer at each size")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        one_output(Path(folder), args.rows, args.cap)
        six_outputs(Path(folder), args.cap)


if __name__ == "__main__":
    main()
