"""Simulation-based calibration of the sampler.

Draw a model from the prior, simulate a record, and rank the truth among thinned posterior draws. If the sampler
is right, every rank is uniform. The prior is only fixed if the scaling is, so the fits here are unscaled. A record
that explodes or has almost no noise is redrawn; a rule that looks at the record alone leaves the ranks uniform.
"""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

import numpy as np
import numpyro.distributions as dist
from scipy import stats
from systems import print_row

import bayes_sysid as bs
from bayes_sysid.core.draws import Draws
from bayes_sysid.core.prior_draws import draw_from_prior
from bayes_sysid.core.problem import Problem
from bayes_sysid.data.scaling import Scaling
from bayes_sysid.inference.arguments import build_problem
from bayes_sysid.inference.fit import run_sampler
from bayes_sysid.runtime.batches import take_rows
from bayes_sysid.sampling.numpyro_nuts import NutsOptions
from bayes_sysid.solvers.choice import rough_noise

ROWS, KEPT, MODELS = 100, 49, 100
CASES = {
    "FIR": (bs.FIR(6), 1, {}),
    "ARX": (bs.ARX(2, 2), 1, {}),
    "state-space, one output": (bs.StateSpace(2), 1, {}),
    "state-space, two outputs": (bs.StateSpace(2), 2, {}),
    "ARX, Student-t noise": (bs.ARX(2, 2), 1, {"loss": "student"}),
    "state-space, a prior on the DC gain": (
        bs.StateSpace(2),
        1,
        {"priors": {"dc_gain": dist.Normal(1, 0.3)}},
    ),
    "state-space, one output, 30% missing": (bs.StateSpace(2), 1, {"missing": 0.3}),
    "ARX, 30% missing": (bs.ARX(2, 2), 1, {"missing": 0.3}),
    "output error, a coloured disturbance": (bs.StateSpace(1, "output"), 1, {"disturbance": "coloured"}),
}
BY_NUTS = ("ARX", "state-space, one output")


def simulated(structure: object, ny: int, options: dict, rng: np.random.Generator) -> tuple[Problem, Draws]:
    z, options = rng.standard_normal((ROWS, ny + 1)), dict(options)
    missing = options.pop("missing", 0.0)
    problem = build_problem(
        structure, bs.Data(z[:, :ny], z[:, ny:]), **{"disturbance": "white", "robust": False, **options}
    )
    problem = problem.taught(scaling=Scaling.identity(ny + 1))
    design = problem.design
    while True:
        truth, z = draw_from_prior(problem, rng, 1), rng.standard_normal((ROWS, ny + 1))
        own, offset, initial = design.split(truth.coefficients[0])
        A, B, C, D = design.predictor(take_rows(problem.templates(truth), 0), own)
        x, params = initial[0] if initial.size else np.zeros(len(A)), take_rows(truth.params, 0)
        root = np.linalg.inv(problem.observation.whitener(params))
        if "noise_df" in params:
            z[:, :ny] /= np.sqrt(rng.chisquare(params["noise_df"], (ROWS, 1)) / params["noise_df"])
        # A disturbance reads the outputs less their offset, and the plant of that case reads none.
        level = np.r_[offset, 0.0] if design.disturbance_kind else 0.0
        with np.errstate(all="ignore"):
            for t in range(ROWS):
                if t >= design.skip:
                    z[t, :ny] = C @ x + D @ z[t] + offset + root @ z[t, :ny]
                x = A @ x + B @ (z[t] - level)
        if np.abs(z).max() < 200 and rough_noise([np.column_stack([z, np.ones(ROWS)])], ny).min() > 0.01:
            if missing:
                z[design.skip :, :ny][rng.random((ROWS - design.skip, ny)) < missing] = np.nan
            return replace(problem, records=(bs.Data(z[:, :ny], z[:, ny:], gaps="keep"),)), truth


def ranks(case: str, seed: int, copies: int = 1, sampler: str | None = None) -> np.ndarray:
    """The truth's rank in each parameter, each coefficient and, last, the loss.

    Fitting several `copies` of the record multiplies the inverse temperature, which is wrong on purpose.
    """
    problem, truth = simulated(*CASES[case], np.random.default_rng([list(CASES).index(case), seed]))
    fitted = replace(
        problem, design=replace(problem.design, records=copies), records=problem.records * copies
    )
    thinning = 8 if problem.has_gaps else 4  # the coefficients are then sampled too
    sample = run_sampler(fitted, 1, thinning * KEPT, seed, False, sampler=sampler, options=NutsOptions(150))
    draws = truth.joined(sample.draws.spread_out(KEPT))
    errors = np.concatenate(list(problem.residuals(draws)), axis=1)
    params = [values.reshape(len(draws), -1) for values in draws.params.values()]
    table = np.column_stack([*params, draws.coefficients, np.nanmean(errors**2, axis=(1, 2))])
    return (table[1:] < table[0]).sum(axis=0)


def p_values(table: np.ndarray, bins: int = 10) -> np.ndarray:
    """A chi-squared test of uniformity for each column of ranks."""
    return np.array(
        [
            stats.chisquare(np.bincount(column * bins // (KEPT + 1), minlength=bins)).pvalue
            for column in table.T
        ]
    )


def table_of(run: Callable[[int], np.ndarray]) -> np.ndarray:
    """A whole case is one job, so that only one process compiles it."""
    return np.array([run(seed) for seed in range(MODELS)])


def report(pool: Executor) -> None:
    print_row("case", "quantities", "smallest p x their number", "p of the loss", "outside all draws")
    runs = {f"{case}, by NumPyro's NUTS": partial(ranks, case, sampler="nuts") for case in BY_NUTS}
    runs |= {case: partial(ranks, case) for case in reversed(CASES)}  # the slow ones first
    runs["FIR at twice the inverse temperature"] = partial(ranks, "FIR", copies=2)
    for label, table in zip(runs, pool.map(table_of, runs.values()), strict=True):
        p, outside = p_values(table), np.isin(table, (0, KEPT)).mean()
        print_row(label, len(p), f"{min(p.min() * len(p), 1):.2g}", f"{p[-1]:.2g}", f"{outside:.1%}")
