"""Process models at default settings, on lone steps of four lags."""

from concurrent.futures import Executor
from functools import partial

import numpy as np
from plant_tests import lone_step
from systems import print_row

import bayes_sysid as bs

LONE_STEPS = range(100, 140)  # their seeds


def lone_step_trial(lags: int, seed: int) -> tuple[float, bool]:
    """The gain's median over the true gain, and whether the chains converged."""
    data, path = lone_step(seed)
    post = bs.fit(bs.ProcessModel(lags), data, seed=seed)
    return float(np.median(post.idata["posterior"]["gain"])) / path.gain, post.diagnostics.converged


def lone_steps(pool: Executor) -> None:
    print_row("lags", "within 10%", "wrong sign", "largest error", "converged")
    for lags in (1, 2):
        ratios, converged = np.transpose(list(pool.map(partial(lone_step_trial, lags), LONE_STEPS)))
        errors = np.abs(ratios - 1)
        print_row(
            lags, np.sum(errors <= 0.1), np.sum(ratios <= 0), f"{errors.max():.1%}", int(converged.sum())
        )
