"""Weighing structures from a list of the user's own, by the rule that `identify` uses."""

import math
import warnings
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from ..core.given import SELECTION, SPIKES, START, Choice, Pick, Picks
from ..core.offers import ForStepTests
from ..core.problem import Problem
from ..core.protocols import Structure, name_of
from ..core.structure import BaseStructure
from ..core.words import in_words
from ..data.feedback import detect_feedback
from ..data.record import Data, as_records
from ..errors import DataError, SysIdWarning, require_choice, require_count, require_number
from ..least_squares.candidate import count_price
from ..least_squares.rows import sizes_of
from ..runtime.threads import float64, progress_bar
from ..runtime.waiting import limited, time_is_up
from ..sampling.modes import mixture_of
from ..sampling.normalizer import adaptive_normalizer
from ..search.explanation import distinct_names
from ..search.weights import still_to_come, weights_of
from .arguments import build_problem
from .blocks import held_out_squares
from .calls import fit_call
from .cautions import lost_baseline, warn_of
from .designs import repicked
from .evidence import log_prior_mass
from .exploration import explore
from .faults import with_faults_set_aside
from .fit import SAMPLERS, run_sampler
from .fleet import map_jobs
from .pool import DRAWS, Member
from .pooling import Share, draw_counts, pooled
from .posterior import Posterior
from .straightening import best_view


class Candidate(NamedTuple):
    structure: BaseStructure
    log_evidence: float
    error: float
    probability: float
    weight: float


class _Trial(NamedTuple):
    """`errors` are those in simulating held-out rows, in the data's units, if the structure can join a pool."""

    log_evidence: float
    error: float
    errors: np.ndarray | None = None
    unsettled: float = 0.0


@dataclass(frozen=True, repr=False)
class Selection:
    """The result of `select`.

    `best` is the posterior of the pool, and `failed` says why each structure that could not be ranked was not. Each
    entry of the `ranking`, most probable first, has a `structure`, its `log_evidence` in nats with a standard `error`,
    its `probability` among the candidates by that evidence, and its `weight` in the pool.
    """

    best: Posterior
    ranking: tuple[Candidate, ...]
    failed: dict[str, str]

    def to_dict(self) -> dict[str, Any]:
        """Plain values that JSON can hold."""
        ranking = [{**row._asdict(), "structure": name_of(row.structure)} for row in self.ranking]
        return {"ranking": ranking, "failed": self.failed}

    def to_frame(self) -> Any:
        """The ranking as a pandas table."""
        import pandas as pd

        return pd.DataFrame(self.to_dict()["ranking"]).set_index("structure")

    def __repr__(self) -> str:
        table = self.to_frame().rename_axis(None).to_string(float_format="{:.2f}".format)
        return "\n".join([table, *(f"{name} failed: {reason}" for name, reason in self.failed.items())])


def select(
    structures: Sequence[BaseStructure | Structure],
    data: Data | Sequence[Data],
    *,
    executor: Executor | None = None,
    sampler: str | None = None,
    chains: int = 4,
    draws: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
    time_limit: float | None = None,
    **options: Any,
) -> Selection:
    """Rank some structures by their evidence on the same rows, and pool them as `identify` does.

    Each evidence comes from the modes and adaptive importance sampling, so only the leader runs NUTS. Its certificates
    pay ln(number of structures) for the choice. Only linear models with inputs, under the default loss and with no
    given temperature or prior, can share a pool. Of others the most probable has all the weight.

    Parameters
    ----------
    structures
        The candidates, which may be of different families.
    data, sampler, chains, draws, seed, progress, **options
        As in `fit`.
    executor
        A `concurrent.futures` executor, on which the candidates are ranked side by side.
    time_limit
        Seconds for each structure's search, and again for the leader's fit. A structure whose search it cuts short has
        failed.

    Returns
    -------
    Selection
        The ranking, and the pool's posterior as `best`.

    Notes
    -----
    The held-out errors are those of predicting up to 200 rows ahead in the last three of four blocks. A calibrated
    selection ranks by the Bayesian evidence, and calibrates each member. Each new order compiles, which takes most of
    the time.
    """
    if not isinstance(structures, list | tuple) or not structures:
        raise ValueError("`structures` must be a list, such as [bs.StateSpace(n) for n in range(1, 7)].")
    records, seed = as_records(data), require_count("seed", seed)
    require_choice("progress", progress, (None, False, True))
    time_limit = None if time_limit is None else require_number("time_limit", time_limit)
    posed = map_jobs(lambda structure: build_problem(structure, records, **options), structures)
    require_choice("sampler", sampler, SAMPLERS)
    choice = Choice.among(SELECTION, len(structures))
    processes = [p for p in posed if isinstance(p, Problem) and isinstance(p.given.structure, ForStepTests)]
    start = processes[0].picks.get(START.name) if processes else None
    posed = [
        _as_candidate(problem, choice.pick(index), start) if isinstance(problem, Problem) else problem
        for index, problem in enumerate(posed)
    ]
    usable = [problem for problem in posed if isinstance(problem, Problem)]
    for problem in posed:
        if isinstance(problem, Exception) and not (usable and isinstance(problem, DataError)):
            raise problem

    skip = max(problem.design.skip for problem in usable)  # evidences compare only on the same rows
    posed = [with_faults_set_aside(p) if isinstance(p, Problem) else p for p in posed]
    compared = [_on_common_rows(problem, skip) for problem in posed if isinstance(problem, Problem)]
    jobs = progress_bar(progress, compared, desc="comparing structures")
    results = iter(map_jobs(partial(_trial, seed=seed, time_limit=time_limit), jobs, executor))
    outcomes = [(problem, next(results) if isinstance(problem, Problem) else problem) for problem in posed]

    named = zip(map(name_of, structures), outcomes, strict=True)
    failed = {name: str(result) for name, (_, result) in named if isinstance(result, Exception)}
    scored = [(p, trial) for p, trial in outcomes if isinstance(p, Problem) and isinstance(trial, _Trial)]
    if not scored:
        raise DataError(f"No structure could be fitted. The first failed with: {next(iter(failed.values()))}")
    problems, trials = zip(*sorted(scored, key=lambda row: -row[1].log_evidence), strict=True)
    weights, chances = _weights(problems, trials), softmax([trial.log_evidence for trial in trials])
    ranking = tuple(
        Candidate(problem.design.structure.source, trial.log_evidence, trial.error, share, weight)
        for problem, trial, share, weight in zip(
            problems, trials, chances.tolist(), weights.tolist(), strict=True
        )
    )

    first, *others = [index for index in np.argsort(-weights, kind="stable") if weights[index]]
    sample = run_sampler(problems[first], chains, draws, seed, progress, time_limit, sampler)
    shares = [Share(_member(sample.problem, weights[first]), sample.model("mep"), [])]
    shares += [_follower(problems[index], weights[index], seed) for index in others]
    names = distinct_names([share.member.name for share in shares])
    shares = [s._replace(member=s.member._replace(name=name)) for s, name in zip(shares, names, strict=True)]
    best = Posterior(pooled(sample, shares, trials[first].errors))
    warn_of(best)
    longest = max(usable, key=lambda problem: problem.design.skip)
    if not lost_baseline(sample.problem) and (message := lost_baseline(longest)):
        warnings.warn(
            f"All structures were compared on the rows of {longest.design.structure}. {message}",
            SysIdWarning,
            stacklevel=2,
        )
    return Selection(best, ranking, failed)


