"""The design that a fit's options make. It sees no value of the record, so a reference prior may use it too."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from ..core.design import Design
from ..core.disturbance import ORDER, SITES, Disturbance
from ..core.given import Given, Picks
from ..core.offers import Formed, ForStepTests
from ..core.prior import Prior
from ..core.problem import Problem
from ..core.protocols import Dims
from ..core.structure import BaseStructure
from ..data.missing import lacks_neighbours
from ..data.record import Data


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
        start = "held" if isinstance(given.structure, ForStepTests) else "rest"
    if kind == "coloured" and layout.sparse:
        kind = "slow"
    structure = given.structure
    if isinstance(structure, ForStepTests):
        structure = structure.for_fit(dims, layout.longest, start, given.offset)
    if isinstance(structure, Formed):
        structure = structure.formed(given.form, layout.longest)
    for name in structure.priors(dims).keys() & given.observation.priors(dims.ny).keys():
        raise ValueError(f"The parameter name {name!r} is taken by this `loss`. Change it.")
    disturbance = _disturbance(structure, dims, kind)
    prior = Prior.default(structure, dims, given.observation, disturbance).with_given(given.priors)
    from_zero, steady = start == "zero", start in ("rest", "held")
    return Design(structure, dims, layout.records, given.offset, from_zero, prior, steady, disturbance)


def repicked(problem: Problem, picks: Picks) -> Problem:
    """The problem with these picks in place of any of the same names, and so with their prices."""
    picks = {**problem.picks, **picks}
    design = design_of(problem.given.settled(picks), Layout.of(problem.records))
    return replace(problem, picks=picks, design=design)


def form_picks(given: Given, records: Sequence[Data]) -> Picks:
    """Empty unless the structure takes a form from the records, and has none yet."""
    if isinstance(given.structure, Formed) and given.form is None:
        return given.structure.first_form(records)
    return {}


def takes_a_disturbance(structure: BaseStructure, dims: Dims) -> bool:
    """Whether a structure lacks a noise model, and leaves the names of a disturbance's parameters free."""
    return not (_models_noise(structure, dims) or structure.priors(dims).keys() & set(SITES))


def _disturbance(structure: BaseStructure, dims: Dims, kind: str | None) -> Disturbance | None:
    assert kind
    if kind == "white" or kind != "drift" and _models_noise(structure, dims):
        return None
    for name in structure.priors(dims).keys() & set(SITES):
        raise ValueError(f"The parameter name {name!r} is taken by `disturbance`. Change it.")
    return Disturbance(kind, dims.ny, disturbance_zeros(structure))


def disturbance_zeros(structure: BaseStructure) -> int:
    return structure.disturbance_zeros if isinstance(structure, ForStepTests) else ORDER


@lru_cache(maxsize=64)
def _models_noise(structure: BaseStructure, dims: Dims) -> bool:
    return structure.models_noise(dims)
