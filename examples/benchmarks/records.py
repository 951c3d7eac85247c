"""Accuracy, time and certificates on the public records. Each model gets the first 60%, and is scored on the rest."""

import json
import time
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from systems import print_row

import bayes_sysid as bs

TIME_LIMIT = 180.0  # seconds, for a fit that has one core
KINDS = ("identify", "innovation", "output")


def entries_of(index: Path) -> list[dict[str, Any]]:
    return json.loads(index.read_text())["records"]


def record_of(folder: Path, entry: dict[str, Any]) -> bs.Data:
    columns = {name: entry[name] for name in ("inputs", "outputs")}
    return bs.read(folder / entry["file"], dt=entry["sampling_time_s"] or 1.0, **columns)


def fitted(entry: dict[str, Any], kind: str, train: bs.Data) -> bs.Posterior:
    if kind == "identify":
        return bs.identify(train, time_limit=TIME_LIMIT)
    if kind == "innovation":
        return bs.fit(bs.StateSpace(entry["order"], kind, entry["feedthrough"]), train, time_limit=TIME_LIMIT)
    structure = bs.StateSpace(entry["order"], "output", entry["feedthrough"])
    # Only the MAP is scored, and the search finds that before any draw is made.
    return bs.fit(structure, train, chains=1, draws=8)


def band_scores(post: bs.Posterior, data: bs.Data, start: int) -> list[str]:
    """The share of the later rows in the simulation's 90% band, and its interval score in the outputs' deviations."""
    band, y = bs.simulate(post, data), data.y[start:]
    lower, upper = band.lower[start:], band.upper[start:]
    missed = np.maximum(lower - y, 0) + np.maximum(y - upper, 0)
    return [
        f"held {np.mean(missed == 0):.0%}",
        f"score {np.mean((upper - lower + 20 * missed) / y.std(axis=0)):.3g}",
    ]


def scored(folder: Path, job: tuple[dict[str, Any], str]) -> list[str]:
    entry, kind = job
    data = record_of(folder, entry)
    train, began = data.split(0.6)[0], time.perf_counter()
    post = fitted(entry, kind, train)
    seconds, task = time.perf_counter() - began, "one_step" if kind == "innovation" else "simulation"
    fit = getattr(bs.compare(post, data, start=len(train)), task)[
        "mep" if kind == "identify" else "map"
    ].mean()
    cells = [entry["name"], kind, f"{fit:.1f}", entry[f"best_peer_{task}"]["fit"], post.disturbance]
    cells.append(sum(len(fault.rows) for fault in post.faults))
    if kind == "innovation":
        certificate = bs.certify(post, estimate="map")
        cells += [f"{seconds:.0f}", post.diagnostics.converged, f"informative: {certificate.informative}"]
    elif kind == "identify":
        cells += [
            f"{seconds:.0f}",
            post.diagnostics.state,
            bs.assess(post, data).level,
            *band_scores(post, data, len(train)),
        ]
    return cells


def report(pool: Executor, folder: Path) -> None:
    entries = entries_of(folder / "data" / "records.json")
    jobs = [(entry, kind) for kind in KINDS for entry in entries]
    print_row("record", "fit by", "score", "peer", "disturbance", "spikes", "seconds", "converged", "claim")
    for cells in pool.map(partial(scored, folder / "data"), jobs):
        print_row(*cells)


def heater(folder: Path, lags: int) -> list[str]:
    entry = next(entry for entry in entries_of(folder / "logs.json") if entry["name"] == "tclab_step")
    post, cells = bs.fit(bs.ProcessModel(lags), record_of(folder, entry)), [lags]
    for name in ("gain", "time_constant", "dead_time"):
        draws = post.idata["posterior"][name].values
        for low, middle, high in np.quantile(draws, [0.05, 0.5, 0.95], axis=(0, 1)).reshape(3, -1).T:
            cells.append(f"{name} {middle:.3g} ({low:.3g} to {high:.3g})")
    return [*cells, f"converged: {post.diagnostics.converged}"]


def step_test(pool: Executor, folder: Path) -> None:
    for cells in pool.map(partial(heater, folder / "logs"), (1, 2)):
        print_row(*cells)
