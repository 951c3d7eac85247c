"""From a structure and records to a posterior."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..core.offers import ManyModes
from ..core.problem import Problem
from ..core.protocols import Structure
from ..core.structure import BaseStructure, Blueprint
from ..data.record import Data
from ..errors import require_choice, require_count
from ..runtime.threads import float64, progress_bar
from ..runtime.waiting import limited, signs_of_life
from ..sampling.numpyro_nuts import NutsOptions
from ..solvers.choice import MANY_COEFFICIENTS, build_solver, choice_across_gaps, gradient_cost
from ..solvers.scan import Solver
from .arguments import build_problem
from .calibration import calibrated
from .cautions import warn_of
from .exploration import explore
from .faults import with_faults_set_aside
from .laplace import laplace_sample
from .many_modes import sample_of_starts, with_mean_of_modes
from .mode_search import Exploration
from .plain_nuts import nuts_round
from .posterior import Posterior
from .rounds import ROUNDS, brief_sample, exact_sample, sample_in_rounds
from .sample import Sample

DEFAULT_DRAWS, FEWER_DRAWS, INDEPENDENT_DRAWS = 500, 300, 100
MAX_STORED = 5 * 10**7
SAMPLERS = (None, "nuts", "laplace")
SMALL_SIZE, SMALL_COST = 20, 20.0  # in coordinates, and in gradients of a small model
USUAL_OPTIONS = NutsOptions()
SEARCHING, SAMPLING = "searching and compiling", "{l_bar}{bar}| {elapsed}"


def fit(
    structure: BaseStructure | Blueprint | Structure,
    data: Data | Sequence[Data],
    *,
    loss: str | Callable[[Any], Any] = "quadratic",
    inverse_temperature: float | str | None = None,
    huber_threshold: float | None = None,
    offset: bool | None = None,
    initial_state: str | None = None,
    stable: bool = False,
    priors: Mapping[str, Any] | None = None,
    tilt_weight: float | None = None,
    robust: bool | None = None,
    disturbance: str | None = None,
    sampler: str | None = None,
    sampler_options: Mapping[str, Any] | None = None,
    chains: int = 4,
    draws: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
    time_limit: float | None = None,
) -> Posterior:
    """Sample the posterior of a structure, by jumps and steps of NUTS.

    Missing outputs are marginalised. A `ConvergenceWarning` says if the chains disagree. A number as the
    `inverse_temperature`, or a `prior` of the structure, defines the posterior exactly. Then no fault is set aside and
    no disturbance is added, unless you ask.

    Parameters
    ----------
    structure
        A built-in one such as `StateSpace(2)`, or a `Structure` of your own.
    data
        A record, or a list of experiments on one plant.
    loss
        "quadratic", "norm", "l1", "huber", "student", or a JAX function of one row's errors (ny,).
    inverse_temperature
        A number gives the Gibbs posterior, prior x exp(-inverse_temperature x mean loss), with the loss in the data's
        units. None infers the noise level, which is ordinary Bayes. "calibrated" infers it too, but widens the
        posterior until it matches how far the estimate moves between stretches of the record.
    huber_threshold
        The error at which Huber's loss turns from a parabola into a line, in the data's units. It is 1 by default, and
        needs a number as the `inverse_temperature`.
    offset
        Whether an operating point is estimated. By default it is, but not for a grey box, a structure of your own or a
        bounded prior.
    initial_state
        "estimate" infers each record's, and is the default. "zero" starts from a zero state, and is the default of a
        bounded prior. "rest" says that the plant was steady at each record's first row, as before a step test. That
        is assumed if the record opens with an input's only step, at once or, for a process model, later.
    stable
        Whether to keep only models whose plant is stable.
    priors
        A dict from names to NumPyro distributions. That of a site replaces its prior. That of a derived quantity, such
        as "dc_gain", is in the data's units and multiplies the prior.
    tilt_weight
        The weight of the prior's cost on slow poles, which the record may otherwise raise above 1. A weight of 0
        removes that cost.
    robust
        Whether sensor faults, such as spikes and frozen stretches, are set aside. By default they are, if the record
        has any. The result's `faults` lists them.
    disturbance
        "coloured" or "slow" gives a noise model to a structure that has none, "drift" adds a wandering level to any
        but a kernel regression, and "white" adds nothing. By default the errors of the plain fit decide, and a
        process model is coloured.
    sampler
        "nuts" runs NumPyro's own NUTS, without jumps. "laplace" gives a quick answer: draws from Gaussians at the
        modes, which importance weights correct and check. They are labelled approximate.
    sampler_options
        For "nuts", a dict with "num_warmup" (500 by default) or with arguments of `numpyro.infer.NUTS`, such as
        "target_accept_prob", "dense_mass" and "max_tree_depth".
    chains
        The number of separate runs of the sampler.
    draws
        The number for each chain. If it is left out, 500 are drawn (300 past 200 coefficients), and chains that have
        not converged are retuned and run again for longer, up to three times.
    seed
        The same seed gives the same draws, on the same installation and number of cores.
    progress
        Whether to show a bar. By default there is one on a terminal only.
    time_limit
        Seconds after which the fit winds up and returns what there is, marked as not converged.

    Returns
    -------
    Posterior
        The draws, their diagnostics and the three estimates.

    Notes
    -----
    **Disturbances.** "coloured" has two poles and two zeros, or one zero in a process model. Its `disturbance_poles`
    and `disturbance_zeros` are pole coordinates as in `StateSpace`, with the deviations 2 and 1.5 at lag 1, and 0.5 at
    lag 2. "slow" has a `drift_ratio` of a step of its level to the white noise, which is log-normal(-1.5, 1.5^2), and a
    time constant `drift_rows`, which is log-normal(3.5, 1.5^2). It replaces "coloured" if under 30% of the measured
    values follow a measured row. "drift" has a ratio that is log-normal(-3, 2^2), and forgets its level over 10,000
    rows. A structure with a state and a noise model of its own takes only "drift".

    **Gaps.** The posterior is exact for Gaussian noise. Under another loss it is exact only for one output and a model
    that reads no past outputs, and otherwise the loss is applied to the filter's standardised errors. At a given
    temperature the mean loss is over the measured values.

    **Losses.** With the noise inferred, exp(-loss) is the density of the standardised errors, so a function that grows
    too slowly is refused. At a given temperature any finite one will do. "student" infers `noise_df` under a Gamma(2,
    0.1) prior. Any loss but the quadratic one goes row by row. Certificates bound the squared error, whichever loss was
    fitted.

    **The start.** FIR and ARX models, and any delay, use a record's first rows only as history, unless the start is
    "rest". With `offset=False` and `initial_state="zero"` nothing is centred.

    **Stability.** `stable=True` multiplies the posterior by (1 + m/N)^-3, for N rows and the mean diagonal entry m of
    the sum of (A^k)'A^k. That is near 1 until a time constant approaches the record's length.

    **Outputs that duplicate each other** can make a `StateSpace` spend its states on their difference. The fit then
    puts a floor under the noise, and warns. It does not resolve that difference, its `noise_std` is about 4% too large,
    and its evidence does not compare with that of other fits.

    **Samplers.** "laplace" counts as converged if its weights' `pareto_k` is at most 0.7. "nuts" makes one run, in
    coordinates in which the Gaussian at the mode is standard, and a step size or a mass matrix refers to those. It is
    also tried by itself if the chains of a grey box or of your own structure fail, as they can in the funnel of a
    hierarchical prior. The cure for that is to sample a standard variable and scale it yourself.

    **Waiting.** After two minutes a fit logs its stage through the logger "bayes_sysid". It gives no forecast, since
    nothing tells beforehand how many rounds the chains will need. Compiling cannot be interrupted, so a `time_limit`
    may be passed by a few seconds. Certificates stay valid after one.

    **Limits.** There may be 256 chains, and chains x draws x (100 + unknowns) may be 5e7.
    """
    problem = build_problem(
        structure,
        data,
        loss=loss,
        inverse_temperature=inverse_temperature,
        huber_threshold=huber_threshold,
        offset=offset,
        initial_state=initial_state,
        stable=stable,
        priors=priors,
        tilt_weight=tilt_weight,
        robust=robust,
        disturbance=disturbance,
    )
    if sampler_options is not None and sampler != "nuts":
        raise ValueError('`sampler_options` are for NumPyro\'s NUTS. Add sampler="nuts", or leave them out.')
    options = NutsOptions.of({} if sampler_options is None else sampler_options)
    posterior = Posterior(run_sampler(problem, chains, draws, seed, progress, time_limit, sampler, options))
    warn_of(posterior)
    return posterior


@float64
def run_sampler(
    problem: Problem,
    chains: int,
    draws: int | None,
    seed: int,
    progress: bool | None,
    time_limit: float | None = None,
    sampler: str | None = None,
    options: NutsOptions = USUAL_OPTIONS,
    brief: bool = False,
) -> Sample:
    """A `brief` run uses NUTS only on a small problem, and only within a small budget."""
    require_choice("sampler", sampler, SAMPLERS)
    chains, rng = require_count("chains", chains, 1, 256), np.random.default_rng(require_count("seed", seed))
    most = MAX_STORED // (chains * (problem.design.count + problem.coordinates.size + 100))
    draws = None if draws is None else require_count("draws", draws, 8, most)
    require_choice("progress", progress, (None, False, True))

    with (
        limited(time_limit),
        progress_bar(progress, desc=SEARCHING, bar_format="{desc}") as bar,
        signs_of_life(lambda: getattr(bar, "desc", SEARCHING).removesuffix(": ")),
    ):
        evaluator, solver = _first_solver(problem)  # refuses an oversized fit before faults are looked for
        problem = with_faults_set_aside(problem)
        if isinstance(problem.design.structure, ManyModes):
            return _pooled_modes(
                explore(problem, rng), chains, draws, sampler == "nuts" and options, rng, bar
            )
        if problem.learned.repairs:
            evaluator, solver = _first_solver(problem)
        is_large = solver.size > SMALL_SIZE or gradient_cost(problem, evaluator) > SMALL_COST
        if sampler is None and brief and is_large:
            sampler = "laplace"
        found = calibrated(explore(problem, rng, solver), rng)
        is_slow = found.problem.design.count > MANY_COEFFICIENTS
        count = draws or (FEWER_DRAWS if is_slow and not sampler else DEFAULT_DRAWS)
        if not found.solver.size:
            return exact_sample(found, chains, count, rng)
        if sampler == "laplace":
            return laplace_sample(found, chains, count, rng)
        bar.bar_format = SAMPLING
        if sampler == "nuts":
            plain = nuts_round(found, chains, count, options, rng, bar)
            assert plain
            return plain.sample(found)
        rounds = ROUNDS if draws is None else ((1, 1.0),)
        return (brief_sample if brief else sample_in_rounds)(found, chains, count, rounds, rng, bar)


def _pooled_modes(
    found: Exploration, chains: int, draws: int | None, nuts: Any, rng: Any, bar: Any
) -> Sample:
    """`nuts` has the options of that sampler, if the user asked for it."""
    if not nuts:
        return with_mean_of_modes(sample_of_starts(found, chains, draws or INDEPENDENT_DRAWS, rng), found)
    bar.bar_format = SAMPLING
    plain = nuts_round(found, chains, draws or DEFAULT_DRAWS, nuts, rng, bar)
    assert plain
    return with_mean_of_modes(plain.sample(found), found)


def _first_solver(problem: Problem) -> tuple[str, Solver]:
    evaluator = choice_across_gaps(problem, problem.design.evaluator)
    return evaluator, build_solver(problem, evaluator)