def _as_candidate(problem: Problem, picks: Picks, start: Pick | None) -> Problem:
    """If a process model starts steady, so do those whose history would cut the baseline off the record for all."""
    if start and problem.design.structure.is_linear and problem.design.skip > 1:
        picks = {**picks, START.name: start}
    return repicked(problem, picks)


def _on_common_rows(problem: Problem, skip: int) -> Problem:
    """With its faults already out of its records."""
    records = tuple(record[skip - problem.design.skip :] for record in problem.cleaned)
    picks = {name: pick for name, pick in problem.picks.items() if name != SPIKES.name}
    return replace(
        problem.as_logged(), given=replace(problem.given, robust=False), picks=picks, records=records
    )


@float64
def _trial(problem: Problem, seed: int, time_limit: float | None) -> _Trial:
    rng = np.random.default_rng(seed)
    with limited(time_limit):
        problem, _, solver, modes = found = explore(problem, rng, floor=False)
        if time_is_up():
            raise DataError("Its search did not end within the `time_limit`.")
    density, modes = best_view(solver, modes)
    z = adaptive_normalizer(density, mixture_of(modes), rng)
    if not math.isfinite(z.value):
        raise DataError("Its evidence could not be computed.")
    trial = _Trial(z.value - problem.log_units - log_prior_mass(problem), z.error)
    if not _can_join_a_pool(problem):
        return trial
    squares = np.ma.masked_invalid(held_out_squares(found)).mean(axis=0).filled(np.nan)
    unsettled = still_to_come(found.model, max(map(len, problem.records)), sizes_of(problem.records))
    return trial._replace(errors=np.sqrt(squares) * problem.output_scale, unsettled=unsettled)


def _can_join_a_pool(problem: Problem) -> bool:
    structure = problem.given.structure
    is_open = problem.infer_noise and problem.observation.loss.quadratic and structure.prior is None
    return bool(structure.is_linear and problem.design.dims.nu and is_open)


def _weights(problems: Sequence[Problem], trials: Sequence[_Trial]) -> np.ndarray:
    """The trials come most probable first."""
    if any(trial.errors is None for trial in trials):
        return np.eye(1, len(trials))[0]
    in_a_loop = detect_feedback(problems[0].cleaned).found.any()
    return weights_of(
        np.array([-trial.log_evidence for trial in trials]),
        np.array([count_price(problem.design.count + problem.coordinates.size) for problem in problems]),
        None if in_a_loop else np.array([trial.errors for trial in trials]),
        np.array([trial.unsettled for trial in trials]),
    )


def _member(problem: Problem, weight: float) -> Member:
    return Member(in_words(problem.design.structure.source), float(weight), fit_call(problem))


def _follower(problem: Problem, weight: float, seed: int) -> Share:
    sample = run_sampler(problem, 1, DRAWS, seed, False, sampler="laplace")
    centre = sample.model("mep")
    return Share(_member(sample.problem, weight), centre, sample.models(*draw_counts([weight], [centre])))
