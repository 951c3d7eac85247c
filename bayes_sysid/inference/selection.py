"""Choosing among structures by their evidence."""

import contextlib
import math
import warnings
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from ..data.record import Data, as_records
from ..data.scaling import Scaling
from ..errors import DataError, SysIdWarning, require_choice, require_count, require_number
from ..model.given import SELECTION, SPIKES, START, Choice, Pick, Picks
from ..model.problem import Problem
from ..model.protocols import Structure, name_of
from ..model.structure import BaseStructure
from ..runtime.threads import float64, progress_bar
from ..runtime.waiting import limited, time_is_up
from ..sampling.modes import mixture_of
from ..sampling.normalizer import adaptive_normalizer
from .arguments import build_problem
from .cautions import lost_baseline, warn_of
from .designs import repicked
from .evidence import log_prior_mass
from .exploration import explore
from .fit import run_sampler
from .fleet import map_jobs
from .posterior import Posterior
from .straightening import best_view


class Candidate(NamedTuple):
    structure: BaseStructure
    log_evidence: float
    error: float
    probability: float


@dataclass(frozen=True, repr=False)
class Selection:
    """The result of `select`.

    `best` is the winner's posterior, and `failed` says why each structure that could not be ranked was not. Each entry
    of the `ranking`, best first, has a `structure`, its `log_evidence` in nats with a standard `error`, and its
    `probability` among the candidates.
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
    chains: int = 4,
    draws: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
    time_limit: float | None = None,
    **options: Any,
) -> Selection:
    """Rank some structures by their evidence on the same rows, and fit the best.

    Each evidence comes from the modes and adaptive importance sampling, so only the winner runs NUTS. Its certificates
    pay ln(number of structures) for the choice.

    Parameters
    ----------
    structures
        The candidates, which may be of different families.
    data, chains, draws, seed, progress, **options
        As in `fit`.
    executor
        A `concurrent.futures` executor, on which the candidates are ranked side by side.
    time_limit
        Seconds for each structure's search, and again for the winner's fit. A structure whose search it cuts short has
        failed.

    Returns
    -------
    Selection
        The ranking, and the winner's posterior as `best`.
    """
    if not isinstance(structures, list | tuple) or not structures:
        raise ValueError("`structures` must be a list, such as [bs.StateSpace(n) for n in range(1, 7)].")
    records, seed = as_records(data), require_count("seed", seed)
    require_choice("progress", progress, (None, False, True))
    time_limit = None if time_limit is None else require_number("time_limit", time_limit)
    posed = map_jobs(lambda structure: build_problem(structure, records, **options), structures)
    choice = Choice.among(SELECTION, len(structures))
    processes = [p for p in posed if isinstance(p, Problem) and p.given.structure.holds_inputs]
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
    compared = _on_common_values(usable, skip, seed, time_limit)
    jobs = progress_bar(progress, compared, desc="comparing structures")
    results = iter(map_jobs(partial(_log_evidence, seed=seed, time_limit=time_limit), jobs, executor))
    outcomes = [(problem, next(results) if isinstance(problem, Problem) else problem) for problem in posed]

    named = zip(map(name_of, structures), outcomes, strict=True)
    failed = {name: str(result) for name, (_, result) in named if isinstance(result, Exception)}
    scored = [(p, *result) for p, result in outcomes if isinstance(p, Problem) and isinstance(result, tuple)]
    if not scored:
        raise DataError(f"No structure could be fitted. The first failed with: {next(iter(failed.values()))}")
    scored.sort(key=lambda row: -row[1])
    shares = softmax([row[1] for row in scored])
    rows = zip(scored, shares.tolist(), strict=True)
    ranking = tuple(Candidate(p.design.structure.source, z, e, share) for (p, z, e), share in rows)

    sample = run_sampler(scored[0][0], chains, draws, seed, progress, time_limit)
    best = Posterior(sample)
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
    if start and problem.design.structure.linear and problem.design.skip > 1:
        picks = {**picks, START.name: start}
    return repicked(problem, picks)


def _on_common_values(
    problems: list[Problem], skip: int, seed: int, time_limit: float | None
) -> list[Problem]:
    """Evidences compare only on the same values, so all go without the spikes that the largest structure finds."""
    cleaned, found = None, []
    if wary := [problem for problem in problems if problem.given.robust is not False]:
        largest = max(wary, key=lambda problem: problem.design.count)
        with limited(time_limit), contextlib.suppress(DataError):  # its own ranking will say why it failed
            searched = explore(largest, np.random.default_rng(seed), floor=False).problem
            cleaned = searched.cleaned if searched.learned.spikes else None
    for problem in problems:
        design, given = problem.design, replace(problem.given, robust=False)
        if cleaned and not design.structure.physical:
            problem = problem.taught(scaling=Scaling.of(cleaned, design.centered))
        records = tuple(record[skip - design.skip :] for record in cleaned or problem.records)
        picks = {name: pick for name, pick in problem.picks.items() if name != SPIKES.name}
        found.append(replace(problem, given=given, picks=picks, records=records))
    return found


@float64
def _log_evidence(problem: Problem, seed: int, time_limit: float | None) -> tuple[float, float]:
    rng = np.random.default_rng(seed)
    with limited(time_limit):
        problem, _, solver, modes = explore(problem, rng, floor=False)
        if time_is_up():
            raise DataError("Its search did not end within the `time_limit`.")
    density, modes = best_view(solver, modes)
    z = adaptive_normalizer(density, mixture_of(modes), rng)
    if not math.isfinite(z.value):
        raise DataError("Its evidence could not be computed.")
    return z.value - problem.log_units - log_prior_mass(problem), z.error
