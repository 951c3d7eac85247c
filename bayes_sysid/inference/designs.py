"""The design that a fit's options make. It sees no value of the record, so a reference prior may use it too."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import jax
import numpy as np

from ..data.missing import lacks_neighbours
from ..data.record import Data
from ..model.coordinates import Coordinates
from ..model.design import Design
from ..model.given import Given, Picks
from ..model.prior import Prior
from ..model.problem import Problem
from ..model.protocols import Dims
from ..model.structure import BaseStructure
from ..structures.disturbance import SITES, Disturbed
from ..structures.filter import Filter


class Layout(NamedTuple):
    """What the records' lengths and the places of their gaps say. A certificate takes those as given."""

    records: int
    longest: int
    sparse: bool

    @classmethod
    def of(cls, records: Sequence[Data]) -> "Layout":
        return cls(len(records), max(map(len, records)), lacks_neighbours(records))


def design_of(given: Given, layout: Layout) -> Design:
    """`given` has no open option. The start "held" is "rest", except that an integrator need not be in balance."""
    dims, start, kind = given.dims, given.start, given.disturbance
    if given.steady:
        start = "held" if given.structure.holds_inputs else "rest"
    if kind == "coloured" and layout.sparse:
        kind = "slow"
    structure = _disturbed(given.structure.for_fit(dims, layout.longest, start, given.offset), dims, kind)
    for name in structure.priors(dims).keys() & given.observation.priors(dims.ny).keys():
        raise ValueError(f"The parameter name {name!r} is taken by this `loss`. Change it.")
    prior = Prior.default(structure, dims, given.observation).with_given(given.priors)
    return Design(
        structure, dims, layout.records, given.offset, start == "zero", prior, start in ("rest", "held")
    )


def repicked(problem: Problem, picks: Picks) -> Problem:
    """The problem with these picks in place of any of the same names, and so with their prices."""
    picks = {**problem.picks, **picks}
    design = design_of(problem.given.settled(picks), Layout.of(problem.records))
    return replace(problem, picks=picks, design=design)


def takes_a_disturbance(structure: BaseStructure, dims: Dims) -> bool:
    """Whether a linear structure lacks a noise model, and leaves the names of a disturbance's parameters free."""
    return not (_is_coloured(structure, dims) or structure.priors(dims).keys() & set(SITES))


def _disturbed(structure: BaseStructure, dims: Dims, kind: str | None) -> BaseStructure:
    assert kind
    if kind == "white" or kind != "drift" and _is_coloured(structure, dims):
        return structure
    assert structure.linear
    for name in structure.priors(dims).keys() & set(SITES):
        raise ValueError(f"The parameter name {name!r} is taken by `disturbance`. Change it.")
    return Disturbed(structure.linear, kind)


@lru_cache(maxsize=64)
def _is_coloured(structure: BaseStructure, dims: Dims) -> bool:
    """Whether it has a state and a noise model of its own."""
    if not isinstance(structure, Filter):
        return False
    if (structure.channels(dims) < dims.ny).any():
        return True
    coordinates = Coordinates(structure.priors(dims))
    template = jax.jit(lambda x: structure.template(coordinates.unpack(x)[0], dims))(
        np.linspace(0.1, 0.4, coordinates.size)
    )
    return bool(structure.reads(jax.tree.map(np.asarray, template), dims).past_outputs)
