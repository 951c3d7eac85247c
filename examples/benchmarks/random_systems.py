"""Impulse responses of random stable systems of order 10 to 30, from 500 rows: python random_systems.py

The input is white, the noise has a tenth of the output's variance, and 50 taps are estimated. The fit is
100 (1 - |error| / |response - its mean|). The package `impulseest` is skipped where it is not installed.
"""

import argparse
import importlib
from collections.abc import Callable
from functools import cache, partial

import numpy as np
from scipy import linalg, signal
from systems import process_pool

import bayes_sysid as bs

ROWS, TAPS = 500, 50


@cache
def impulseest() -> Callable | None:
    """Version 1.0 stores one-element arrays as scalars, which NumPy now refuses, so they are flattened for it."""
    try:
        module = importlib.import_module("impulseest.impulseest")
    except ImportError:
        return None
    for name in ("create_Phi", "create_Y"):
        setattr(
            module, name, partial(lambda build, x, *sizes: build(x.ravel(), *sizes), getattr(module, name))
        )
    return module.impulseest


def trial(seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    order = rng.integers(10, 31)
    pairs = rng.uniform(0.3, 0.92, order // 2) * np.exp(1j * np.pi * rng.uniform(0, 1, order // 2) ** 2)
    poles = np.r_[pairs, rng.uniform(-0.9, 0.9, order % 2)]
    response = np.r_[
        0, (poles ** np.arange(300)[:, None] @ ([1, 1j] @ rng.normal(size=(2, len(poles))))).real
    ]
    u = rng.normal(size=ROWS + 300)
    y, u, truth = signal.lfilter(response, 1, u)[300:], u[300:], response[:TAPS]
    y += rng.normal(size=ROWS) * y.std() / np.sqrt(10)

    post = bs.fit(bs.FIR(TAPS), bs.Data(y, u), chains=2, draws=250, seed=seed)
    regressors = linalg.toeplitz(u, np.zeros(TAPS))[TAPS - 1 :]
    estimates = {
        "TC posterior mean": post.mep().impulse(TAPS),
        "least squares": np.linalg.lstsq(regressors, y[TAPS - 1 :])[0],
    }
    if peer := impulseest():
        estimates["impulseest, TC"] = peer(u, y, n=TAPS, RegularizationKernel="TC")
    low, high = np.quantile(
        post.idata["posterior"]["impulse_response"].values.reshape(-1, TAPS), [0.05, 0.95], axis=0
    )
    fits = {
        name: 100 * (1 - linalg.norm(g.ravel() - truth) / linalg.norm(truth - truth.mean()))
        for name, g in estimates.items()
    }
    return fits | {"taps within the 90% band, %": 100 * np.mean((low <= truth) & (truth <= high))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--systems", type=int, default=100)
    with process_pool() as pool:
        results = list(pool.map(trial, range(parser.parse_args().systems)))
    for name in results[0]:
        values = [result[name] for result in results]
        print(f"{name}: mean {np.mean(values):.2f}, median {np.median(values):.2f}, worst {min(values):.1f}")


if __name__ == "__main__":
    main()
