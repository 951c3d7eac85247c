"""What a pool keeps of its nonlinear members, as arrays that a file can hold, and the models that they stand for."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.draws import Draws
from ...core.problem import Problem
from ...core.protocols import Params
from ...core.structure import Coefficients, Units
from ...families.recurrent.mean import MeanModel
from ...lti.system import System
from ...runtime.batches import map_rows, take_rows
from ..colour import MOST_ROWS, fitted_noise


class Fits(NamedTuple):
    """Plants of one `structure`, along axis 0. They refer to the same ranges of the channels as the pool's leader."""

    structure: Any
    sites: Params
    offsets: np.ndarray

    @classmethod
    def of(cls, problem: Problem, draws: Draws) -> "Fits":
        design = problem.design
        sites = {name: draws.params[name] for name in design.structure.priors(design.dims)}
        return cls(design.structure.source, sites, design.split(draws.coefficients).offset)

    @property
    def size(self) -> int:
        return len(self.offsets)

    def take(self, index: Any) -> "Fits":
        return Fits(self.structure, *take_rows((self.sites, self.offsets), index))

    def models(self, leader: Problem, noise: System | None, noise_cov: np.ndarray) -> list[Any]:
        dims, form = leader.design.dims, leader.given.settled(leader.picks).form
        structure = self.structure.structure_for(dims).formed(form, max(map(len, leader.records)))
        templates = map_rows(_template, structure, self.sites, light=True)
        units = Units(dims, leader.scaling, leader.records[0]._channels)
        models = [
            structure.model(
                take_rows(templates, k), Coefficients(None, offset, None), noise_cov, units, noise
            )
            for k, offset in enumerate(self.offsets)
        ]
        for model in models:
            leader.mark(model)
        return models


class Blend(NamedTuple):
    """The pool's mean. `weights` has one entry for each plant among the `centres`.

    `noise` is the predictor of the errors that it leaves. The draws of all members but the leader share it.
    """

    centres: tuple[Fits, ...]
    weights: np.ndarray
    noise: System | None
    noise_cov: np.ndarray

    @classmethod
    def of(
        cls, leader: Problem, centres: Sequence[Fits], shares: Sequence[float], noise_cov: np.ndarray
    ) -> "Blend":
        """`shares` has one entry for each structure. `noise_cov` is the leader's, which stays if it must be white."""
        weights = np.concatenate(
            [np.full(own.size, share / own.size) for own, share in zip(centres, shares, strict=True)]
        )
        plain = cls(tuple(centres), weights, None, noise_cov)
        if leader.given.disturbance == "white":
            return plain
        record, model = max(leader.cleaned, key=len)[:MOST_ROWS], plain.model(leader)
        errors = record.y - model.run(record, horizon=None).mean
        noise, noise_cov = fitted_noise(record._with_outputs(errors))
        return plain._replace(noise=noise, noise_cov=noise_cov)

    def model(self, leader: Problem) -> MeanModel:
        members = [model for own in self.centres for model in own.models(leader, self.noise, self.noise_cov)]
        mean = MeanModel.of(members, self.weights.tolist())
        leader.mark(mean)
        return mean


def _template(structure: Any, sites: Params) -> Any:
    return structure.template(sites, structure.dims)
