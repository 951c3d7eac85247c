"""`identify` and `assess` on plants inside its model classes."""

from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np
from plant_families import MAIN, case_of, oracle_steps
from systems import print_row

import bayes_sysid as bs

SEEDS = range(300, 308)


class Outcome(NamedTuple):
    error: float
    oracle: float
    coverage: float
    is_good: bool


def judged(job: tuple[str, int]) -> Outcome:
    family, seed = job
    case, oracle = case_of(family, seed), oracle_steps(family, seed)
    post, lags = bs.identify(case.data), len(case.truth)
    coverage = case.coverage(np.array([model.step(lags) for model in post.models(400)]))
    return Outcome(
        case.error(post.mep().step(lags)), case.error(oracle), coverage, bs.assess(post).level == "good"
    )


def report(pool: Executor) -> None:
    jobs = [(family, seed) for family in MAIN for seed in SEEDS]
    outcomes = np.array(list(pool.map(judged, jobs, chunksize=len(SEEDS) // 2)))
    print_row("family", "mean error, %", "over the oracle's", "held", "called good")
    for family, own in zip(MAIN, np.split(outcomes, len(MAIN)), strict=True):
        error, oracle, coverage, good = own.mean(axis=0)
        print_row(family, f"{error:.2f}", f"{error / oracle:.2f}", f"{coverage:.0%}", f"{good:.0%}")
