"""The nonlinear search: on public benchmarks, on simulated plants, and on plants where it should stay linear."""

import argparse
import resource
import subprocess
import tempfile
import time
import warnings
from collections.abc import Iterable
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from nonlinear_plants import KINDS, experiment
from nonlinear_records import NAMES, Benchmark, benchmark
from plant_families import MAIN, case_of
from records import entries_of, record_of
from systems import cold_pool, print_row

import bayes_sysid as bs

SEEDS, LINEAR_SEEDS = range(3), range(300, 308)
PEER_STATES = dict(zip(NAMES, (2, 6, 2, 3), strict=True))  # those of the plants
CERTIFIED = NAMES[:2]
ROWS = 750  # of a linear plant's record. A short one makes a drift look more like a nonlinearity
LENGTHS = 20_000, 200_000
FULL, SPILL = 10.0, 0.2  # the volts at which the lower tank overflows, and how fast any excess runs off
PLAIN = {"disturbance": "white", "inverse_temperature": "calibrated", "sampler": "laplace"}


def tank_rates(x: jax.Array, u: jax.Array, **k: jax.Array) -> jax.Array:
    """The upper tank's level is in units of its height. Some of what runs over it reaches the lower one."""
    x = jnp.maximum(x, 1e-3)
    upper = k["upper"] * (jnp.sqrt(x[0]) + k["upper_slope"] * x[0])
    lower = k["lower"] * (jnp.sqrt(x[1]) + k["lower_slope"] * x[1] / 2)
    spills = SPILL * jnp.maximum(x - jnp.array([1, FULL - k["zero"]]), 0)
    inflows = k["pump"] * (u[0] - k["threshold"]), k["link"] * (upper + k["caught"] * spills[0])
    return jnp.array([inflows[0] - upper, inflows[1] - lower]) - spills


def tanks_equation() -> bs.ODE:
    priors = {
        **dict.fromkeys(("pump", "upper", "lower"), dist.LogNormal(-4, 1.5)),
        **dict.fromkeys(("upper_slope", "lower_slope"), dist.Normal(0, 0.3)),
        "link": dist.LogNormal(2, 1),
        "caught": dist.Uniform(0, 1),
        "zero": dist.Normal(0, 2),
        "threshold": dist.Normal(0, 1),
    }
    return bs.ODE(
        priors,
        tank_rates,
        lambda x, u, zero, **_: jnp.minimum(x[1:] + zero, FULL),
        states=2,
        initial=[0.5, 4.0],
        initial_std=3.0,
    )


def scores(post: bs.Posterior, records: Benchmark) -> list[float]:
    """The errors of the pool's mean on each test, and then the shares of their rows that the 90% band holds."""
    errors, shares = [], []
    for test in records.tests:
        band = bs.simulate(post, records.shown(test))
        errors.append(records.error(test, post.mep().simulate(records.shown(test))))
        shares.append(100 * ((band.lower <= test.y) & (test.y <= band.upper))[records.window :].mean())
    return errors + shares


def certified(post: bs.Posterior, record: bs.Data, unit: float) -> list[float]:
    """The bounds on the MAP's errors 1 and 10 steps ahead, each with the best linear model's on the same rows."""
    linear, found = bs.identify(record), []
    for horizon in (1, 10):
        certificate = bs.certify(post, estimate="map", horizon=horizon)
        errors = ((record.y - model.predict(record, horizon)) for model in (linear.map(), linear.mep()))
        found += [certificate.rmse[0], min(np.sqrt(np.mean(own[-certificate.rows :] ** 2)) for own in errors)]
    return [unit * value for value in found]


def trial(folder: Path, name: str, seed: int) -> list[float]:
    warnings.simplefilter("ignore", bs.SysIdWarning)
    records, began = benchmark(folder, name.replace("equation", "cascaded_tanks")), time.perf_counter()
    if name == "equation":
        post = bs.fit(tanks_equation(), records.train, seed=seed, **PLAIN)
    else:
        post = bs.identify(records.train, nonlinear=True, seed=seed)
    cost = [time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20]
    if name in CERTIFIED and not seed:
        bounds = certified(post, records.train[0], records.unit)
        print_row("bound and linear error, 1 and 10 steps ahead", *(f"{value:.3g}" for value in bounds))
    return scores(post, records) + cost


def peer_trial(python: str, records: Benchmark, states: int, seed: int) -> list[float]:
    tables = {f"train{k}": np.hstack([own.y, own.u]) for k, own in enumerate(records.train)}
    tables |= {f"test{k}": np.hstack([records.shown(own).y, own.u]) for k, own in enumerate(records.tests)}
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "records.npz"), Path(folder, "runs.npz")
        np.savez(source, **tables)
        script, began = Path(__file__).with_name("jax_sysid_peer.py"), time.perf_counter()
        subprocess.run(
            [python, script, source, target, str(states), str(seed)], check=True, stdout=subprocess.DEVNULL
        )
        return [*map(records.error, records.tests, np.load(target).values()), time.perf_counter() - began]


