"""The time of every feature. Each is from a process of its own, so nothing else should run meanwhile."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import peers
import race
import records
from features import FEATURES, read
from statsmodels.tsa.statespace.sarimax import SARIMAX
from systems import cold_pool, print_row
from timed_records import write_records

import bayes_sysid as bs
from bayes_sysid.cli.console import Exit

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
SIZES = (1000, 10_000)
CAP = 180.0  # seconds for a process
LONG_JOBS = ("gaps", "identify", "blocks")  # whose fits of the larger size are run on one core too
ANSWERED = (Exit.DONE, Exit.NOT_CONVERGED, Exit.TAKE_CARE, Exit.BAD_CHANGE)
LIBRARIES = "import jax, numpyro, arviz"


def run(
    folder: Path, *words: Any, root: Path = ROOT, python: str = sys.executable, cores: int = 0
) -> tuple[float, Any]:
    """The seconds and the output of a Python that imports the package from `root`. The output is None if it fails."""
    variables = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    variables |= {"PYTHONPATH": f"{root}{os.pathsep}{HERE}", "XDG_CACHE_HOME": str(folder / "cache")}
    pin = partial(os.sched_setaffinity, 0, sorted(os.sched_getaffinity(0))[: cores or None])
    began = time.perf_counter()
    try:
        done = subprocess.run(
            [python, *map(str, words)],
            cwd=folder,
            env=variables,
            capture_output=True,
            timeout=CAP,
            preexec_fn=pin,
        )
    except subprocess.TimeoutExpired:
        return CAP, None
    return time.perf_counter() - began, done.stdout if done.returncode in ANSWERED else None


def records_in(work: Path, rows: int) -> Path:
    """The folder of the simulated records of that size, which are written when they are first needed."""
    if not (folder := work / str(rows)).exists():
        write_records(folder, rows)
    return folder


def in_python(folder: Path, name: str, root: Path = ROOT, cores: int = 0) -> dict[str, Any] | None:
    output = run(folder, HERE / "features.py", name, root.name, root=root, cores=cores)[1]
    return json.loads(output) if output else None


def cold_and_cached(folder: Path, words: list[Any], root: Path = ROOT) -> list[float]:
    shutil.rmtree(folder / "cache", ignore_errors=True)
    runs = [run(folder, "-m", "bayes_sysid", *words, root=root) for _ in range(2)]
    return [np.nan if output is None else seconds for seconds, output in runs]


def words_of(folder: Path, name: str) -> list[Any]:
    feature, words = FEATURES[name], []
    path = Path(f"{'later ' if feature.source else ''}{feature.record}.csv")
    data = read(folder / path) if name != "read" else None
    for word in feature.words.split():
        if word == "RECORD" and data:
            words += [path, "--inputs", *data.input_names, "--outputs", *data.output_names, "--dt", 1]
        elif word == "HALF" and data:
            words.append(len(data) // 2)
        else:
            words.append(f"{feature.source} {ROOT.name}.nc" if word == "POSTERIOR" else word)
    return [*words, "--force"] if "--out" in words else words


def features(work: Path, args: argparse.Namespace) -> None:
    """The earlier release runs the smaller size alone, and has no figure for a feature that it lacks."""
    print_row(
        "feature", "rows", "cold", "warm", "GB", "command", "cached", "converged", "earlier: cold", "warm"
    )
    for name in args.features:
        for rows in SIZES:
            folder = records_in(work, rows)
            if not (ours := in_python(folder, name)):
                print_row(name, rows, f"failed, or over {CAP:.0f} s")
                continue
            figures = [
                ours["cold"],
                ours["warm"],
                ours["memory"],
                *cold_and_cached(folder, words_of(folder, name)),
            ]
            earlier = in_python(folder, name, args.earlier) if args.earlier and rows == SIZES[0] else None
            ratios = (
                [f"{earlier[kind] / ours[kind]:.1f} times" for kind in ("cold", "warm")] if earlier else []
            )
            print_row(name, rows, *(f"{figure:.2f}" for figure in figures), ours["converged"], *ratios)


def two_cores(work: Path, args: argparse.Namespace) -> None:
    print_row("feature", "cold on one core", "on two", "faster by", "warm on one", "on two", "faster by")
    for name in LONG_JOBS:
        one, two = (in_python(records_in(work, SIZES[1]), name, cores=cores) for cores in (1, 2))
        if one and two:
            figures = [(one[kind], two[kind], one[kind] / two[kind]) for kind in ("cold", "warm")]
            print_row(name, *(f"{figure:.2f}" for figure in np.ravel(figures)))


def stan_race(work: Path, args: argparse.Namespace) -> None:
    def version(rows: int, **where: Any) -> peers.Result:
        return peers.Result(*json.loads(run(work, HERE / "race.py", rows, **where)[1]))

    versions = {"bayes_sysid": version}
    if args.newest:
        versions["on the newest JAX"] = partial(version, python=args.newest)
    if args.earlier:
        versions["the earlier release"] = partial(version, root=args.earlier)
    race.race(work, versions)
    with cold_pool() as fresh:
        fresh.submit(race.long_records).result()


def point_estimates(work: Path, args: argparse.Namespace) -> None:
    """These peers give one model, and no posterior. statsmodels maximises a Kalman filter's likelihood."""
    print_row("peer", "record", "rows", "seconds")
    for rows in SIZES:
        data, began = read(records_in(work, rows) / "gaps.csv"), time.perf_counter()
        inputs = np.column_stack([np.roll(data.u[:, 0], lag) for lag in range(1, 31)])
        with warnings.catch_warnings(action="ignore"):
            SARIMAX(data.y[30:, 0], inputs[30:], order=(3, 0, 3)).fit(disp=False)
        print_row("statsmodels", "gaps", rows, f"{time.perf_counter() - began:.1f}")
        if args.peer:
            data = read(records_in(work, rows) / "spring.csv")
            np.savez(work / "spring.npz", train=np.hstack([data.y, data.u]))
            seconds, output = run(
                work, HERE / "jax_sysid_peer.py", "spring.npz", "runs.npz", 2, 0, python=args.peer
            )
            print_row("jax-sysid", "spring", rows, "failed" if output is None else f"{seconds:.1f}")


