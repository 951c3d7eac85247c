"""The groups that ArviZ's predictive checks, `loo`, `compare` and prior sensitivity need, from the NumPyro model."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import lax
from numpyro import handlers

from ..core.draws import Draws
from ..core.joint import joint_model
from ..core.prior_draws import draw_from_prior
from ..core.problem import Problem
from ..core.protocols import Params
from ..errors import require_count
from ..runtime.batches import take_rows
from ..runtime.programs import compiled
from ..runtime.threads import float64, own_stream
from .idata import Group, container, draws_group, posterior_groups, with_labels
from .posterior import Posterior, sample_of
from .variables import step_lags

MAX_ENTRIES = 10**8  # draws x rows x outputs


@float64
def to_arviz(
    posterior: Posterior, *, prior_draws: int = 500, start: int = 0, thin: int = 1, seed: int = 0
) -> Any:
    """`posterior.idata`, with the further groups that ArviZ's predictive checks and model comparison need.

    They are prior, log_prior, prior_predictive, posterior_predictive and log_likelihood. Each row is predicted from
    the measured rows before it. The last three groups need a density, so a posterior at a given temperature lacks
    them.

    Parameters
    ----------
    posterior
        The result of a fit.
    prior_draws
        The number of draws in the prior's groups.
    start
        The first row of each record that is scored. To compare models that need different amounts of history, give all
        the same.
    thin
        Keep every so-many-th draw, for a long record.
    seed
        That of the prior's draws and of the predicted noise.

    Returns
    -------
    InferenceData or DataTree
        The first on ArviZ 0.23, and the second on ArviZ 1.x.

    Notes
    -----
    With several outputs the likelihood has one term for a whole row, so select one output before `az.loo_pit`. Leaving
    out the first rows avoids a high Pareto k there, since they alone determine the initial state.
    """
    sample, rng = sample_of(posterior), own_stream(require_count("seed", seed), "arviz")
    problem, kept = sample.problem, np.s_[:, :: require_count("thin", thin, 1)]
    sample = replace(
        sample, chains=sample.chains.take(kept), statistics=take_rows(dict(sample.statistics), kept)
    )
    count, skip = require_count("prior_draws", prior_draws, 1, 10**5), problem.design.skip
    if (size := max(len(sample.draws), count) * problem.rows * problem.design.dims.ny) > MAX_ENTRIES:
        raise ValueError(
            f"The predictions would hold {size:,} numbers, and the limit is {MAX_ENTRIES:,}. Raise `thin`, "
            "and lower `prior_draws`."
        )
    start = require_count("start", start, 0, max(map(len, problem.records)) - 1)
    places = np.concatenate([np.arange(len(record)) for record in problem.records])
    chosen = (places[places >= skip] >= start) & ~np.isnan(problem.outputs).all(axis=1)
    rows = np.flatnonzero(places >= skip)[chosen]

    groups, run = posterior_groups(sample), _runner(problem)
    drawn = draw_from_prior(problem, rng, count)
    (log_priors, posterior_rows), (_, prior_rows) = (run(draws, rng) for draws in (sample.draws, drawn))
    groups["prior"] = draws_group(problem, drawn, (1, count), step_lags(problem, sample.draws))
    if np.isnan(drawn.noise_cov).any():  # it is measured on the errors, and has no prior
        del groups["prior"]["noise_std"]
    logs = {name: (["chain", "draw"], values.reshape(sample.shape)) for name, values in log_priors.items()}
    groups["log_prior"] = with_labels(problem, logs)

    def by_row(values: np.ndarray, shape: tuple[int, ...]) -> Group:
        values = values[:, chosen]
        dims = ["chain", "draw", "row", "output"][: values.ndim + 1]
        return with_labels(problem, {"y": (dims, values.reshape(*shape, *values.shape[1:]))}, row=rows)

    if posterior_rows:
        groups["posterior_predictive"] = by_row(posterior_rows["y"], sample.shape)
        groups["prior_predictive"] = by_row(prior_rows["y"], (1, count))
        likelihood = posterior_rows["log_likelihood"]  # of all of a row's outputs together
        if problem.design.dims.ny == 1:  # `loo_pit` needs it in the shape of the predictions
            likelihood = likelihood[..., None]
        groups["log_likelihood"] = by_row(likelihood, sample.shape)
        observed = {"y": (["row", "output"], problem.outputs[chosen])}
        groups["observed_data"] = with_labels(problem, observed, row=rows)
        groups["constant_data"] = with_labels(problem, groups["constant_data"])
    return container(groups)


def _runner(problem: Problem) -> Callable[[Draws, np.random.Generator], Any]:
    """For each draw: its sites' log priors; and a fresh y with the log likelihood of the measured one."""
    model, y = joint_model(problem), problem.outputs

    @compiled
    def batch(sites: Params, keys: Any) -> Any:
        def one(row: tuple[Params, jax.Array]) -> Any:
            key = jax.random.wrap_key_data(row[1], impl="threefry2x32")
            trace = handlers.trace(handlers.seed(handlers.substitute(model, row[0]), key)).get_trace(
                observe=False
            )
            logs = {name: trace[name]["fn"].log_prob(value) for name, value in row[0].items()}
            if not problem.infer_noise:
                return logs, {}
            return logs, {"y": trace["y"]["value"], "log_likelihood": trace["y"]["fn"].log_prob(y)}

        return lax.map(one, (sites, keys))

    def run(draws: Draws, rng: np.random.Generator) -> Any:
        inputs = problem.sites(draws), rng.integers(2**32, size=(len(draws), 2), dtype=np.uint32)
        spans = [np.arange(first, first + 100) % len(draws) for first in range(0, len(draws), 100)]
        parts = [batch(*take_rows(inputs, span)) for span in spans]
        return jax.tree.map(lambda *tables: np.concatenate(tables)[: len(draws)], *parts)

    return run