def print_trials(name: str, trials: Iterable[list[float]]) -> None:
    """Each as soon as it ends."""
    rows = []
    for seed, row in enumerate(trials):
        rows.append(row)
        print_row(name, seed, *(f"{value:.3g}" for value in row))
    print_row(name, "median", *(f"{value:.3g}" for value in np.median(rows, axis=0)))


def public(name: str, work: Path, args: argparse.Namespace) -> None:
    print_row("record", "seed", "errors", "bands hold, %", "seconds", "GB")
    with cold_pool() as pool:
        print_trials(name, pool.map(partial(trial, args.folder / "nonlinear", name), SEEDS))


def peer(work: Path, args: argparse.Namespace) -> None:
    print_row("record", "seed", "errors", "seconds")
    for name, states in PEER_STATES.items() if args.peer else ():
        records = benchmark(args.folder / "nonlinear", name)
        seeds = SEEDS[:1] if name in CERTIFIED else SEEDS  # a long record takes minutes
        print_trials(name, map(partial(peer_trial, args.peer, records, states), seeds))


def on_a_linear_plant(family: str, seed: int) -> tuple[float, float, bool]:
    """The step response's errors without and with nonlinear candidates, and whether the answer stayed linear."""
    case = case_of(family, seed)
    plain, either = (bs.identify(case.data[:ROWS], nonlinear=flag).mep() for flag in (False, True))
    stayed = isinstance(either, bs.Model)
    models = plain, either if stayed else either.linearised(case.data.u.mean(axis=0))
    return *(case.error(model.step(len(case.truth))) for model in models), stayed


def on_a_nonlinear_plant(kind: str, seed: int) -> tuple[float, float, float]:
    """The errors of both kinds of `identify`, in percent of the output's deviation, and what the band holds."""
    train, test, truth = experiment(kind, seed)
    plain, either = (bs.identify(train, nonlinear=flag) for flag in (False, True))
    errors = (np.sqrt(np.mean((post.mep().simulate(test) - truth)[50:] ** 2)) for post in (plain, either))
    return *(100 * error / truth.std() for error in errors), 100 * bs.simulate(either, test).coverage[0]


def on_many_rows(rows: int) -> list[float]:
    """The seconds and the memory that a hardening spring takes."""
    plant, excitation, _ = KINDS["spring"](rng := np.random.default_rng(0))
    y = plant(u := excitation(rows))
    data, began = bs.Data(y + 0.01 * y.std() * rng.normal(size=rows), u), time.perf_counter()
    bs.identify(data, nonlinear=True)
    return [time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20]


def on_a_real_record(folder: Path, entry: dict[str, Any]) -> list[str]:
    """Whether the answer stayed linear, and its fit in simulating the last 40% of the record."""
    data = record_of(folder, entry)
    train = data.split(0.6)[0]
    post = bs.identify(train, nonlinear=True)
    fit = bs.compare(post, data, start=len(train)).simulation["mep"].mean()
    return [entry["name"], str(isinstance(post.mep(), bs.Model)), f"{fit:.1f}"]


def linear_plants(pool: Executor) -> None:
    jobs = [(family, seed) for family in MAIN for seed in LINEAR_SEEDS]
    plain, either, stayed = np.transpose(list(pool.map(on_a_linear_plant, *zip(*jobs, strict=True))))
    ratios = either / plain
    print_row("errors over those of linear identify, mean and largest", ratios.mean(), ratios.max())
    print_row("stayed linear", f"{stayed.sum():.0f} of {len(jobs)}")


def nonlinear_plants(pool: Executor) -> None:
    print_row("plant", "seed", "linear error, %", "nonlinear error, %", "band holds, %")
    jobs = [(kind, seed) for seed, kind in enumerate(KINDS, 100)]
    for job, row in zip(jobs, pool.map(on_a_nonlinear_plant, *zip(*jobs, strict=True)), strict=True):
        print_row(*job, *(f"{value:.3g}" for value in row))


def real_records(pool: Executor, folder: Path) -> None:
    print_row("record", "stayed linear", "fit")
    entries = entries_of(folder / "data" / "records.json")
    for cells in pool.map(partial(on_a_real_record, folder / "data"), entries):
        print_row(*cells)


def long_records(work: Path, args: argparse.Namespace) -> None:
    print_row("rows", "seconds", "GB")
    with cold_pool() as pool:
        for rows, cost in zip(LENGTHS, pool.map(on_many_rows, LENGTHS), strict=True):
            print_row(rows, *(f"{value:.3g}" for value in cost))
