"""The result of a fit."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..core.words import in_words
from ..data.record import Data
from ..data.repairs import STEPS
from ..data.scaling import Scaling
from ..errors import require_count, require_number
from ..lti.arrays import as_array
from ..lti.jax_model import JaxModel, require_room_for, stacked
from ..lti.model import Model
from ..markup import rendered
from ..sampling.diagnostics import Diagnostics
from ..search.choice import Choice
from .calls import fit_call
from .faults import Fault, faults_of, what_the_fit_did
from .idata import container, posterior_groups
from .linearised import Linearised
from .pool import Member
from .sample import Sample
from .sampler_record import measured_diagnostics
from .summary import choice_lines, intervals, member_lines, parameter_lines, summarised_draws, tempering


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """Draws from a Gibbs posterior, with their diagnostics and the three estimates.

    It is made by `fit`, `identify`, `load` or `from_numpyro`. The estimates of a linear structure are `Model` objects
    in the data's units, and those of a kernel regression are `KernelModel` objects.
    """

    _sample: Sample

    @property
    def diagnostics(self) -> Diagnostics:
        """Whether the chains have converged, with the worst R-hat and effective sample size."""
        return measured_diagnostics(self._sample)

    @property
    def structure(self) -> Any:
        """The structure that was fitted."""
        return self._sample.problem.design.structure.source

    @property
    def records(self) -> tuple[Data, ...]:
        """The records that were fitted, as they were given."""
        return self._sample.problem.records

    @property
    def scaling(self) -> Scaling:
        """The `center` and `scale` of (y, u), to which the default priors and the coordinates refer."""
        return self._sample.problem.scaling

    @property
    def tilt_weight(self) -> float:
        """The factor by which the record raised the prior's cost of slow poles. It is usually 1."""
        return self._sample.problem.learned.tilt_weight

    @property
    def disturbance(self) -> str:
        """The one that the model was given: "white" if there is none, or else "slow", "coloured" or "drift"."""
        return self._sample.problem.design.disturbance_kind or "white"

    @property
    def faults(self) -> list[Fault]:
        """What the fit set aside. Each has a `kind`, a `record`, a `channel` and its `rows`."""
        return faults_of(self._sample.problem)

    @property
    def outliers(self) -> list[np.ndarray]:
        """For each record, the rows in which a value was set aside, counted from 0."""
        lost = [fault for fault in self.faults if fault.kind not in STEPS]
        return [
            np.unique(
                np.concatenate([np.zeros(0, int), *(fault.rows for fault in lost if fault.record == index)])
            )
            for index in range(len(self.records))
        ]

    @property
    def loss(self) -> str:
        """The loss's name, which is "custom" for a function."""
        return self._sample.problem.observation.loss.name

    @property
    def inverse_temperature(self) -> float | str | None:
        """As it was given to `fit`."""
        problem = self._sample.problem
        return "calibrated" if problem.given.calibrated else problem.observation.inverse_temperature

    @property
    def widening(self) -> float:
        """The factor by which calibration divided the log likelihood, and so about multiplied each variance."""
        return self._sample.problem.learned.widening

    @property
    def choice(self) -> Choice | None:
        """Why `identify` chose this structure, with the runners-up. It is None if the structure was given."""
        return self._sample.choice

    @property
    def pool(self) -> tuple[Member, ...]:
        """The structures that share the draws, the leader first. Each has a `name`, a `weight` and a `call`."""
        if self._sample.pool:
            return self._sample.pool.members
        call = self.choice.call if self.choice else fit_call(self._sample.problem)
        return (Member(in_words(self.structure), 1.0, call),)

    @cached_property
    def _found(self) -> dict[str, Any]:
        """What is slow to work out and is asked for twice, such as whether the record has faults."""
        return {}

    @cached_property
    def idata(self) -> Any:
        """The draws in the installed ArviZ's own container.

        Its "posterior" has every parameter, and in your units A, B, C, D, K, "poles", "dc_gain", "impulse_response",
        "step_response" and "noise_std". FIR and process models have neither matrices nor poles, and matrices of over
        four million entries in all are left out. The step response has 64 lags, up to where most draws have settled.

        Its "sample_stats" has the log density "lp", and whether the last jump landed as "jumped". "n_steps" and
        "diverging" are those of NUTS since the draw before. "acceptance_rate", "tree_depth" and "step_size" are those
        of its last step in that time, or NaN. Only `sampler="nuts"` has an "energy", and exact draws have no
        statistics.
        """
        return container(posterior_groups(self._sample))

    def summary(self, level: float = 0.9) -> Any:
        """A pandas table of medians and central intervals.

        It has the physical parameters, or else the slowest poles, and then the DC gains and the noise.
        """
        import pandas as pd

        draws = summarised_draws(self._sample)
        return pd.DataFrame.from_dict(intervals(draws, require_number("level", level, 0, 1)), orient="index")

    def map(self) -> Model:
        """The mode, with any hyperparameters at their own most probable values. In a pool it is the leader's."""
        return self._sample.model("map")

    def mep(self) -> Model:
        """The posterior mean, as one model whose response is that of the draws on average."""
        return self._sample.model("mep")

    def draw(self, seed: int = 0) -> Model:
        """One draw, picked at random."""
        return self._sample.model("draw", seed)

    def models(self, count: int = 200) -> list[Model]:
        """Up to `count` draws, evenly spaced over the chains, and shared among a pool's members by their weights."""
        return self._sample.models(require_count("count", count, 1))

    def linearised(self, u: Any) -> "Posterior | Linearised":
        """The linear models for small moves about the steady inputs `u`, for `dynamics`, `closed_loop` and tuning.

        `u` has one level for each input. A linear posterior is the same at every level, and returns itself.
        """
        levels, best = as_array("u", u, (self.records[0].nu,)), self._sample.model("map")
        if best.linearised(levels) is best:
            return self
        best.warn_if_beyond(levels[None])
        return Linearised(self, levels)

    def to_jax(self, count: int = 200) -> JaxModel:
        """The same draws as one pytree for `jax.vmap`, with the draws along the first axis of each array."""
        models = self.models(count)
        require_room_for(len(models), max(getattr(model, "order", 0) for model in models))
        return stacked([model.to_jax() for model in models])

    def __getstate__(self) -> dict[str, Any]:
        return {"_sample": self._sample}

    def __repr__(self) -> str:
        chains, draws = self._sample.shape
        problem = self._sample.problem
        rows = f"{problem.rows} rows{' from a steady start' * problem.design.steady}"
        line = f"Posterior({problem.design}, {rows}, {chains} x {draws} draws, {self.diagnostics.state})"
        notes = tempering(problem), *what_the_fit_did(problem)
        parts = line, *notes, parameter_lines(self._sample), *choice_lines(self._sample)
        return "\n".join(filter(None, parts))

    def _repr_html_(self) -> str:
        chains, draws = self._sample.shape
        return rendered(
            "posterior.html",
            posterior=self,
            name=in_words(self.structure),
            chains=chains,
            draws=draws,
            rows=self._sample.problem.rows,
            members=member_lines(self._sample),
            notes=[tempering(self._sample.problem), *what_the_fit_did(self._sample.problem)],
            intervals=intervals(summarised_draws(self._sample), 0.9),
        )


def sample_of(value: Any) -> Sample:
    """The inside of a posterior, for the rest of the package."""
    if isinstance(value, Linearised):
        raise ValueError(
            "A linearised posterior is for the functions of control, `export` and the plots of responses. For this, "
            "give the nonlinear posterior, which is its `source`."
        )
    if not isinstance(value, Posterior):
        raise ValueError(
            f"Expected the posterior that `bs.fit` or `bs.load` returns, not {type(value).__name__}."
        )
    return value._sample


def main_estimate(posterior: Posterior) -> str:
    """The one that stands for a posterior in its verdict and its report. No single mode does for a pool."""
    return "mep" if sample_of(posterior).is_blended else "map"


def main_model(posterior: Posterior) -> Model:
    return sample_of(posterior).model(main_estimate(posterior))