def command(work: Path, args: argparse.Namespace) -> None:
    """On the hair dryer, with its report. Each figure is the median of three."""
    words = [
        "fit",
        args.folder / "data" / "dryer.dat",
        "--inputs",
        0,
        "--outputs",
        1,
        "--out",
        "run",
        "--force",
    ]
    cases = {"--order 4": (["--order", 4], ROOT), "no choices": ([], ROOT)}
    if args.earlier:
        cases["the earlier release, --order 4"] = (["--order", 4], args.earlier)
    print_row("command", "cold", "cached", "importing", "cold over that", "cached over that")
    for name, (flags, root) in cases.items():
        runs = []
        for _ in range(3):
            runs.append([*cold_and_cached(work, [*words, *flags], root), run(work, "-c", LIBRARIES)[0]])
        seconds = np.median(runs, axis=0)
        print_row(name, *(f"{figure:.2f}" for figure in (*seconds, *seconds[:2] / seconds[2])))


def real_fit(folder: Path, entry: dict[str, Any], noise: str) -> list[str]:
    train, began = records.record_of(folder, entry).split(0.6)[0], time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        post = bs.fit(bs.StateSpace(entry["order"], noise, entry["feedthrough"]), train)
        fitted = time.perf_counter()
        bs.certify(post)
    return [f"{fitted - began:.1f}", f"{time.perf_counter() - fitted:.1f}", post.diagnostics.state]


def real_records(work: Path, args: argparse.Namespace) -> None:
    print_row("record", "innovation form", "certify", "state", "output error", "certify", "state")
    with cold_pool() as fresh:
        for entry in records.entries_of(args.folder / "data" / "records.json"):
            jobs = [
                fresh.submit(real_fit, args.folder / "data", entry, noise)
                for noise in ("innovation", "output")
            ]
            print_row(entry["name"], *(cell for job in jobs for cell in job.result()))
