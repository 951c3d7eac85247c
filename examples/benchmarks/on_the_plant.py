"""`tune_pid`, `design_experiment` and `monitor` on simulated plants, and the limits on a free run and on a loop."""

from concurrent.futures import Executor
from typing import Any

import numpy as np
from plant_tests import LIMIT, ROWS
from rigs import CAUSES, KINDS, Rig, random_steps
from scipy import signal
from systems import S4_A, S4_B, print_row, s4_model, s4_record
from truths import gain_limit, tightest_memory

import bayes_sysid as bs

SEEDS, TUNING_SEEDS = range(500, 540), range(600, 640)
TEST_ROWS, RANDOM_TESTS = 600, 3
S4_ROWS = (1000, 2000, 10_000)


def tuned(rig: Rig, post: bs.Posterior) -> dict[str, float]:
    pid, pi = bs.tune_pid(post, LIMIT, force=True), bs.tune_pi(post, LIMIT, force=True)
    return {
        "within": rig.peak(pid) <= LIMIT,
        "ratio": pid.integral_gain / pi.integral_gain if pi.gain else np.nan,
    }


def monitored(rig: Rig, post: bs.Posterior, closed: bool, rng: np.random.Generator) -> dict[str, float]:
    """Each change is 30% up or down. Half of them, and of the offsets, come within the record."""
    found = {}
    for cause in (*CAUSES, "offset", "nothing"):
        row = int(rng.integers(2) * rng.integers(ROWS // 5, ROWS // 2))
        new = rig.changed(cause, rng.choice([0.7, 1.3])) if cause in CAUSES else rig.path
        change = bs.monitor(post, rig.later(new, row, rig.size * (cause == "offset"), closed, rng))
        named = [own for own in change.changed if own in CAUSES]
        found[cause] = named == [cause] if cause in CAUSES else change.level != "good"
        if cause in CAUSES:
            found[f"{cause}, denied"] = not named and cause not in change.unknown
    return found


def tuned_and_monitored(kind: str, seed: int) -> dict[Any, float]:
    rig = Rig.of(kind, rng := np.random.default_rng([KINDS.index(kind), seed]))
    post = bs.fit(rig.structure, rig.test(rig.steps(rng, ROWS), rng))
    found: dict[Any, float] = tuned(rig, post)
    for closed in (False, True) if kind == KINDS[0] else ():
        found |= {(closed, name): value for name, value in monitored(rig, post, closed, rng).items()}
    return found


def designed(seed: int) -> list[float]:
    """The errors after a designed test and after the median random ones, and the forecast over the real width."""
    rig = Rig.of(KINDS[0], rng := np.random.default_rng([9, seed]))
    first = rig.test(0.3 * rig.steps(rng, TEST_ROWS), rng)
    plan = bs.design_experiment(bs.fit(rig.structure, first), TEST_ROWS, 1.0, centre=30.0)
    truth = rig.path.step(int(rig.path.dead_time + 4 * sum(rig.path.lags)))

    def after(u: np.ndarray) -> tuple[float, float]:
        post = bs.fit(rig.structure, [first, rig.test(u, rng)], sampler="laplace")
        steps = np.array([model.step(max(len(truth), len(plan.step))).ravel() for model in post.models()])
        width = np.ptp(np.quantile(steps[:, : len(plan.step)], [0.05, 0.95], axis=0), axis=0)
        error = np.linalg.norm(steps.mean(axis=0)[: len(truth)] - truth) / np.linalg.norm(truth)
        return error, np.linalg.norm(plan.expected_width) / np.linalg.norm(width)

    error, forecast = after(plan.u[:, 0] - 30)
    random = [after(random_steps(rng, TEST_ROWS, 5))[0] for _ in range(RANDOM_TESTS)]
    return [error, np.median(random), after(random_steps(rng, TEST_ROWS, 5, binary=True))[0], forecast]


def guaranteed(rows: int, seed: int) -> list[float]:
    """The limit on a free run and its true error, each over the response, and whether half the gain limit passes."""
    data, u = s4_record(rows, seed), np.r_[np.random.default_rng([1, seed]).normal(size=500), np.zeros(300)]
    post = bs.fit(bs.StateSpace(4), data)
    region = bs.confidence_set(post, memory=tightest_memory(s4_model(), data, 0.7))
    truth, model = signal.lfilter(S4_B, S4_A, u), signal.dlsim(post.map().to_scipy(), u)[1][:, 0]
    sizes = np.array([region.simulation_error("map", u[:500]).value, np.linalg.norm(truth - model)])
    return [*sizes / np.linalg.norm(truth), region.certify_loop(gain_limit(s4_model(), np.eye(1)) / 2).stable]


def tuning_and_monitoring(pool: Executor) -> None:
    for kind in KINDS:
        trials = list(pool.map(tuned_and_monitored, [kind] * len(TUNING_SEEDS), TUNING_SEEDS))
        table = {name: np.array([trial[name] for trial in trials]) for name in trials[0]}
        ratios = np.nanquantile(table.pop("ratio"), [0.0, 0.1, 0.5]).round(2)
        print_row(
            kind,
            f"within the limit {table.pop('within').mean():.0%}",
            f"over the PI: least, 10%, median {ratios}",
        )
        for (closed, name), values in table.items():
            print_row("closed loop" if closed else "open loop", name, f"{values.sum()} of {len(values)}")


def designing(pool: Executor) -> None:
    *errors, forecast = np.transpose(list(pool.map(designed, SEEDS)))
    means = np.mean(errors, axis=1)
    print_row("mean error after a designed test, random steps and full steps, %", *(100 * means).round(2))
    print_row("the first over the others", *(means[0] / means[1:]).round(2))
    print_row(
        "forecast over the real width: 10%, median, 90%", *np.quantile(forecast, [0.1, 0.5, 0.9]).round(2)
    )
    print_row("within 30%", f"{np.sum(np.abs(forecast - 1) <= 0.3)} of {len(SEEDS)}")


def guaranteeing(pool: Executor) -> None:
    print_row("rows", "median limit", "largest", "median error", "limit holds", "loop passes")
    for rows in S4_ROWS:
        limit, error, passes = np.transpose(list(pool.map(guaranteed, [rows] * len(SEEDS), SEEDS)))
        sizes = np.round([np.median(limit), limit.max(), np.median(error)], 3)
        print_row(rows, *sizes, np.sum(limit >= error), passes.sum())
